#include "kernel/axes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace hostjit::kernel {
namespace {

using ir::Size;

constexpr double typical_size = 32;

// A likely value: sizes are typical, and unknown strides are row-major.
double guess(const ir::Function& function, Size size) {
  if (const auto constant = size.constant()) {
    return static_cast<double>(*constant);
  }
  if (size.kind() == Size::Kind::symbol) {
    const ir::Symbol& symbol = function.symbol(size.symbol());
    return symbol.kind == ir::Symbol::Kind::stride
               ? std::pow(typical_size, symbol.value->type.rank() - 1 - symbol.dim)
               : typical_size;
  }
  double result = guess(function, size.operands().front());
  for (const Size operand : size.operands().subspan(1)) {
    const double next = guess(function, operand);
    switch (size.kind()) {
      case Size::Kind::sum:
        result += next;
        break;
      case Size::Kind::product:
        result *= next;
        break;
      case Size::Kind::floor_div:
        result /= std::max(next, 1.0);
        break;
      case Size::Kind::min:
        result = std::min(result, next);
        break;
      default:
        result = std::max(result, next);
    }
  }
  return result;
}

// The access whose layout the loops follow. A reduction reads more than it writes; otherwise
// scattered writes cost more than scattered reads.
const Access& guide(const Kernel& kernel) {
  const Access* best = &kernel.stores.front().access;
  if (kernel.reduced_axes() == 0) {
    return *best;
  }
  int most = std::popcount(best->axes) - 1;
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::Kind::load && std::popcount(node.access.axes) > most) {
      best = &node.access;
      most = std::popcount(best->axes);
    }
  }
  return *best;
}

// For each axis, how far a step along it moves in memory. One that does not move goes outermost.
std::vector<double> distances(const ir::Function& function, const Access& access) {
  std::vector<double> result;
  result.reserve(access.strides.size());
  for (const Size stride : access.strides) {
    const double distance = std::abs(guess(function, stride));
    result.push_back(distance > 0 ? distance : std::numeric_limits<double>::infinity());
  }
  return result;
}

bool can_merge(const Kernel& kernel, Axis outer, Axis inner) {
  const auto continues = [&](const Access& access) {
    return contains(access.axes, outer) == contains(access.axes, inner) &&
           (access.axes == 0 ||
            access.strides[outer] == access.strides[inner] * kernel.extents[inner]);
  };
  const auto node_allows = [&](const Node& node) {
    return contains(node.axes, outer) == contains(node.axes, inner) && continues(node.access);
  };
  return (outer < kernel.kept_count) == (inner < kernel.kept_count) &&
         (!kernel.matmul || (continues(kernel.matmul->a) && continues(kernel.matmul->b))) &&
         std::ranges::all_of(kernel.nodes, node_allows) &&
         std::ranges::all_of(kernel.stores, continues, &Store::access);
}

// Keeps the listed axes, in that order.
void renumber(Kernel& kernel, const std::vector<Axis>& order) {
  const auto renumber_set = [&](AxisSet& axes) {
    AxisSet result = 0;
    for (Axis axis = 0; axis < order.size(); ++axis) {
      result |= contains(axes, order[axis]) ? only(axis) : 0;
    }
    axes = result;
  };
  std::vector<Size> scratch;
  const auto renumber_sizes = [&](std::vector<Size>& sizes) {
    if (sizes.empty()) {
      return;
    }
    scratch.clear();
    for (const Axis axis : order) {
      scratch.push_back(sizes[axis]);
    }
    sizes.swap(scratch);
  };
  const auto renumber_access = [&](Access& access) {
    renumber_set(access.axes);
    renumber_sizes(access.strides);
  };
  for (Node& node : kernel.nodes) {
    renumber_set(node.axes);
    renumber_access(node.access);
  }
  std::ranges::for_each(kernel.stores, renumber_access, &Store::access);
  if (kernel.matmul) {
    renumber_access(kernel.matmul->a);
    renumber_access(kernel.matmul->b);
  }
  renumber_sizes(kernel.extents);
  kernel.kept_count = static_cast<std::size_t>(
      std::ranges::count_if(order, [&](Axis axis) { return axis < kernel.kept_count; }));
}

// The axis along which an operand lies in memory, if that is not the last one, as it is for the
// destination.
std::optional<Axis> crossing_axis(const ir::Function& function, const Kernel& kernel) {
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::Kind::load && node.access.strides.back() != 0 &&
        node.access.strides.back() != 1) {
      const std::vector<double> distance = distances(function, node.access);
      const auto nearest = std::ranges::min_element(distance);
      if (*nearest < distance.back()) {
        return static_cast<Axis>(nearest - distance.begin());
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void arrange_axes(const ir::Function& function, Kernel& kernel) {
  std::vector<Axis> order(kernel.extents.size());
  std::iota(order.begin(), order.end(), Axis{0});
  if (!kernel.matmul) {
    const std::vector<double> distance = distances(function, guide(kernel));
    std::ranges::sort(order, {}, [&](Axis axis) {
      return std::tuple(axis >= kernel.kept_count, -distance[axis], axis);
    });
    kernel.rows_are_contiguous = kernel.reduced_axes() != 0 &&
                                 distance[order.back()] <= distance[order[kernel.kept_count - 1]];
  }

  // From the inside out, so that an axis is compared with all that has merged below it.
  std::vector<Axis> merged{order.back()};
  for (auto outer = order.rbegin() + 1; outer != order.rend(); ++outer) {
    const Axis inner = merged.back();
    if (can_merge(kernel, *outer, inner)) {
      kernel.extents[inner] = kernel.extents[inner] * kernel.extents[*outer];
    } else {
      merged.push_back(*outer);
    }
  }
  std::ranges::reverse(merged);
  renumber(kernel, merged);

  // The axes of a scatter's indices keep their order, which decides who writes an element last.
  const bool is_pointwise =
      !kernel.matmul && kernel.reduced_axes() == 0 && kernel.scattered_axes() == 0;
  if (const auto crossing = is_pointwise ? crossing_axis(function, kernel) : std::nullopt) {
    order.resize(merged.size());
    std::iota(order.begin(), order.end(), Axis{0});
    const auto moved = order.begin() + static_cast<std::ptrdiff_t>(*crossing);
    std::rotate(moved, moved + 1, order.end() - 1);
    renumber(kernel, order);
    kernel.transposes = true;
  }
}

}  // namespace hostjit::kernel
