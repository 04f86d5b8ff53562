#include "jit/host/unrolling.hpp"

#include <algorithm>

#include "analysis/domain.hpp"
#include "jit/common/elements.hpp"
#include "jit/common/states.hpp"
#include "jit/host/calls.hpp"

namespace hostjit::jit::host {
namespace {

using ir::Opcode;
using kernel::Kernel;
using kernel::Node;
using Point = std::vector<std::int64_t>;

constexpr std::int64_t most_elements = 64;
// In instructions. A 6 x 6 matmul has 216, and code generation takes some 30 us for each.
constexpr std::int64_t most_for_operation = 320;
constexpr std::int64_t most_for_block = 6000;
constexpr std::int64_t math_instructions = 24;

std::int64_t constant(ir::Size size) { return size.constant().value_or(0); }

bool is_small(const ir::Value* value) {
  const ir::Type& type = value->type;
  return type.static_shape() && constant(type.element_count()) <= most_elements &&
         (constant(type.element_count()) > 0) && !value->is(Opcode::pack) &&
         std::ranges::all_of(type.strides, &ir::Size::is_constant);
}

std::int64_t points_of(const Kernel& kernel, kernel::AxisSet axes) {
  std::int64_t count = 1;
  for (kernel::Axis axis = 0; axis < kernel.extents.size(); ++axis) {
    count *= kernel::contains(axes, axis) ? constant(kernel.extents[axis]) : 1;
  }
  return count;
}

std::int64_t instructions_of(const Kernel& kernel) {
  std::int64_t count = 0;
  for (const Node& node : kernel.nodes) {
    const bool is_math = node.kind == Node::Kind::element && node.opcode != Opcode::div &&
                         node.opcode != Opcode::sqrt && ir::info(node.opcode).traits.is_expensive;
    const std::int64_t each = node.kind == Node::Kind::matmul ? constant(kernel.matmul->terms)
                              : node.kind == Node::Kind::reduce
                                  ? points_of(kernel, kernel.reduced_axes())
                              : node.kind == Node::Kind::load ? 0
                              : is_math                       ? math_instructions
                                                              : 1;
    count += each * points_of(kernel, node.axes);
  }
  return count;
}

std::optional<Kernel> small_kernel(const ir::Function& function, const ir::Operation& operation) {
  const auto is_plain = [](const ir::Operation* member) {
    return member->category() == ir::Category::terminator ||
           (analysis::is_kernel_operation(*member) && !may_fail_on_data(*member) &&
            member->opcode != Opcode::quantized_linear &&
            member->category() != ir::Category::window && member->opcode != Opcode::cumsum &&
            std::ranges::all_of(member->operands, is_small) &&
            std::ranges::all_of(member->results, is_small));
  };
  if (!std::ranges::all_of(operation.outs, is_small) ||
      !std::ranges::all_of(operation.members(), is_plain)) {
    return std::nullopt;
  }
  Kernel kernel = kernel::lower(function, operation);
  const auto looks_up = [](const Node& node) { return !node.lookups.empty(); };
  return instructions_of(kernel) <= most_for_operation && !kernel.may_fail() &&
                 std::ranges::none_of(kernel.nodes, looks_up)
             ? std::optional(std::move(kernel))
             : std::nullopt;
}

bool is_repeated(const ir::Block& block) {
  return block.parent != nullptr && (block.parent->is_loop() || is_repeated(*block.parent->parent));
}

}  // namespace

class Unroller::Evaluation {
 public:
  Evaluation(Unroller& unroller, const Kernel& kernel)
      : unroller_(unroller), builder_(unroller.emitter_.builder()), kernel_(kernel) {}

  // A destination may be an operand, so all is computed first.
  void run() {
    std::vector<std::tuple<const ir::Value*, std::int64_t, llvm::Value*>> results;
    for (const kernel::Store& store : kernel_.stores) {
      for_each(store.access.axes, Point(kernel_.extents.size()), [&](const Point& point) {
        results.emplace_back(store.access.tensor, offset_of(store.access, point),
                             value_of(store.value, point));
      });
    }
    for (const auto& [tensor, offset, value] : results) {
      unroller_.store(*tensor, offset, value);
    }
  }

