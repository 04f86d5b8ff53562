// Rewrites the operations that no kernel, cuBLAS call or host arithmetic does directly.
#include <algorithm>
#include <numeric>
#include <utility>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/inference.hpp"
#include "ir/quantized.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

std::vector<Size> first_dims(int count) {
  std::vector<Size> dims;
  dims.reserve(static_cast<std::size_t>(count));
  for (int dim = 0; dim < count; ++dim) {
    dims.emplace_back(dim);
  }
  return dims;
}

// The tiles of a matmul would be mostly empty, and a generated loop is several times as quick. One
// that is smaller still is left for the host code to unroll.
bool is_slight(const Operation& matmul) {
  constexpr std::int64_t least_products = 320;
  constexpr std::int64_t most_products = 16384;
  constexpr std::int64_t few_columns = 4;
  const Type& left = matmul.operands[0]->type;
  const Type& right = matmul.operands[1]->type;
  const Size results = matmul.made_type().element_count();
  const std::int64_t count = results.constant().value_or(most_products + 1);
  const std::int64_t terms = left.shape.back().constant().value_or(0);
  if (count > most_products || terms > most_products || count * terms <= least_products ||
      count * terms > most_products || is_half(left.dtype) || right.dtype != left.dtype ||
      analysis::without_views(*matmul.operands[1]).is(Opcode::constant) ||
      matmul.get<bool>("flatten")) {
    return false;
  }
  const Size columns = right.rank() == 1 ? 1 : right.shape[analysis::column_dim(matmul)];
  return provably_at_most(columns, few_columns) || (results == columns && count < 16);
}

class Decomposer : public Rewriter {
 public:
  Decomposer(const Function& source, const Target& target)
      : Rewriter(source), aliases_(source), target_(target) {}

 private:
  void rewrite(const Operation& operation) override {
    const bool grouped = operation.is_grouped() && !must_dissolve(*operation.parent->parent);
    if (is_quantized(operation) || is_lapack(operation.opcode) ||
        operation.opcode == Opcode::pack_filters) {
      row_major(operation);
    } else if (must_dissolve(operation)) {
      dissolve(operation);
    } else if (target_.gpu && operation.opcode == Opcode::alloca &&
               !aliases_.is_used_only_by_host(*operation.result())) {
      OperationSpec spec = spec_of(operation);
      spec.opcode = Opcode::alloc;
      copy(operation, std::move(spec));
    } else if (operation.opcode == Opcode::reshape && !operation.proved_view) {
      reshape(operation);
    } else if (target_.gpu && operation.opcode == Opcode::attention && joins_heads(operation)) {
      attention_by_queries(operation);
    } else if (operation.opcode == Opcode::concat && !grouped) {
      concat(operation);
    } else if (operation.category() == Category::matrix &&
               (target_.gpu || !analysis::is_kernel_operation(operation) ||
                analysis::is_elementary(operation) || is_slight(operation) ||
                operation.get<bool>("flatten")) &&
               !grouped) {
      replace(operation, matmul(operation));
    } else {
      copy(operation);
    }
  }

  // On a GPU no group holds a matmul, so a group that was made for the CPU is taken apart.
  // So is a `lane0` on a CPU, which has no lanes to leave idle.
  bool must_dissolve(const Operation& operation) const {
    if (operation.opcode == Opcode::lane0) {
      return !target_.gpu;
    }
    return operation.opcode == Opcode::fused &&
           std::ranges::any_of(operation.members(), [&](const Operation* member) {
             return member->category() == Category::matrix &&
                    (target_.gpu || member->get<bool>("flatten"));
           });
  }

  // The runtime reads and writes them row-major.
  void row_major(const Operation& operation) {
    if (target_.gpu && (!is_quantized(operation) || operation.category() == Category::window)) {
      const std::string what = is_quantized(operation) ? "a convolution at the precision " +
                                                             operation.get<std::string>("format")
                                                       : std::string(operation.info().name);
      source().fail(operation.location, what + " runs only on the CPU");
    }
    OperationSpec spec = spec_of(operation);
    const bool takes_strides = operation.opcode == Opcode::pack_filters;
    for (const Value*& operand : std::span(spec.operands).subspan(takes_strides ? 1 : 0)) {
      if (!operand->type.is_dense() && operation.is_grouped()) {
        source().fail(operation.location,
                      "inside fused, this needs operands that are known to be row-major");
      }
      operand = operand->type.is_dense() ? operand : value({Opcode::copy, {operand}});
    }
    if (spec.outs.empty() || spec.outs.front()->type.is_dense()) {
      copy(operation, std::move(spec));
    } else {
      replace(operation, {Opcode::copy, {value({spec.opcode, spec.operands, spec.attributes})}});
    }
  }

