// A convolution is a matmul over the windows of an image, and making a matrix of them copies each
// pixel many times. This lets a matmul by a constant read them where they lie.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// A tile starts each run anew.
constexpr std::int64_t least_run = 8;

class WindowReader : public Rewriter {
 public:
  explicit WindowReader(const Function& source) : Rewriter(source), aliases_(source) {}

  bool has_changed() const { return has_changed_; }

 private:
  void rewrite(const Operation& operation) override {
    const Value* windows = windows_of(operation);
    std::optional<std::vector<Size>> shape =
        windows != nullptr ? as_runs(windows->type, operation.operands[0]->type) : std::nullopt;
    OperationSpec spec = spec_of(operation);
    if (shape) {
      std::ranges::transform(*shape, shape->begin(), [&](Size size) { return mapped(size); });
      spec.operands[0] = add({Opcode::view, {mapped(windows)}, {{"shape", *shape}}}).result();
      spec.attributes = {{"flatten", true}};
      has_changed_ = true;
    }
    copy(operation, std::move(spec));
  }

  // The tensor of which the left operand is a reshaped copy, if it is one and that could be read.
  const Value* windows_of(const Operation& matmul) const {
    if (matmul.opcode != Opcode::linear ||
        !analysis::is_worth_packing(*matmul.operands[1], 0, true) || matmul.is_grouped() ||
        matmul.get<bool>("flatten")) {
      return nullptr;
    }
    const Value& matrix = *matmul.operands[0];
    if (!(matrix.is(Opcode::reshape) || matrix.is(Opcode::view)) ||
        !matrix.producer->requirements.empty()) {
      return nullptr;
    }
    const Value& copied = *matrix.producer->operands[0];
    if (!copied.is(Opcode::copy) || copied.block != matmul.parent || aliases_.is_changed(copied) ||
        !copied.producer->requirements.empty()) {
      return nullptr;
    }
    const Value* windows = copied.producer->operands[0];
    return aliases_.is_changed_between(*windows, *copied.producer, matmul) ? nullptr : windows;
  }

  // The shape in which each row of the matrix is some runs of memory, if there is one.
  static std::optional<std::vector<Size>> as_runs(const Type& windows, const Type& matrix) {
    std::vector<Size> shape(matrix.shape.begin(), matrix.shape.end() - 1);
    const std::optional<std::int64_t> depth = matrix.shape.back().constant();
    if (!depth || windows.rank() <= matrix.rank() ||
        !std::equal(shape.begin(), shape.end(), windows.shape.begin())) {
      return std::nullopt;
    }
    std::size_t dim = windows.shape.size();
    // The number of elements in the next dimensions that step on evenly from that stride.
    const auto take_even = [&](Size stride) {
      Size count = 1;
      for (; dim > shape.size(); count = count * windows.shape[--dim]) {
        if (windows.shape[dim - 1] != 1 && windows.strides[dim - 1] != stride * count) {
          break;
        }
      }
      return count.constant().value_or(0);
    };
    const std::int64_t run = take_even(1);
    if (run < least_run || dim == shape.size()) {
      return std::nullopt;
    }
    const std::int64_t runs = take_even(windows.strides[dim - 1]);
    shape.insert(shape.end(), {runs, run});
    return runs * run == *depth ? std::optional(shape) : std::nullopt;
  }

  analysis::Aliases aliases_;
  bool has_changed_ = false;
};

}  // namespace

FunctionPtr read_windows(const Function& function, const Target& target) {
  if (target.gpu) {
    return nullptr;
  }
  WindowReader reader(function);
  const FunctionPtr result = reader.run();
  return reader.has_changed() ? drop_unused(*result) : nullptr;
}

}  // namespace hostjit::passes
