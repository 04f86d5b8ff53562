#include <fmt/format.h>
#include <fnmatch.h>

#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <unordered_map>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "base/panels.hpp"
#include "hostjit/error.hpp"
#include "interp/interpreter.hpp"
#include "interp/layout.hpp"
#include "ir/quantized.hpp"
#include "ir/rewriter.hpp"
#include "ir/windows.hpp"
#include "passes/precision.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// A matrix may be so many operations away from its weights: transposed, cast, scaled.
constexpr int max_derivation = 32;

std::string name_of_weight(const Operation& constant) {
  return constant.weight->name().empty() ? constant.result()->name : constant.weight->name();
}

bool matches(const PrecisionRule& rule, const std::string& name) {
  return fnmatch(rule.pattern.c_str(), name.c_str(), 0) == 0;
}

// A matmul, a convolution or a lookup by a matrix of floats that is known now.
struct Use {
  const Operation* operation;
  const Value* matrix;
  const Operation* origin;  // the `constant` that gives it its name
  bool is_lookup;
  bool is_transposed;
  Quantized layout;
  bool is_lowered = false;
};

// The 16-bit tensor that this one is a cast of, or else itself.
const Value* unwidened(const Value* value) {
  const bool is_widened = value->is(Opcode::cast) && value->type.dtype == DType::f32 &&
                          is_half(value->producer->operands.front()->type.dtype);
  return is_widened ? value->producer->operands.front() : value;
}

// Whether it is made of constants that are widened or joined, which costs less than the result.
bool is_assembled(const Value* value) {
  const auto is_constant = [](const Value* each) { return each->is(Opcode::constant); };
  const Value* narrow = unwidened(value);
  return narrow->is(Opcode::concat) ? std::ranges::all_of(narrow->producer->operands, is_constant)
                                    : narrow != value && is_constant(narrow);
}

bool is_convolution(const Use& use) { return use.operation->opcode == Opcode::convolution; }

// As a matrix, if it is one of floats: with groups or phases, it is several.
std::optional<Quantized> layout_of_filters(const Operation& convolution) {
  const Type& type = convolution.operands[1]->type;
  const Windows windows = windows_of(convolution);
  const std::int64_t count = type.element_count().constant().value_or(0);
  if (windows.is_transposed || windows.groups != 1 || !windows.is_static() || count == 0 ||
      !is_float(type.dtype)) {
    return std::nullopt;
  }
  const std::int64_t outputs = type.shape.front().constant().value_or(1);
  return Quantized{.n = outputs, .k = count / outputs};
}

// Each pixel is rounded by itself, so each tap is padded to whole groups: the largest that waste no
// more.
Quantized with_whole_taps(const Use& use) {
  Quantized layout = use.layout;
  if (is_convolution(use) && !windows_of(*use.operation).is_pointwise()) {
    const std::int64_t inputs = use.matrix->type.shape.back().constant().value_or(1);
    const std::int64_t padded = (inputs + Quantized::subgroup - 1) & -Quantized::subgroup;
    layout.group = std::gcd(layout.group, padded);
    layout.k = layout.k / inputs * padded;
  }
  return layout;
}