 private:
  void for_each(kernel::AxisSet axes, Point point,
                const std::function<void(const Point&)>& visit) const {
    for (std::int64_t index = 0; index < points_of(kernel_, axes); ++index) {
      std::int64_t rest = index;
      for (kernel::Axis axis = point.size(); axis-- > 0;) {
        if (kernel::contains(axes, axis)) {
          point[axis] = rest % constant(kernel_.extents[axis]);
          rest /= constant(kernel_.extents[axis]);
        }
      }
      visit(point);
    }
  }

  static std::int64_t offset_of(const kernel::Access& access, const Point& point) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      offset += point[axis] * constant(access.strides[axis]);
    }
    return offset;
  }

  llvm::Value* value_of(kernel::NodeId id, Point point) {
    for (kernel::Axis axis = 0; axis < point.size(); ++axis) {
      point[axis] = kernel::contains(kernel_.nodes[id].axes, axis) ? point[axis] : 0;
    }
    llvm::Value*& value = values_[{id, point}];
    return value = value != nullptr ? value : emit(kernel_.nodes[id], point);
  }

  Carried operands_of(const Node& node, const Point& point) {
    Carried operands;
    for (const kernel::NodeId operand : node.operands) {
      operands.push_back(value_of(operand, point));
    }
    return operands;
  }

  llvm::Value* emit(const Node& node, const Point& point) {
    const DType given = node.operands.empty() ? node.dtype : kernel_.nodes[node.operands[0]].dtype;
    switch (node.kind) {
      case Node::Kind::constant:
        return emit_constant(builder_, node.dtype, node.constant);
      case Node::Kind::scalar:
        return builder_.CreateTruncOrBitCast(word_of(unroller_.emitter_, node.argument),
                                             register_type(builder_.getContext(), node.dtype));
      case Node::Kind::position:
        return builder_.getInt64(offset_of(node.access, point));
      case Node::Kind::load:
        return unroller_.load(*node.access.tensor, offset_of(node.access, point));
      case Node::Kind::cast:
        return emit_cast(builder_, value_of(node.operands[0], point), given, node.dtype);
      case Node::Kind::element:
        return emit_element(builder_,
                            {node.opcode, kernel_.nodes[node.operands.back()].dtype, node.variant},
                            operands_of(node, point));
      case Node::Kind::reduce: {
        Carried state = neutral_state(builder_, node.reduction, given);
        for_each(kernel_.reduced_axes(), point, [&](const Point& each) {
          state = combine_states(builder_, node.reduction, given, state, operands_of(node, each));
        });
        return emit_cast(builder_, state.back(), state.size() == 1 ? given : node.dtype,
                         node.dtype);
      }
      default:
        return product(node.dtype, point);
    }
  }

  llvm::Value* product(DType dtype, const Point& point) {
    const kernel::Matmul& matmul = kernel_.matmul.value();  // NOLINT(bugprone-unchecked-*)
    const auto factor = [&](const kernel::Access& access, std::int64_t along) {
      return emit_cast(builder_, unroller_.load(*access.tensor, offset_of(access, point) + along),
                       access.tensor->type.dtype, dtype);
    };
    llvm::Value* sum = emit_constant(builder_, dtype, 0.0);
    for (std::int64_t term = 0; term < constant(matmul.terms); ++term) {
      llvm::Value* left = factor(matmul.a, term * constant(matmul.a_term_stride));
      llvm::Value* right = factor(matmul.b, term * constant(matmul.b_term_stride));
      sum =
          builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {sum->getType()}, {left, right, sum});
    }
    return sum;
  }

  Unroller& unroller_;
  llvm::IRBuilder<>& builder_;
  const Kernel& kernel_;
  std::map<std::pair<kernel::NodeId, Point>, llvm::Value*> values_;
};

// Beside many calls of kernels it would gain little, and slow the compilation.
bool Unroller::plan(const ir::Block& block) {
  if (!is_repeated(block)) {
    return false;
  }
  std::map<const ir::Operation*, Kernel> chosen;
  std::size_t others = 0;
  std::int64_t instructions = 0;
  for (const ir::Operation* operation : block.operations) {
    if (operation->outs.empty()) {
      continue;
    }
    if (std::optional<Kernel> kernel = small_kernel(emitter_.source(), *operation)) {
      instructions += instructions_of(*kernel);
      chosen.emplace(operation, *std::move(kernel));
    } else {
      ++others;
    }
  }
  if (chosen.size() <= 2 * others || instructions > most_for_block) {
    return false;
  }
  kernels_.merge(chosen);
  return true;
}

