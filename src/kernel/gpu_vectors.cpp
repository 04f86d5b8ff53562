#include "kernel/gpu_vectors.hpp"

#include <algorithm>

namespace hostjit::kernel {
namespace {

using ir::Size;

constexpr std::int64_t vector_bytes = 16;

// Whether each term has a coefficient that `lanes` divides, or a factor among `multiples`.
bool is_multiple(Size size, int lanes, std::span<const Size> multiples = {}) {
  const auto is_listed = [&](Size each) { return std::ranges::count(multiples, each) > 0; };
  return is_listed(size) || std::ranges::all_of(ir::terms_of(size), [&](const ir::Term& term) {
           return term.coefficient % lanes == 0 || std::ranges::any_of(term.factors, is_listed);
         });
}

// How far a view starts from the buffer or the argument that it is a view of, as far as is known.
Size offset_of(const ir::Value* tensor) {
  Size offset = 0;
  while (tensor->producer != nullptr && tensor->producer->category() == ir::Category::view) {
    offset = offset + tensor->producer->offset;
    tensor = tensor->producer->operands.front();
  }
  return offset;
}

class Chooser {
 public:
  Chooser(const Kernel& kernel, int lanes) : kernel_(kernel), axis_(vector_axis(kernel)) {
    choice_.vectors.lanes = lanes;
  }

  std::optional<GpuVectorChoice> run() && {
    if (cannot_divide(kernel_.extents[axis_])) {
      return std::nullopt;
    }
    require_multiple(kernel_.extents[axis_]);
    GpuVectors& vectors = choice_.vectors;
    for (const Node& node : kernel_.nodes) {
      vectors.whole_loads.push_back(node.kind == Node::Kind::load && take(node));
    }
    for (const Store& store : kernel_.stores) {
      vectors.whole_stores.push_back(store.lookups.empty() &&
                                     take(store.access, store.access.strides));
    }
    // Lanes put a thread's neighbours further away, which only vectors make up for.
    const bool pays = kernel_.reduced_axes() == 0
                          ? static_cast<bool>(vectors.whole_stores.front())
                          : std::ranges::count(vectors.whole_loads, true) > 0;
    return pays ? std::optional(std::move(choice_)) : std::nullopt;
  }

 private:
  int lanes() const { return choice_.vectors.lanes; }
  bool cannot_divide(Size size) const { return size.constant().value_or(0) % lanes() != 0; }

  bool take(const Node& load) {
    std::vector<Size> strides = load.access.strides;
    for (std::size_t position = 0; position < load.lookups.size(); ++position) {
      if (contains(kernel_.nodes[load.operands[position]].axes, axis_)) {
        return false;
      }
      strides.push_back(load.lookups[position].stride);
    }
    return take(load.access, std::move(strides));
  }

  bool take(const Access& access, std::vector<Size> strides) {
    const Size offset = offset_of(access.tensor);
    const Size step = std::exchange(strides[axis_], 0);
    if (step != 1 || cannot_divide(offset) ||
        std::ranges::any_of(strides, [&](Size stride) { return cannot_divide(stride); })) {
      return false;
    }
    for (const Size stride : strides) {
      require_multiple(stride);
    }
    choice_.often_fails = choice_.often_fails || !is_multiple(offset, lanes());
    const std::pair aligned(access.tensor, lanes() * size_of(access.tensor->type.dtype));
    if (std::ranges::count(choice_.conditions.aligned, aligned) == 0) {
      choice_.conditions.aligned.push_back(aligned);
    }
    return true;
  }

  void require_multiple(Size size) {
    if (!is_multiple(size, lanes(), multiples_)) {
      multiples_.push_back(size);
      choice_.conditions.at_most.emplace_back(size, ir::floor_div(size, lanes()) * lanes());
      choice_.often_fails = true;
    }
  }

  const Kernel& kernel_;
  Axis axis_;
  GpuVectorChoice choice_;
  std::vector<Size> multiples_;
};

}  // namespace

bool GpuConditions::require(Size left, Size right) {
  if (!ir::provably_at_most(left, right)) {
    at_most.emplace_back(left, right);
  }
  return !ir::provably_at_most(right + 1, left);
}

Axis vector_axis(const Kernel& kernel) {
  return (kernel.rows_are_contiguous ? kernel.extents.size() : kernel.kept_count) - 1;
}

GpuVectorChoice choose_vectors(const Kernel& kernel, int max_lanes) {
  std::int64_t widest = 1;
  const auto note = [&](const Access& access) {
    if (access.tensor != nullptr && access.strides[vector_axis(kernel)] == 1) {
      widest = std::max(widest, size_of(access.tensor->type.dtype));
    }
  };
  std::ranges::for_each(kernel.nodes, note, &Node::access);
  std::ranges::for_each(kernel.stores, note, &Store::access);
  for (int lanes = std::min(max_lanes, static_cast<int>(vector_bytes / widest)); lanes > 1;
       lanes /= 2) {
    if (std::optional<GpuVectorChoice> choice = Chooser(kernel, lanes).run()) {
      return std::move(*choice);
    }
  }
  return {};
}

}  // namespace hostjit::kernel