std::vector<Use> find_uses(const Function& function) {
  const analysis::Aliases aliases(function);
  struct Known {
    const Operation* origin = nullptr;
    int depth = 0;
  };
  std::vector<Known> known(function.value_count());
  std::vector<Use> uses;
  const auto size_of_weight = [](const Known& each) {
    return each.origin != nullptr ? each.origin->weight->element_count() : -1;
  };
  for (const Operation& operation : function.operations()) {
    const bool is_lookup =
        (operation.opcode == Opcode::index_select && operation.dims == std::vector{0}) ||
        (operation.opcode == Opcode::index && operation.operands.size() == 2);
    if (is_lookup || operation.opcode == Opcode::matmul || operation.opcode == Opcode::linear) {
      const Value* matrix = operation.operands[is_lookup ? 0 : 1];
      if (known[matrix->id].origin != nullptr && matrix->type.rank() == 2 &&
          is_float(matrix->type.dtype) && matrix->type.element_count() != 0) {
        const bool is_transposed = operation.opcode == Opcode::matmul;
        uses.push_back({&operation,
                        matrix,
                        known[matrix->id].origin,
                        is_lookup,
                        is_transposed,
                        {.n = matrix->type.shape[is_transposed ? 1 : 0].constant().value_or(0),
                         .k = matrix->type.shape[is_transposed ? 0 : 1].constant().value_or(0)}});
      }
    } else if (operation.opcode == Opcode::convolution) {
      const Value* filters = operation.operands[1];
      if (const std::optional<Quantized> layout = layout_of_filters(operation);
          layout && known[filters->id].origin != nullptr) {
        uses.push_back({&operation, filters, known[filters->id].origin, false, false, *layout});
      }
    } else if (operation.opcode == Opcode::constant) {
      known[operation.result()->id] = {&operation};
    } else if (operation.info().traits.is_pure && !operation.results.empty() &&
               operation.result()->is_tensor() && !is_quantized(operation) &&
               operation.result()->type.static_shape() && operation.requirements.empty() &&
               !aliases.is_changed(*operation.result())) {
      Known result;
      bool is_known = true;
      for_each_written_size(operation,
                            [&](Size size) { is_known = is_known && size.is_constant(); });
      for (const Value* operand : operation.operands) {
        const Known each = operand->is_tensor() ? known[operand->id] : Known();
        is_known = is_known && (each.origin != nullptr || interp::literal(*operand));
        const bool names_it = operation.opcode == Opcode::concat
                                  ? result.origin == nullptr
                                  : size_of_weight(each) > size_of_weight(result);
        result = {names_it ? each.origin : result.origin, std::max(result.depth, each.depth + 1)};
      }
      known[operation.result()->id] = is_known && result.depth <= max_derivation ? result : Known();
    }
  }
  return uses;
}

// A narrow or shallow matrix would be mostly padding.
bool shrinks(const Use& use) {
  const Quantized layout = with_whole_taps(use);
  return layout.panels() * layout.panel_bytes() < use.layout.n * use.layout.k * size_of(DType::f32);
}

// Equal bytes are held once in the process, whichever programs and graphs they were made for.
Tensor held_once(const Tensor& bytes) {
  static auto& mutex = *new std::mutex;
  static auto& all = *new std::unordered_multimap<std::size_t, std::weak_ptr<Tensor>>;
  const auto text_of = [](const Tensor& tensor) {
    return std::string_view(static_cast<const char*>(tensor.data()), tensor.element_count());
  };
  const std::size_t hash = std::hash<std::string_view>()(text_of(bytes));
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  for (auto [each, end] = all.equal_range(hash); each != end; ++each) {
    if (const auto held = each->second.lock();
        held != nullptr && text_of(*held) == text_of(bytes)) {
      return {DType::u8, held->data(), bytes.shape(), {}, held};
    }
  }
  const auto held = std::make_shared<Tensor>(bytes);
  all.emplace(hash, held);
  return {DType::u8, bytes.data(), bytes.shape(), {}, held};
}

Tensor as_matrix(const Tensor& filters, const Quantized& layout) {
  const Tensor rows = filters.clone();
  const std::int64_t taps = rows.element_count() / rows.shape().back();
  const std::int64_t from = rows.shape().back() * size_of(rows.dtype());
  const std::int64_t to = layout.n * layout.k / taps * size_of(rows.dtype());
  Tensor matrix = Tensor::empty(rows.dtype(), std::array{layout.n, layout.k});
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    std::byte* place = static_cast<std::byte*>(matrix.data()) + tap * to;
    std::fill(std::copy_n(static_cast<const std::byte*>(rows.data()) + tap * from, from, place),
              place + to, std::byte{});
  }
  return matrix;
}

// Equal for matrices that are one weight, or the same weights joined.
using Identity = std::vector<const void*>;