  // Whether all that happens to its result is that each query's heads are put side by side.
  bool joins_heads(const Operation& attention) const {
    if (!attention.outs.empty() || attention.made_type().rank() < 4 ||
        aliases_.has_identity(*attention.result())) {
      return false;
    }
    const std::vector<Size>& shape = attention.made_type().shape;
    std::span<const Operation* const> users = aliases_.users(*attention.result());
    const Value* heads = attention.result();
    if (!users.empty() &&
        (users[0]->opcode == Opcode::view || users[0]->opcode == Opcode::reshape)) {
      heads = users[0]->result();
      users = users.subspan(1);
    }
    const Size count = ir::product(std::span(shape).subspan(1, shape.size() - 3));
    return heads->type.shape ==
               std::vector{shape.front(), count, shape[shape.size() - 2], shape.back()} &&
           users.size() >= 2 && users[0]->opcode == Opcode::permute &&
           users[0]->operands[0] == heads &&
           users[0]->get<std::vector<Size>>("dims") == std::vector<Size>{0, 2, 1, 3} &&
           std::ranges::none_of(users.subspan(1), [&](const Operation* user) {
             return std::ranges::count(user->operands, heads) +
                            std::ranges::count(user->operands, attention.result()) >
                        0 ||
                    (user->opcode == Opcode::view && user->operands[0] == users[0]->result());
           });
  }

  void attention_by_queries(const Operation& attention) {
    const int rank = attention.made_type().rank();
    std::vector<Size> order = first_dims(rank);
    std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
    OperationSpec spec = spec_of(attention);
    spec.annotations.clear();
    spec.outs = {add({.opcode = Opcode::alloc,
                      .attributes = {{"order", order}},
                      .annotations = {mapped(Annotation::of(attention.made_type()))}},
                     attention.result()->name)
                     .result()};
    map(attention.result(), spec.outs.front());
    add(std::move(spec));
  }

  // Where the program can tell a view from a copy, the strides decide at run time.
  void reshape(const Operation& operation) {
    const Type& input = operation.operands.front()->type;
    const bool settled = input.static_shape() && operation.result()->type.static_shape() &&
                         std::ranges::all_of(input.strides, &Size::is_constant);
    const OperationSpec spec = spec_of(operation);
    const auto of_copy = [&] {
      OperationSpec copying = spec;
      copying.operands = {value({Opcode::copy, spec.operands})};
      return copying;
    };
    if (spec.operands.front()->type.is_dense() && !aliases_.has_identity(*operation.result())) {
      copy(operation);
      return;
    }
    if (settled || !aliases_.has_identity(*operation.result())) {
      copy(operation, of_copy());
      return;
    }
    OperationSpec viewing = spec;
    viewing.opcode = Opcode::view;
    const Value* viewable = value({Opcode::viewable, spec.operands, spec.attributes});
    builder().begin(
        {.opcode = Opcode::if_, .operands = {viewable}, .location = operation.location});
    builder().begin_block();
    builder().end_block({value(viewing)}, operation.location);
    builder().begin_block();
    builder().end_block({value(of_copy())}, operation.location);
    map(operation.result(), builder().end({operation.result()->name}).result());
  }

  void concat(const Operation& operation) {
    const Values parts = mapped(operation.operands);
    const auto dim = static_cast<std::size_t>(operation.dims.front());
    Annotation type = Annotation::of(operation.made_type());
    // It may be the result's own symbol.
    type.shape[dim].reset();
    type = mapped(type);
    type.shape[dim] =
        std::accumulate(parts.begin(), parts.end(), Size(0),
                        [&](Size sum, const Value* part) { return sum + part->type.shape[dim]; });
    const bool plain = operation.outs.empty() && operation.annotations.empty();
    const Value* whole =
        add({.opcode = Opcode::alloc, .annotations = {type}}, plain ? operation.result()->name : "")
            .result();
    Size start = 0;
    for (const Value* part : parts) {
      const Size stop = start + part->type.shape[dim];
      const Value* place =
          value({Opcode::slice,
                 {whole},
                 {{"dim", Size(operation.dims.front())}, {"start", start}, {"stop", stop}}});
      add({Opcode::cast, {part}, {{"dtype", type.dtype}}, {place}});
      start = stop;
    }
    if (plain && is_long_sum(start)) {
      // The size of a slice gets a symbol too.
      map(operation.result(),
          value({Opcode::slice, {whole}, {{"dim", Size(operation.dims.front())}}}));
    } else if (plain) {
      map(operation.result(), whole);
    } else {
      replace(operation, {Opcode::copy, {whole}});
    }
  }

