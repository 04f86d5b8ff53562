// The text form of a lane-0 region.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kernel/lane0.hpp"

namespace hostjit::kernel {
namespace {

using Kind = Node::Kind;

std::int64_t number(ir::Size size) { return size.constant().value_or(0); }

std::string list_of(std::span<const NodeId> nodes) {
  return nodes.empty() ? "" : fmt::format("%{}", fmt::join(nodes, ", %"));
}

std::string offset_text(const Access& access) {
  std::vector<std::string> terms;
  for (Axis axis = 0; axis < access.strides.size(); ++axis) {
    if (contains(access.axes, axis)) {
      terms.push_back(fmt::format("{}*i{}", number(access.strides[axis]), axis));
    }
  }
  return terms.empty() ? "0" : fmt::to_string(fmt::join(terms, " + "));
}

std::string load_text(const Lane0Region& region, const Node& node) {
  std::string offset = offset_text(node.access);
  for (std::size_t position = 0; position < node.lookups.size(); ++position) {
    const Lookup& lookup = node.lookups[position];
    offset += fmt::format(" + {}*{}(%{}, {})", number(lookup.stride),
                          lookup.wraps ? "wrapped" : "checked", node.operands[position],
                          number(lookup.bound));
  }
  return fmt::format("b{}[{}]", region.buffer_of(node.access.tensor), offset);
}

std::string scalar_text(const Lane0Region& region, const Node& node) {
  if (const ir::Size* bits = std::get_if<ir::Size>(&node.argument)) {
    return node.dtype == DType::f64 ? fmt::to_string(std::bit_cast<double>(number(*bits)))
                                    : fmt::to_string(number(*bits));
  }
  const auto found = std::ranges::find(region.scalars, std::get<const ir::Value*>(node.argument));
  return fmt::format("s{}", found - region.scalars.begin());
}

std::string node_text(const Lane0Region& region, const Node& node) {
  constexpr std::array<std::string_view, 6> reductions{"sum",    "max", "min", "max_of_numbers",
                                                       "argmax", "prod"};
  const auto call = [&](std::string_view name) {
    return fmt::format("{}{}({})", name,
                       node.variant && node.opcode == ir::Opcode::gelu ? "_tanh" : "",
                       list_of(node.operands));
  };
  switch (node.kind) {
    case Kind::constant:
      return std::visit([](auto value) { return fmt::to_string(value); }, node.constant);
    case Kind::scalar:
      return scalar_text(region, node);
    case Kind::position:
      return offset_text(node.access);
    case Kind::load:
      return load_text(region, node);
    case Kind::element:
      return call(ir::info(node.opcode).name);
    case Kind::reduce:
      return call(reductions.at(static_cast<std::size_t>(node.reduction)));
    default:
      return call(node.kind == Kind::cast ? "cast" : "scan");
  }
}

std::string step_text(const Lane0Region& region, const Kernel& step) {
  std::string text = "  for";
  for (Axis axis = 0; axis < step.extents.size(); ++axis) {
    text += fmt::format("{} i{} < {}",
                        axis == 0                 ? ""
                        : axis == step.kept_count ? " along"
                                                  : ",",
                        axis, number(step.extents[axis]));
  }
  text += " {\n";
  for (NodeId id = 0; id < step.nodes.size(); ++id) {
    const Node& node = step.nodes[id];
    text += fmt::format("    %{} = {} : {}\n", id, node_text(region, node), name_of(node.dtype));
  }
  for (const Store& store : step.stores) {
    text += fmt::format("    b{}[{}] = %{}\n", region.buffer_of(store.access.tensor),
                        offset_text(store.access), store.value);
  }
  return text + "  }\n";
}

}  // namespace

std::string to_string(const Lane0Region& region) {
  constexpr std::array<std::string_view, 3> roles{"argument", "result", "temporary"};
  const SharedPlan plan = plan_shared(region);
  std::string text =
      fmt::format("lane0(shared={}, scalars={}) {{\n", plan.bytes, region.scalars.size());
  for (std::size_t position = 0; position < region.buffers.size(); ++position) {
    const Lane0Buffer& buffer = region.buffers[position];
    const bool is_shared = buffer.role != Lane0Buffer::Role::temporary;
    text += fmt::format("  {} b{}: {}[{}]{}\n", roles.at(static_cast<std::size_t>(buffer.role)),
                        position, name_of(buffer.dtype), fmt::join(buffer.shape, ", "),
                        is_shared ? fmt::format(" at {}", plan.offsets[position]) : "");
  }
  for (const Kernel& step : region.steps) {
    text += step_text(region, step);
  }
  return text + "}\n";
}

}  // namespace hostjit::kernel