Identity identity_of(const Value& matrix) {
  if (matrix.is(Opcode::constant)) {
    return {matrix.producer->weight.get()};
  }
  if (!matrix.is(Opcode::concat) || matrix.producer->dims.front() != 0 || !is_assembled(&matrix)) {
    return {&matrix};
  }
  Identity parts;
  for (const Value* part : matrix.producer->operands) {
    parts.push_back(part->producer->weight.get());
  }
  return parts;
}

class Quantizer : public Rewriter {
 public:
  Quantizer(const Function& source, std::span<const Use> uses) : Rewriter(source) {
    for (const Use& use : uses) {
      uses_.emplace(use.operation, use);
    }
  }

 private:
  void rewrite(const Operation& operation) override {
    const auto found = uses_.find(&operation);
    if (found == uses_.end()) {
      copy(operation);
      return;
    }
    if (operation.is_grouped()) {
      source().fail(operation.location,
                    "precision cannot lower an operation that is fused already");
    }
    const Use& use = found->second;
    OperationSpec last = spec_of(operation);
    if (use.is_lowered) {
      const Value* bytes =
          add({.opcode = Opcode::constant, .weight = encoded(use)}, use.matrix->name).result();
      last.operands = {use.is_lookup ? look_up(use, bytes, last) : multiply(use, bytes, last)};
    } else {
      last.operands[use.is_lookup ? 0 : 1] = assembled(use);
      last.operands = {value({last.opcode, last.operands, last.attributes})};
    }
    last.opcode = Opcode::cast;
    last.attributes = {{"dtype", operation.made_type().dtype}};
    copy(operation, std::move(last));
  }

  const Value* as(DType dtype, const Value* tensor) {
    return tensor->type.dtype == dtype ? tensor
                                       : value({Opcode::cast, {tensor}, {{"dtype", dtype}}});
  }

  static std::vector<Attribute> attributes_of(const Use& use) {
    return with_group(use, {{"format", std::string(name_of(use.layout.format))},
                            {"shape", std::vector<Size>{use.layout.n, use.layout.k}},
                            {"weight", name_of_weight(*use.origin)}});
  }

  static std::vector<Attribute> with_group(const Use& use, std::vector<Attribute> attributes) {
    if (use.layout.group != Quantized::default_group) {
      attributes.push_back({"group", Size(use.layout.group)});
    }
    return attributes;
  }

  const Value* multiply(const Use& use, const Value* bytes, const OperationSpec& spec) {
    const Value* input = as(DType::f32, spec.operands[0]);
    if (spec.get<bool>("flatten")) {
      std::vector<Size> shape(input->type.shape.begin(), input->type.shape.end() - 1);
      shape.back() = shape.back() * input->type.shape.back();
      input = value({Opcode::reshape, {input}, {{"shape", shape}}});
    }
    const bool slides = is_convolution(use) && !windows_of(spec).is_pointwise();
    if (is_convolution(use) && !slides) {
      for (std::int64_t dim = 1; const Window& each : windows_of(spec).dims) {
        input = value({Opcode::slice, {input}, {{"dim", Size(dim++)}, {"step", each.stride}}});
      }
    }
    // Both kinds of codes take the same rows.
    const Format format = use.layout.format == Format::bf16 ? Format::bf16 : Format::int8;
    const Value* rows =
        value({Opcode::quantize,
               {input},
               with_group(use, {{"format", std::string(name_of(format))},
                                {"size", slides ? use.matrix->type.shape.back() : use.layout.k}})});
    std::vector<Attribute> attributes = attributes_of(use);
    if (slides) {
      const std::vector<Size>& filters = use.matrix->type.shape;
      attributes.push_back({"window", std::vector(filters.begin() + 1, filters.end() - 1)});
      std::ranges::copy_if(spec.attributes, std::back_inserter(attributes),
                           [](const Attribute& each) {
                             return std::holds_alternative<std::vector<Size>>(each.value);
                           });
    }
    const Value* sums = value({slides ? Opcode::quantized_convolution : Opcode::quantized_linear,
                               {rows, bytes},
                               attributes});
    return spec.operands.size() > 2 ? value({Opcode::add, {sums, spec.operands[2]}}) : sums;
  }