  OperationSpec matmul(const Operation& operation) {
    Values operands = mapped(operation.operands);
    const DType dtype = operands.front()->type.dtype;
    const bool is_elementary =
        analysis::is_elementary(operation) || (!target_.gpu && is_slight(operation));
    const bool by_kernel = is_float(dtype) && !is_elementary && !target_.gpu;
    const bool by_blas = is_float(dtype) && !is_elementary && target_.gpu;
    const Type& factor = operands[1]->type;
    const bool is_one_column =
        factor.rank() == 1 || factor.shape[analysis::column_dim(operation)] == 1;
    // cuBLAS takes 16-bit floats as they are, and adds in f32. A kernel widens a right matrix
    // itself.
    const bool widened = is_half(dtype) && !by_blas;
    for (std::size_t position = 0; position < operands.size(); ++position) {
      const bool is_thin = by_blas && target_.has_thin_matmul && factor.rank() == 2;
      const bool stays = position == 1 && ((by_kernel && !is_one_column) || is_thin);
      if (is_half(operands[position]->type.dtype) && (widened || !is_half(dtype)) && !stays) {
        operands[position] = value({Opcode::cast, {operands[position]}, {{"dtype", DType::f32}}});
      }
    }
    if (operation.get<bool>("flatten")) {
      operands[0] = flattened(operands[0]);
    }
    if (by_kernel) {
      return {Opcode::cast, {value({operation.opcode, operands})}, {{"dtype", dtype}}};
    }
    const Value* left = operands[0];
    const Value* right = operands[1];
    if (operation.opcode == Opcode::linear) {
      right = value({Opcode::permute, {right}, {{"dims", std::vector<Size>{1, 0}}}});
    }
    const Value* bias =
        operands.size() == 3 ? with_size(operands[2], 0, right->type.shape.back()) : nullptr;
    OperationSpec last =
        by_blas ? OperationSpec{Opcode::matmul, {left, right}} : sum_of_products(left, right);
    if (bias != nullptr) {
      last = {Opcode::add, {value(last), bias}};
    }
    if (!is_float(dtype) || widened) {
      last = {Opcode::cast, {value(last)}, {{"dtype", dtype}}};
    }
    return last;
  }

  const Value* flattened(const Value* tensor) {
    std::vector<Size> shape(tensor->type.shape.begin(), tensor->type.shape.end() - 1);
    shape.back() = shape.back() * tensor->type.shape.back();
    return value({Opcode::view, {value({Opcode::copy, {tensor}})}, {{"shape", shape}}});
  }

  OperationSpec sum_of_products(const Value* left, const Value* right) {
    right = with_size(right, std::max(right->type.rank() - 2, 0), left->type.shape.back());
    const bool columns = right->type.rank() > 1;
    if (columns) {
      right = left->type.rank() > 1 ? with_new_dim(right, right->type.rank() - 2) : right;
      left = with_new_dim(left, left->type.rank());
    }
    return {Opcode::sum,
            {value({Opcode::mul, {left, right}})},
            {{"dims", std::vector<Size>{columns ? -2 : -1}}}};
  }

  // Requires the size, where broadcasting would let a 1 pass.
  const Value* with_size(const Value* tensor, int dim, Size size) {
    Annotation type = Annotation::of(tensor->type);
    if (std::exchange(type.shape[static_cast<std::size_t>(dim)], size) == size) {
      return tensor;
    }
    return value({.opcode = Opcode::permute,
                  .operands = {tensor},
                  .attributes = {{"dims", first_dims(tensor->type.rank())}},
                  .annotations = {type}});
  }

  const Value* with_new_dim(const Value* tensor, int dim) {
    std::vector<Size> shape(tensor->type.shape.size() + 1, -1);
    shape.front() = 1;
    std::vector<Size> dims = first_dims(tensor->type.rank() + 1);
    std::rotate(dims.begin(), dims.begin() + 1, dims.begin() + dim + 1);
    return value({Opcode::permute,
                  {value({Opcode::expand, {tensor}, {{"shape", shape}}})},
                  {{"dims", dims}}});
  }

  analysis::Aliases aliases_;
  Target target_;
};

}  // namespace

FunctionPtr decompose(const Function& function, const Target& target) {
  return Decomposer(function, target).run();
}

}  // namespace hostjit::passes
