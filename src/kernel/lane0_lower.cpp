// Turns a `lane0` operation into a region. Its operations are built again on the dense buffers of
// one row, in a function of their own, and each is lowered to a step.
#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.hpp"
#include "kernel/lane0.hpp"

namespace hostjit::kernel {
namespace {

using ir::Operation;
using ir::Value;
using Role = Lane0Buffer::Role;

constexpr std::int64_t max_warps = 4;
// Further rows are reached by a loop.
constexpr std::int64_t max_blocks = 1024;
// The driver sets this much aside for every thread that the device can hold.
constexpr std::int64_t max_private_bytes = std::int64_t{8} << 10;

bool is_literal(const Value& value) {
  const ir::Size* size = value.immediate ? std::get_if<ir::Size>(&*value.immediate) : nullptr;
  return value.immediate && (size == nullptr || size->is_constant());
}

class RegionLowering {
 public:
  RegionLowering(const ir::Function& function, const Operation& operation)
      : function_(function),
        operation_(operation),
        body_(*operation.blocks.front()),
        builder_("lane0", function.source()) {
    kernel_.has_rows = operation.get<bool>("rows");
  }

  Lane0Kernel run() && {
    const auto members = std::span(body_.operations).first(body_.operations.size() - 1);
    for (const Operation* member : members) {
      for (const Value* operand : member->operands) {
        if (operand->block != &body_ && !is_literal(*operand) && inner(*operand) == nullptr) {
          add_parameter(*operand);
        }
      }
    }
    builder_.end_signature();
    std::vector<const Operation*> steps;
    std::ranges::transform(members, std::back_inserter(steps),
                           [&](const Operation* member) { return &add_step(*member); });
    const std::shared_ptr<const ir::Function> row = builder_.finish({}, std::nullopt);
    for (const Operation* step : steps) {
      kernel_.region.steps.push_back(lower(*row, *step));
    }
    kernel_.region.owner = row;
    size_grid();
    return std::move(kernel_);
  }

 private:
  const Value* inner(const Value& outer) const {
    const auto found = std::ranges::find(values_, &outer, &Pair::first);
    return found != values_.end() ? found->second : nullptr;
  }

  ir::Annotation type_in_row(const Value& value) const {
    ir::Annotation type = ir::Annotation::of(value.type);
    if (kernel_.has_rows && type.is_tensor) {
      type.shape.front() = 1;
    }
    return type;
  }

  void add_buffer(Role role, const Value& tensor, const Value* outside) {
    std::vector<Lane0Buffer>& buffers = kernel_.region.buffers;
    if (outside != nullptr) {
      kernel_.transfers.push_back({buffers.size(), outside});
    }
    buffers.push_back({role, tensor.type.dtype,
                       tensor.type.static_shape().value_or(std::vector<std::int64_t>()), &tensor});
  }

  void add_parameter(const Value& outer) {
    ir::Annotation type = type_in_row(outer);
    type.dense = type.is_tensor;
    const Value* parameter = builder_.add_parameter(outer.name, type, false, operation_.location);
    values_.emplace_back(&outer, parameter);
    if (outer.is_tensor()) {
      add_buffer(Role::argument, *parameter, &outer);
      return;
    }
    kernel_.region.scalars.push_back(parameter);
    kernel_.scalars.push_back(outer.immediate ? Argument(std::get<ir::Size>(*outer.immediate))
                                              : Argument(&outer));
  }

  const Operation& add_step(const Operation& member) {
    const Value& result = *member.result();
    const Value* buffer = builder_
                              .add({.opcode = ir::Opcode::alloc,
                                    .annotations = {type_in_row(result)},
                                    .location = member.location})
                              .result();
    values_.emplace_back(&result, buffer);
    const ir::Values& yielded = body_.terminator().operands;
    const auto position = std::ranges::find(yielded, &result) - yielded.begin();
    const bool leaves = position < std::ssize(yielded);
    add_buffer(leaves ? Role::result : Role::temporary, *buffer,
               leaves ? *(operation_.outs.begin() + position) : nullptr);

    ir::OperationSpec spec{.opcode = member.opcode,
                           .attributes = member.attributes,
                           .outs = {buffer},
                           .location = member.location};
    for (const Value* operand : member.operands) {
      const Value* known = inner(*operand);
      spec.operands.push_back(
          known != nullptr ? known : builder_.immediate(operand->immediate.value_or(false)));
    }
    if (member.opcode == ir::Opcode::arange) {
      spec.operands = {builder_.immediate(result.type.shape.front())};
    }
    return builder_.add(std::move(spec));
  }

  void size_grid() {
    const auto require = [&](std::int64_t bytes, std::int64_t limit, std::string_view what) {
      if (bytes > limit) {
        function_.fail(
            operation_.location,
            fmt::format("lane0 needs {} bytes for {}, but a GPU gives it {}", bytes, what, limit));
      }
    };
    ir::Size made = 0;
    ir::Size given = 0;
    for (const Lane0Buffer& buffer : kernel_.region.buffers) {
      ir::Size& total = buffer.role == Role::argument ? given : made;
      total = total + buffer.tensor->type.bytes();
    }
    require(made.constant().value_or(0), max_private_bytes, "what it computes");
    require(given.constant().value_or(0), max_shared_bytes, "its arguments");
    const std::int64_t shared = plan_shared(kernel_.region).bytes;
    require(shared, max_shared_bytes, "its arguments");
    if (kernel_.has_rows) {
      const std::int64_t warps =
          std::min(max_warps, max_shared_bytes / std::max<std::int64_t>(shared, 1));
      kernel_.warps = static_cast<int>(warps);
      kernel_.rows = operation_.outs.front()->type.shape.front();
      kernel_.blocks = ir::min(ir::floor_div(kernel_.rows + (warps - 1), warps), max_blocks);
    }
  }

  using Pair = std::pair<const Value*, const Value*>;

  const ir::Function& function_;
  const Operation& operation_;
  const ir::Block& body_;
  ir::Builder builder_;
  Lane0Kernel kernel_;
  std::vector<Pair> values_;  // the program's, and the row's
};

}  // namespace

Lane0Kernel lower_lane0(const ir::Function& function, const Operation& operation) {
  return RegionLowering(function, operation).run();
}

}  // namespace hostjit::kernel