  const Value* look_up(const Use& use, const Value* bytes, const OperationSpec& spec) {
    const Value* indices = as(DType::i64, spec.operands[1]);
    std::vector<Attribute> attributes = attributes_of(use);
    if (spec.opcode == Opcode::index) {
      attributes.push_back({"wraps", true});
    } else if (indices->type.rank() == 0) {
      indices = value({Opcode::view, {indices}, {{"shape", std::vector<Size>{1}}}});
    }
    return value({Opcode::quantized_lookup, {bytes, indices}, std::move(attributes)});
  }

  const Datum& evaluated(const Value& value, std::map<const Value*, Datum>& known) const {
    if (!known.contains(&value)) {
      std::vector<Datum> operands;
      for (const Value* operand : value.producer->operands) {
        const std::optional<Datum> number = interp::literal(*operand);
        operands.push_back(number ? *number : evaluated(*operand, known));
      }
      // A clone is far quicker than the interpreter's copy.
      known.emplace(&value, value.is(Opcode::copy)
                                ? std::get<Tensor>(operands.front()).clone()
                                : interp::evaluate(source(), *value.producer, operands));
    }
    return known.at(&value);
  }

  const Value* assembled(const Use& use) {
    const Value* matrix = unwidened(use.matrix);
    if (matrix->is(Opcode::constant)) {
      return mapped(matrix);
    }
    std::shared_ptr<const Weight>& weight = joined_[identity_of(*matrix)];
    if (weight == nullptr) {
      std::map<const Value*, Datum> known;
      weight = std::make_shared<Weight>(std::get<Tensor>(evaluated(*matrix, known)), "",
                                        derived_name(use, ""));
    }
    return add({.opcode = Opcode::constant, .weight = weight}, matrix->name).result();
  }

  // Text names a weight only if its reader could find it.
  static std::string derived_name(const Use& use, const std::string& ending) {
    const Weight& origin = *use.origin->weight;
    return origin.file().empty() && !origin.name().empty() ? origin.name() + ending : "";
  }

  std::shared_ptr<const Weight> encoded(const Use& use) {
    // A tied table may come as it is, and transposed.
    const Value* matrix = use.matrix;
    bool is_transposed = use.is_transposed;
    for (; matrix->is(Opcode::permute) && !is_convolution(use);
         matrix = matrix->producer->operands[0]) {
      const Size first = matrix->producer->get<std::vector<Size>>("dims").front();
      is_transposed = is_transposed != (first == 1 || first == -1);
    }
    matrix = unwidened(matrix);
    std::shared_ptr<const Weight>& weight =
        encoded_[{identity_of(*matrix), is_transposed, use.layout.k}];
    if (weight == nullptr) {
      std::map<const Value*, Datum> known;
      const auto& elements = std::get<Tensor>(evaluated(*matrix, known));
      const std::optional<Tensor> bytes =
          encode(use.layout,
                 is_convolution(use) ? as_matrix(elements, use.layout)
                 : is_transposed     ? interp::permuted(elements, interp::Shape{1, 0})
                                     : elements,
                 memory_);
      if (!bytes) {
        source().fail(use.operation->location,
                      fmt::format("the weight \"{}\" holds NaN or infinity, which {} cannot",
                                  name_of_weight(*use.origin), name_of(use.layout.format)));
      }
      weight = std::make_shared<Weight>(
          held_once(*bytes), "", derived_name(use, fmt::format(".{}", name_of(use.layout.format))));
    }
    return weight;
  }

  std::map<const Operation*, Use> uses_;
  std::map<std::tuple<Identity, bool, std::int64_t>, std::shared_ptr<const Weight>> encoded_;
  std::map<Identity, std::shared_ptr<const Weight>> joined_;
  PanelMemory memory_;
};

