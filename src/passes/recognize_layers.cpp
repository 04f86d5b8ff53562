// Exporters write attention, layer norm and GELU out. This finds them again, in `f32`, where
// nothing else reads their steps.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "analysis/aliases.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

std::optional<double> number(const Value* value) {
  if (!value->immediate) {
    return std::nullopt;
  }
  if (const auto* size = std::get_if<Size>(&*value->immediate)) {
    return size->constant();
  }
  const auto* real = std::get_if<double>(&*value->immediate);
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

// To the precision of `f32`.
bool is_near(std::optional<double> given, double wanted) {
  return given && std::abs(*given - wanted) <= 0x1p-23 * wanted;
}

const Value* operand(const Value* value, std::size_t position) {
  return value->producer->operands[position];
}

// A value times a number.
struct Scaled {
  const Value* value;
  double factor = 1;
};

class Recognizer : public Rewriter {
 public:
  Recognizer(const Function& source, const Target& target)
      : Rewriter(source), aliases_(source), readers_(source.value_count()), is_gpu_(target.gpu) {
    for (const Operation& operation : source.operations()) {
      for (const Value* each : operation.operands) {
        ++readers_[each->id];
      }
    }
  }

  bool has_found() const { return has_found_; }

 private:
  void rewrite(const Operation& operation) override {
    last_ = &operation;
    const bool is_plain = operation.results.size() == 1 && operation.result()->is_tensor() &&
                          operation.result()->type.dtype == DType::f32 && !is_in_group(operation);
    if (is_plain && (gelu() || layer_norm() || attention())) {
      has_found_ = true;
    } else {
      copy(operation);
    }
  }

  static bool is_in_group(const Operation& operation) {
    const Operation* holder = operation.parent->parent;
    return holder != nullptr &&
           (holder->opcode == Opcode::fused || holder->opcode == Opcode::lane0);
  }

  bool is_steady(const Value* value) const {
    return value->is_tensor() && value->type.dtype == DType::f32 && !aliases_.is_changed(*value);
  }

  // Whether such an operation makes it, for the layer alone.
  bool is_step(const Value* value, Opcode opcode, int readers = 1) const {
    return value->is(opcode) && value->block == last_->parent && readers_[value->id] == readers &&
           is_steady(value);
  }

  // Of a sum with a number, the tensor and the number.
  std::optional<Scaled> shifted(const Value* sum) const {
    for (std::size_t side = 0; side < 2 && is_step(sum, Opcode::add); ++side) {
      if (const std::optional<double> shift = number(operand(sum, side))) {
        return Scaled{operand(sum, 1 - side), *shift};
      }
    }
    return std::nullopt;
  }

  static std::optional<Scaled> unscaled_once(const Value* value) {
    const bool divides = value->is(Opcode::div);
    if (!divides && !value->is(Opcode::mul)) {
      return std::nullopt;
    }
    if (const std::optional<double> factor = number(operand(value, 1))) {
      return Scaled{operand(value, 0), divides ? 1 / *factor : *factor};
    }
    const std::optional<double> factor = divides ? std::nullopt : number(operand(value, 0));
    return factor ? std::optional(Scaled{operand(value, 1), *factor}) : std::nullopt;
  }

  Scaled unscaled(const Value* value) const {
    const bool is_own = is_step(value, Opcode::mul) || is_step(value, Opcode::div);
    const std::optional<Scaled> scaled = is_own ? unscaled_once(value) : std::nullopt;
    return scaled && is_steady(scaled->value) ? *scaled : Scaled{value};
  }

  // x * (1 + erf(x / sqrt 2)) / 2, in any order.
  bool gelu() {
    std::array<Scaled, 2> sides{};
    const std::optional<Scaled> outer = unscaled_once(last_->result());
    const Value* product = outer ? outer->value : last_->result();
    if (outer ? !is_step(product, Opcode::mul) : !product->is(Opcode::mul)) {
      return false;
    }
    std::ranges::transform(product->producer->operands, sides.begin(),
                           [&](const Value* each) { return unscaled(each); });
    if (shifted(sides[0].value)) {
      std::swap(sides[0], sides[1]);
    }
    const std::optional<Scaled> sum = shifted(sides[1].value);
    if (!sum || sum->factor != 1 || !is_step(sum->value, Opcode::erf) ||
        (outer ? outer->factor : 1) * sides[0].factor * sides[1].factor != 0.5) {
      return false;
    }
    const Scaled inner = unscaled(operand(sum->value, 0));
    if (inner.value != sides[0].value || !is_near(inner.factor, std::numbers::sqrt2 / 2)) {
      return false;
    }
    replace(*last_, {Opcode::gelu, {mapped(inner.value)}});
    return true;
  }

  bool is_row_mean(const Value* value) const {
    return is_step(value, Opcode::mean) && value->producer->get<bool>("keepdim") &&
           value->producer->dims == std::vector{value->type.rank() - 1};
  }

  // (x - mean) / sqrt(variance + eps). The weight and the bias fuse with it as they are.
  bool layer_norm() {
    const bool divides = last_->opcode == Opcode::div;
    if ((!divides && last_->opcode != Opcode::mul) ||
        !is_step(last_->operands[1], divides ? Opcode::sqrt : Opcode::rsqrt)) {
      return false;
    }
    const std::optional<Scaled> variance = shifted(operand(last_->operands[1], 0));
    if (!variance || !(variance->factor >= 0) || !is_row_mean(variance->value)) {
      return false;
    }
    const Value* centred = last_->operands[0];
    const Value* square = operand(variance->value, 0);
    const bool is_power = is_step(square, Opcode::pow) && number(operand(square, 1)) == 2;
    const bool is_product = is_step(square, Opcode::mul) && operand(square, 1) == centred;
    if ((!is_power && !is_product) || operand(square, 0) != centred ||
        !is_step(centred, Opcode::sub, is_power ? 2 : 3)) {
      return false;
    }
    const Value* input = operand(centred, 0);
    if (!is_steady(input) || !is_row_mean(operand(centred, 1)) ||
        operand(operand(centred, 1), 0) != input) {
      return false;
    }
    replace(*last_, {Opcode::layer_norm, {mapped(input)}, {{"eps", variance->factor}}});
    return true;
  }

  // softmax(q k * scale + mask) v. On a GPU, cuBLAS does the written form as well.
  bool attention() {
    if (is_gpu_ || last_->opcode != Opcode::matmul) {
      return false;
    }
    const Value* weights = last_->operands[0];
    const int rank = weights->type.rank();
    if (rank < 3 || !is_step(weights, Opcode::softmax) ||
        weights->producer->dims != std::vector{rank - 1}) {
      return false;
    }
    const Value* scores = operand(weights, 0);
    const Value* mask = nullptr;
    if (is_step(scores, Opcode::add)) {
      const bool is_first = is_step(unscaled(operand(scores, 0)).value, Opcode::matmul);
      mask = operand(scores, is_first ? 1 : 0);
      scores = operand(scores, is_first ? 0 : 1);
    }
    const Scaled product = unscaled(scores);
    if (!is_step(product.value, Opcode::matmul) || scores->type.shape != weights->type.shape ||
        (mask != nullptr && (!is_steady(mask) || mask->type.rank() == 0))) {
      return false;
    }
    const Scaled queries = unscaled(operand(product.value, 0));
    const Scaled keys = unscaled(operand(product.value, 1));
    const Value* values = last_->operands[1];
    const double scale = product.factor * queries.factor * keys.factor;
    const auto fits = [&](const Value* each) {
      return is_steady(each) && each->type.rank() == rank;
    };
    if (!std::ranges::all_of(Values{queries.value, keys.value, values}, fits) ||
        !std::isnormal(static_cast<float>(scale))) {
      return false;
    }
    std::vector<Size> dims(rank);
    std::iota(dims.begin(), dims.end(), 0);
    std::swap(dims[rank - 2], dims[rank - 1]);
    OperationSpec spec{
        Opcode::attention,
        {mapped(queries.value), value({Opcode::permute, {mapped(keys.value)}, {{"dims", dims}}}),
         mapped(values)},
        {{"scale", scale}}};
    if (mask != nullptr) {
      spec.operands.push_back(mapped(mask));
      spec = {Opcode::where,
              {is_all_hidden(mapped(mask)), builder().immediate(double{NAN}), value(spec)}};
    }
    replace(*last_, std::move(spec));
    return true;
  }

  // Of such a row `softmax` makes NaN, and `attention` zeros.
  const Value* is_all_hidden(const Value* mask) {
    const Value* lowest = builder().immediate(-std::numeric_limits<double>::infinity());
    const Value* hidden = value({Opcode::eq, {mask, lowest}});
    const Value* share = value({Opcode::mean,
                                {value({Opcode::cast, {hidden}, {{"dtype", DType::f32}}})},
                                {{"dims", std::vector<Size>{-1}}, {"keepdim", true}}});
    return value({Opcode::eq, {share, builder().immediate(1.0)}});
  }

  analysis::Aliases aliases_;
  std::vector<int> readers_;
  bool is_gpu_;
  const Operation* last_ = nullptr;  // of the layer that is being looked for
  bool has_found_ = false;
};

}  // namespace

bool is_in_a_layer(const Operation& operation) {
  return operation.opcode == Opcode::erf || operation.opcode == Opcode::softmax ||
         operation.opcode == Opcode::mean;
}

FunctionPtr recognize_layers(const Function& function, const Target& target) {
  Recognizer recognizer(function, target);
  const FunctionPtr result = recognizer.run();
  return recognizer.has_found() ? drop_unused(*result) : nullptr;
}

}  // namespace hostjit::passes
