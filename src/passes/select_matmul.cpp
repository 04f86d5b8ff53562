// Gives each matmul on the CPU its `method`. Where sizes or strides that would decide are not
// known yet, that is "by_size", and each call applies the same rule.
#include <algorithm>

#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"
#include "runtime/cpu/matmul/method.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;
using runtime::matmul::Method;

Method method_for(const Operation& matmul, runtime::Isa isa) {
  if (matmul.operands[1]->is(Opcode::pack)) {
    return Method::tiles;
  }
  const Type& left = matmul.operands[0]->type;
  const Type& right = matmul.operands[1]->type;
  const auto dim = static_cast<std::size_t>(analysis::column_dim(matmul));
  const std::size_t term_dim = right.rank() == 1 ? 0 : dim == 0 ? 1 : dim - 1;
  const std::optional<std::int64_t> count = matmul.made_type().element_count().constant();
  const std::int64_t columns = right.rank() == 1 ? 1 : right.shape[dim].constant().value_or(0);
  const std::int64_t matrices =
      ir::product(std::span(right.shape).first(std::min(dim, term_dim))).constant().value_or(0);
  const std::optional<std::int64_t> terms = right.shape[term_dim].constant();
  if (!count || !terms || columns == 0 || matrices == 0 || !left.strides.back().is_constant() ||
      !std::ranges::all_of(right.strides, &Size::is_constant)) {
    return Method::by_size;
  }
  const Method method = runtime::matmul::choose({.rows = *count / columns / matrices,
                                                 .columns = columns,
                                                 .terms = *terms,
                                                 .a_terms_adjoin = left.strides.back() == 1,
                                                 .b_terms_adjoin = right.strides[term_dim] == 1,
                                                 .b_columns_adjoin = right.strides[dim] == 1,
                                                 .b_is_narrow = is_half(right.dtype)},
                                                isa);
  // The kernel turns one column into a row, which changes all but a dot product.
  return columns > 1 || method == Method::dots ? method : Method::by_size;
}

class MatmulSelector : public Rewriter {
 public:
  MatmulSelector(const Function& source, const Target& target)
      : Rewriter(source), isa_(target.isa) {}

 private:
  void rewrite(const Operation& operation) override {
    OperationSpec spec = spec_of(operation);
    if (operation.category() == Category::matrix && operation.opcode != Opcode::quantized_linear &&
        analysis::is_kernel_operation(operation)) {
      std::erase_if(spec.attributes, [](const Attribute& each) { return each.name == "method"; });
      spec.attributes.push_back({"method", std::string(name_of(method_for(operation, isa_)))});
    }
    copy(operation, std::move(spec));
  }

  runtime::Isa isa_;
};

}  // namespace

FunctionPtr select_matmul(const Function& function, const Target& target) {
  return target.gpu ? nullptr : MatmulSelector(function, target).run();
}

}  // namespace hostjit::passes