// Null if none matches.
const PrecisionRule* rule_for(std::span<const PrecisionRule> rules, const std::string& name) {
  const auto found = std::find_if(rules.rbegin(), rules.rend(),
                                  [&](const PrecisionRule& rule) { return matches(rule, name); });
  return found != rules.rend() ? &*found : nullptr;
}

// Each pattern must name a weight, and none may ask a weight that was lowered before to change.
void check_rules(const Function& function, std::span<const PrecisionRule> rules) {
  std::set<std::string> names;
  std::map<std::string, std::string> lowered;
  bool has_int4 = false;
  for (const Operation& operation : function.operations()) {
    if (operation.weight != nullptr) {
      names.insert(name_of_weight(operation));
    } else if (const auto* name = operation.find<std::string>("weight")) {
      names.insert(*name);
      has_int4 = (lowered[*name] = operation.get<std::string>("format")) == "int4" || has_int4;
    }
  }
  for (const PrecisionRule& rule : rules) {
    if (rule.pattern != "*" &&
        std::ranges::none_of(names, [&](const std::string& name) { return matches(rule, name); })) {
      throw ProgramError(
          fmt::format("in precision, '{}' matches the name of no weight", rule.pattern));
    }
  }
  for (const auto& [name, format] : lowered) {
    const PrecisionRule* rule = rule_for(rules, name);
    const std::string_view wanted =
        rule != nullptr && rule->format ? name_of(*rule->format) : "exact";
    const bool is_left =
        rule == nullptr ||
        (rule->pattern == "*" &&
         (wanted == "exact" || (wanted == "int4" && format == "int8" && has_int4)));
    if (!is_left && wanted != format) {
      throw ProgramError(fmt::format(
          "the weight \"{}\" is at the precision {}, and cannot become {}", name, format, wanted));
    }
  }
}

// Four bits would harm these most: a table that is looked up, and an output layer, which is the
// last of several and at least doubles the width.
std::set<const Weight*> sensitive_weights(std::span<const Use> uses) {
  std::set<const Weight*> weights;
  for (const Use& use : uses) {
    const bool is_output =
        &use == &uses.back() && uses.size() > 1 && use.layout.n >= 2 * use.layout.k;
    if (use.is_lookup || is_output) {
      weights.insert(use.origin->weight.get());
    }
  }
  return weights;
}

}  // namespace

FunctionPtr quantize(const Function& function, std::string_view precision) {
  const std::vector<PrecisionRule> rules = precision_rules(precision);
  if (rules.size() == 1 && rules.front().pattern == "*" && !rules.front().format &&
      std::ranges::none_of(function.values(), [](const Value& it) { return is_assembled(&it); })) {
    return nullptr;
  }
  check_rules(function, rules);
  const FunctionPtr plain = drop_unused(*forget_assumptions(function));
  const std::vector<Use> uses = find_uses(*plain);
  const std::set<const Weight*> sensitive = sensitive_weights(uses);
  std::vector<Use> chosen;
  for (Use use : uses) {
    const PrecisionRule* rule = rule_for(rules, name_of_weight(*use.origin));
    if (const std::optional<Format> format = rule != nullptr ? rule->format : std::nullopt) {
      const bool is_spared = format == Format::int4 && rule->pattern == "*" &&
                             sensitive.contains(use.origin->weight.get());
      use.layout.format = is_spared ? Format::int8 : *format;
      use.layout.group = rule->group;
      use.is_lowered = shrinks(use);
      use.layout = with_whole_taps(use);
    }
    if (use.is_lowered ||
        (is_assembled(use.matrix) && !is_convolution(use) && !use.operation->is_grouped())) {
      chosen.push_back(use);
    }
  }
  return chosen.empty() ? nullptr : drop_unused(*Quantizer(*plain, chosen).run());
}

std::vector<std::string> quantizable_weights(const Function& function) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Use& use : find_uses(function)) {
    if (shrinks(use) && seen.insert(name_of_weight(*use.origin)).second) {
      names.push_back(name_of_weight(*use.origin));
    }
  }
  return names;
}

}  // namespace hostjit::passes