void Unroller::compute(const ir::Operation& operation) {
  Evaluation(*this, kernels_.at(&operation)).run();
}

void Unroller::settle(const ir::Operation& next) {
  const bool is_scalar = next.category() == ir::Category::elementwise && next.outs.empty();
  if (next.opcode == Opcode::dealloc) {
    held_.erase(next.operands.front()->id);
  }
  if (is_scalar || next.category() == ir::Category::view || next.opcode == Opcode::dealloc ||
      next.opcode == Opcode::assert_ || next.category() == ir::Category::memory) {
    return;
  }
  for (auto& [id, held] : held_) {
    const auto reads_later = [&](const ir::Operation* user) {
      return user->id >= next.id && user->opcode != Opcode::dealloc;
    };
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): nothing is held before it is made
    if (held.root->block != next.parent ||
        std::ranges::any_of(aliases_->users(*held.root), reads_later)) {
      for (auto& [offset, element] : held.elements) {
        if (!std::exchange(element.is_stored, true)) {
          write(*held.root, offset, element.value);
        }
      }
    }
  }
  if (next.category() != ir::Category::query) {
    held_.clear();
  }
}

// Whether nothing but views at constant places reaches its memory.
bool Unroller::is_private(const ir::Value& root) {
  const auto [entry, is_new] = is_private_.emplace(&root, false);
  if (is_new && (root.is(Opcode::alloc) || root.is(Opcode::alloca)) && is_small(&root)) {
    const analysis::Aliases& aliases = aliases_ ? *aliases_ : aliases_.emplace(emitter_.source());
    entry->second = aliases.successors(root).empty() && !aliases.is_returned(root) &&
                    std::ranges::all_of(aliases.users(root), [](const ir::Operation* user) {
                      return user->category() != ir::Category::view || user->offset.is_constant();
                    });
  }
  return entry->second;
}

std::optional<Unroller::Place> Unroller::place_of(const ir::Value& tensor) {
  Place place{&tensor, 0};
  for (; place.root->producer != nullptr && place.root->producer->category() == ir::Category::view;
       place.root = place.root->producer->operands.front()) {
    place.offset += constant(place.root->producer->offset);
  }
  return is_private(*place.root) ? std::optional(place) : std::nullopt;
}

llvm::Value* Unroller::load(const ir::Value& tensor, std::int64_t offset) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const DType dtype = tensor.type.dtype;
  // Masks and indices decide which other elements are needed at all.
  if (tensor.is(Opcode::constant) && !is_float(dtype) && tensor.producer->weight->name().empty()) {
    const Tensor known = tensor.producer->weight->peek();
    const std::byte* address =
        static_cast<const std::byte*>(known.data()) + offset * size_of(dtype);
    return emit_constant(builder, dtype, read_element(dtype, address));
  }
  const auto from_tensor = [&] {
    return from_memory(builder, dtype,
                       builder.CreateAlignedLoad(memory_type(builder.getContext(), dtype),
                                                 emitter_.element(tensor, offset), llvm::Align(1)));
  };
  const std::optional<Place> place = place_of(tensor);
  if (!place) {
    return from_tensor();
  }
  Held& held = held_.try_emplace(place->root->id, Held{place->root, {}}).first->second;
  Element& element =
      held.elements.try_emplace(place->offset + offset, Element{nullptr, true}).first->second;
  return element.value = element.value != nullptr ? element.value : from_tensor();
}

void Unroller::store(const ir::Value& tensor, std::int64_t offset, llvm::Value* value) {
  if (const std::optional<Place> place = place_of(tensor)) {
    Held& held = held_.try_emplace(place->root->id, Held{place->root, {}}).first->second;
    held.elements[place->offset + offset] = {value, false};
  } else {
    write(tensor, offset, value);
  }
}

void Unroller::write(const ir::Value& tensor, std::int64_t offset, llvm::Value* value) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  builder.CreateAlignedStore(to_memory(builder, tensor.type.dtype, value),
                             emitter_.element(tensor, offset), llvm::Align(1));
}

}  // namespace hostjit::jit::host
