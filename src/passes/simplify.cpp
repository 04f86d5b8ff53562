// Folds constants, and drops identities and repeats. It never changes a type: a size that became
// the constant 1 would start to broadcast.
#include <algorithm>
#include <unordered_map>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "base/panels.hpp"
#include "hostjit/error.hpp"
#include "interp/interpreter.hpp"
#include "ir/declaration.hpp"
#include "ir/groups.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// A folded tensor has at most this many elements, or as many as the operands that it replaces.
constexpr std::int64_t small_constant = 1024;
// The interpreter is slow at matmuls of more elements than this.
constexpr std::int64_t largest_folded_factor = 1 << 14;

// Equal for operations that give equal results from equal memory.
class Key {
 public:
  explicit Key(const OperationSpec& spec) {
    put(spec.opcode);
    put(spec.weight.get());
    put(spec.callee.get());
    for (const Value* operand : spec.operands) {
      if (operand->immediate) {
        put(*operand->immediate);
      } else {
        bytes_ += '%';
        put(operand->id);
      }
    }
    for (const Attribute& attribute : spec.attributes) {
      put(attribute.name);
      put(attribute.value);
    }
    if (!spec.annotations.empty() && spec.annotations.front()) {
      put(spec.annotations.front()->dtype);
      for (const std::optional<Size>& size : spec.annotations.front()->shape) {
        put(size.value_or(-1));
      }
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
    requires std::is_scalar_v<T>
  void put(T value) {
    const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
    bytes_.append(bytes.data(), bytes.size());
  }
  void put(Size size) {
    put(size.node());
    put(size.constant().value_or(0));
  }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  void put(const std::vector<Size>& sizes) {
    put(sizes.size());
    std::ranges::for_each(sizes, [&](Size size) { put(size); });
  }
  template <typename... T>
  void put(const std::variant<T...>& value) {
    bytes_ += static_cast<char>(value.index());
    std::visit([&](const auto& each) { put(each); }, value);
  }

  std::string bytes_;
};

std::optional<Datum> known_value(const Value& value) {
  return value.is(Opcode::constant) ? value.producer->weight->peek() : interp::literal(value);
}

bool is_number(const Value& value, std::int64_t number) {
  // By bits, since subtracting -0.0 turns -0.0 into 0.0.
  const auto* real = value.immediate ? std::get_if<double>(&*value.immediate) : nullptr;
  return value.immediate == Immediate(Size(number)) ||
         (real != nullptr && std::bit_cast<std::int64_t>(*real) ==
                                 std::bit_cast<std::int64_t>(static_cast<double>(number)));
}

// Whether the result has the elements of operand 0, given that it has its type.
bool keeps_elements(const Operation& operation, const Values& operands) {
  switch (operation.opcode) {
    case Opcode::copy:
    case Opcode::cast:
      return true;
    case Opcode::mul:
    case Opcode::div:
      return is_number(*operands[1], 1);
    case Opcode::sub:
      return is_number(*operands[1], 0);
    case Opcode::add:
      return is_number(*operands[1], 0) && !is_float(operands[0]->type.dtype);
    default:
      return operation.category() == Category::view && operation.offset == 0;
  }
}

class Simplifier : public Rewriter {
 public:
  Simplifier(const Function& source, const Target& target)
      : Rewriter(source),
        packs_weights_(!target.gpu),
        aliases_(source),
        steps_(source.value_count()) {
    for (const Operation& operation : source.operations()) {
      if (operation.opcode == Opcode::for_) {
        steps_[operation.operands[2]->id] = true;
      }
    }
  }

 private:
  void rewrite(const Operation& operation) override {
    OperationSpec spec = spec_of(operation);
    const Operation* holder = operation.parent->parent;
    if (holder != nullptr && is_group(holder->opcode)) {
      copy(operation, std::move(spec));
      return;
    }
    if (packs_weights_) {
      use_constant_weight(spec);
    }
    if (!is_replaceable(operation)) {
      copy(operation, std::move(spec));
    } else if (const Value* same = identity(operation, spec.operands)) {
      map(operation.result(), same);
    } else if (const Value* folded = fold(operation, spec)) {
      map(operation.result(), folded);
    } else {
      const Value*& earlier = computed_[Key(spec).take()];
      if (earlier == nullptr || !builder().is_visible(*earlier)) {
        earlier = copy(operation, std::move(spec)).result();
      }
      map(operation.result(), earlier);
    }
  }

  // Whether another value with equal contents may stand for its result.
  bool is_replaceable(const Operation& operation) const {
    const bool pure = operation.info().traits.is_pure ||
                      (is_pure_call(operation) && operation.callee->results.size() == 1 &&
                       !operation.callee->results.front().alias);
    if (!pure || operation.results.empty()) {
      return false;
    }
    const Value& result = *operation.result();
    if (!source().symbols_of(result).empty() || steps_[result.id]) {
      return false;
    }
    if (operation.category() == Category::view || operation.opcode == Opcode::constant) {
      return true;
    }
    const auto changes = [&](const Value* operand) {
      return operand->is_tensor() && aliases_.is_changed(*operand);
    };
    return std::ranges::none_of(operation.operands, changes) &&
           !(result.is_tensor() && aliases_.has_identity(result));
  }

  // A matmul with a transposed constant can use the constant as it is.
  static void use_constant_weight(OperationSpec& spec) {
    if (spec.category() != Category::matrix || spec.operands.size() != 2 ||
        !spec.attributes.empty() || !spec.operands[1]->is(Opcode::permute)) {
      return;
    }
    const Operation& permute = *spec.operands[1]->producer;
    if (analysis::is_worth_packing(*permute.operands[0], spec.opcode == Opcode::matmul ? 0 : 1) &&
        permute.get<std::vector<Size>>("dims") == std::vector<Size>{1, 0} &&
        permute.requirements.empty()) {
      spec.opcode = spec.opcode == Opcode::matmul ? Opcode::linear : Opcode::matmul;
      spec.operands[1] = permute.operands[0];
    }
  }

  const Value* identity(const Operation& operation, const Values& operands) {
    if (operation.opcode == Opcode::size && operands[0]->producer == nullptr) {
      return builder().immediate(
          operands[0]->type.shape[static_cast<std::size_t>(operation.dims[0])]);
    }
    const bool same_type =
        !operands.empty() && operation.operands[0]->type == operation.result()->type;
    return same_type && operation.requirements.empty() && keeps_elements(operation, operands)
               ? operands[0]
               : nullptr;
  }

  const Value* fold(const Operation& operation, const OperationSpec& spec) {
    const Type& type = operation.result()->type;
    bool symbolic = !type.static_shape() || !operation.requirements.empty();
    for_each_written_size(operation,
                          [&](Size size) { symbolic = symbolic || !size.is_constant(); });
    if (symbolic || operation.callee != nullptr || uses_ranks(operation) ||
        operation.opcode == Opcode::constant || spec.opcode != operation.opcode ||
        !type.is_dense() || (type.is_tensor && aliases_.has_identity(*operation.result()))) {
      return nullptr;
    }
    // Reading a weight may have to unpack it.
    const auto is_variable = [](const Value* operand) {
      return !operand->immediate && !operand->is(Opcode::constant) && !operand->is(Opcode::permute);
    };
    if (std::ranges::any_of(spec.operands, is_variable)) {
      return nullptr;
    }
    const bool packs = operation.opcode == Opcode::pack_filters;
    std::vector<Datum> operands;
    std::int64_t largest = small_constant;
    for (const Value* operand : spec.operands) {
      const std::optional<Datum> known = spec.opcode == Opcode::copy || packs
                                             ? known_or_permuted(*operand)
                                             : known_value(*operand);
      if (!known) {
        return nullptr;
      }
      operands.push_back(*known);
      const std::int64_t count = operand->type.element_count().constant().value_or(0);
      largest = spec.opcode == Opcode::concat ? largest + count : std::max(largest, count);
    }
    if (packs) {
      const auto packed =
          std::get<Tensor>(interp::evaluate(source(), operation, operands, &panels_));
      return add({.opcode = Opcode::constant, .weight = std::make_shared<Weight>(packed)},
                 operation.result()->name)
          .result();
    }
    if (type.element_count().constant() > largest ||
        ((operation.category() == Category::matrix || operation.category() == Category::window ||
          operation.opcode == Opcode::attention || is_lapack(operation.opcode)) &&
         largest > largest_folded_factor)) {
      return nullptr;
    }
    if (operation.opcode == Opcode::copy) {
      // Far quicker than the interpreter, which matters for weights.
      return constant(operands.front(), operation.result()->name);
    }
    try {
      return constant(interp::evaluate(source(), operation, operands), operation.result()->name);
    } catch (const RunError&) {
      // The error belongs to the call that reaches the operation.
      return nullptr;
    }
  }

  // A permuted constant is not row-major and so stays a view, but a copy of it can be folded.
  std::optional<Datum> known_or_permuted(const Value& value) const {
    if (!value.is(Opcode::permute) || !value.producer->requirements.empty()) {
      return known_value(value);
    }
    const std::optional<Datum> base = known_value(*value.producer->operands[0]);
    return base ? std::optional(interp::evaluate(source(), *value.producer, std::span(&*base, 1)))
                : std::nullopt;
  }

  const Value* constant(const Datum& datum, std::string name) {
    if (const auto* tensor = std::get_if<Tensor>(&datum)) {
      return add({.opcode = Opcode::constant, .weight = std::make_shared<Weight>(tensor->clone())},
                 std::move(name))
          .result();
    }
    if (const auto* integer = std::get_if<std::int64_t>(&datum)) {
      return builder().immediate(Size(*integer));
    }
    const auto* real = std::get_if<double>(&datum);
    return builder().immediate(real != nullptr ? Immediate(*real)
                                               : Immediate(std::get<bool>(datum)));
  }

  bool packs_weights_;  // cuBLAS takes a transposed matrix as it is
  analysis::Aliases aliases_;
  PanelMemory panels_;
  std::vector<bool> steps_;  // a step that folded to zero would be refused, even if never reached
  std::unordered_map<std::string, const Value*> computed_;
};

}  // namespace

FunctionPtr simplify(const Function& function, const Target& target) {
  return drop_unused(*Simplifier(function, target).run());
}

}  // namespace hostjit::passes
