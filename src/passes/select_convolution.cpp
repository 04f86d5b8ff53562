// Gives each convolution and pooling one of the CPU's methods. The others, and all on a GPU, are
// spelt out as views of their windows, with matmuls and reductions over those.
#include <utility>

#include "ir/rewriter.hpp"
#include "ir/windows.hpp"
#include "passes/passes.hpp"
#include "passes/spelt_windows.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// Fewer would fill next to nothing of a panel.
constexpr std::int64_t least_outputs = 3;

class Selector : public WindowSpeller {
 public:
  Selector(const Function& source, const Target& target) : WindowSpeller(source), target_(target) {}

 private:
  void rewrite(const Operation& operation) override {
    const auto is_window = [](const Operation* each) {
      return each->category() == Category::window;
    };
    if (operation.opcode == Opcode::fused && std::ranges::any_of(operation.members(), is_window)) {
      dissolve(operation);
    } else if (!is_window(&operation) || operation.opcode == Opcode::quantized_convolution ||
               window_method_of(operation)) {
      copy(operation);
    } else {
      replace(operation, lowered(operation));
    }
  }

  OperationSpec lowered(const Operation& operation) {
    OperationSpec spec = value_spec_of(operation);
    const DType dtype = operation.made_type().dtype;
    // The sum and its bias are rounded once.
    const bool widens = !target_.gpu && is_half(spec.operands.front()->type.dtype);
    for (const Value*& operand : spec.operands) {
      // A copy of a permuted constant is folded, and so then is its cast.
      operand = widens
                    ? as(DType::f32,
                         operand->is(Opcode::permute) ? value({Opcode::copy, {operand}}) : operand)
                    : operand;
    }
    std::vector<Size> shape;
    for (const Size size : operation.made_type().shape) {
      shape.push_back(mapped(size));
    }
    const Value* bias = spec.operands.size() > 2 ? spec.operands.back() : nullptr;
    spec.operands.resize(std::min<std::size_t>(spec.operands.size(), 2));
    spec.annotations.clear();
    repeat_lone_inputs(spec);
    const std::optional<WindowMethod> method = method_for(spec);
    const Value* result = method ? with_method(spec, *method, shape) : spelt(spec, shape);
    if (bias != nullptr) {
      result = value({Opcode::add, {result, bias}});
    }
    return {Opcode::cast, {result}, {{"dtype", dtype}}};
  }

  // Where each of several channels has filters of its own, it is repeated for each of them.
  void repeat_lone_inputs(OperationSpec& spec) {
    if (spec.opcode != Opcode::convolution || spec.get<bool>("transposed")) {
      return;
    }
    const Size groups = spec.get<Size>("groups", 1);
    const std::vector<Size>& filters = spec.operands[1]->type.shape;
    if (groups == 1 || filters.back() != 1 || filters.front() == groups) {
      return;
    }
    std::vector<Size> shape = spec.operands[0]->type.shape;
    shape.emplace_back(1);
    const Value* image = viewed(spec.operands[0], shape);
    shape.back() = floor_div(filters.front(), max(groups, 1));
    image = value({Opcode::expand, {image}, {{"shape", shape}}});
    shape.pop_back();
    shape.back() = filters.front();
    spec.operands[0] = viewed(value({Opcode::copy, {image}}), shape);
    std::ranges::find(spec.attributes, "groups", &Attribute::name)->value = filters.front();
  }

  std::optional<WindowMethod> method_for(const OperationSpec& spec) const {
    if (target_.gpu || spec.opcode == Opcode::convolution_gradient) {
      return std::nullopt;
    }
    const bool is_pooling = spec.opcode == Opcode::pool;
    const Size group = is_pooling ? 1 : spec.operands[1]->type.shape.back();
    // A group must fit in a vector.
    if (can_use(WindowMethod::channels, spec) &&
        (group != 8 || target_.isa >= runtime::Isa::avx2)) {
      return WindowMethod::channels;
    }
    if (is_pooling || !can_use(WindowMethod::direct, spec)) {
      return std::nullopt;
    }
    const Windows windows = windows_of(spec);
    Size outputs = floor_div(spec.operands[1]->type.shape.front(), windows.groups);
    const Size inputs = windows.is_transposed ? std::exchange(outputs, group) : group;
    const bool is_matmul = windows.is_pointwise() && windows.groups == 1;
    const bool is_thin = (!windows.is_transposed || windows.has_unit_strides()) &&
                         provably_at_most(outputs, least_outputs - 1) &&
                         (inputs == 1 || (windows.groups == 1 && provably_at_most(16, inputs)));
    return is_matmul || is_thin ? std::nullopt : std::optional(WindowMethod::direct);
  }

  const Value* with_method(OperationSpec spec, WindowMethod method,
                           const std::vector<Size>& shape) {
    const Type& image = spec.operands[0]->type;
    if (image.strides.back() != 1) {
      spec.operands[0] = value({Opcode::copy, {spec.operands[0]}});
    }
    give_method(spec, method);
    return shaped(std::move(spec), shape);
  }

  Target target_;
};

}  // namespace

FunctionPtr select_convolution(const Function& function, const Target& target) {
  return drop_unused(*Selector(function, target).run());
}

}  // namespace hostjit::passes
