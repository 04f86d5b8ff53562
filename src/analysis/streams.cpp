#include "analysis/streams.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "ir/declaration.hpp"
#include "ir/ranks.hpp"

namespace hostjit::analysis {
namespace {

using namespace ir;

// Along `dim` of `base`, a different range for each iteration. Equal parts are the same range.
struct Part {
  const Value* base;
  int dim;
  Opcode kind;
  Size first;
  Size second;

  friend bool operator==(const Part&, const Part&) = default;
};

struct Access {
  const Operation* operation;
  const Value* tensor;
  const Value* root;  // one outside the loop that the tensor may be a part of
  bool writes;
  std::optional<Part> part;
};

struct Conflict {
  const Access* write;
  const Access* other;  // the same, if it conflicts with itself in another iteration
};

// `slope` times the loop's index, plus `intercept`.
struct Line {
  Size slope;
  Size intercept;
};

class Iterations {
 public:
  Iterations(const Function& function, const Aliases& aliases, const Operation& loop)
      : function_(function),
        aliases_(aliases),
        loop_(loop),
        index_(*loop.blocks.front()->arguments.front()) {
    for (std::uint32_t id = loop.id + 1; id < loop.end_id; ++id) {
      note_accesses(function.operations()[id]);
    }
  }

  std::optional<Conflict> find_conflict(bool arguments_are_apart) const {
    for (const Access& write : accesses_) {
      if (!write.writes) {
        continue;
      }
      if (!write.part || may_overlap_itself(*write.part->base, arguments_are_apart)) {
        return Conflict{&write, &write};
      }
      for (const Access& other : accesses_) {
        if (other.part != write.part && may_share(*write.root, *other.root, arguments_are_apart)) {
          return Conflict{&write, &other};
        }
      }
    }
    return std::nullopt;
  }

 private:
  bool is_inside(const Value& value) const {
    const Operation* holder = value.block != nullptr ? value.block->parent : nullptr;
    return holder != nullptr && (holder == &loop_ || loop_.contains(*holder));
  }

  // The tensors that it may be a part of, back through branches, loops and retains.
  Values sources_of(const Value& tensor, bool only_inside) const {
    Values sources;
    std::unordered_set<const Value*> seen;
    for (Values pending{&tensor}; !pending.empty();) {
      const Value* next = pending.back();
      pending.pop_back();
      const Value& root = aliases_.root(*next);
      const std::span<const Value* const> inflows = aliases_.inflows(root);
      if (inflows.empty() || (only_inside && !is_inside(root))) {
        sources.push_back(next);
      } else if (seen.insert(&root).second) {
        pending.insert(pending.end(), inflows.begin(), inflows.end());
      }
    }
    return sources;
  }

  const Values& origins_of(const Value& root) const {
    const auto [entry, added] = origins_.try_emplace(&root);
    if (added) {
      entry->second = sources_of(root, false);
    }
    return entry->second;
  }

  bool may_share(const Value& first, const Value& second, bool arguments_are_apart) const {
    if (!aliases_.may_overlap(first, second)) {
      return false;
    }
    const auto meets_second = [&](const Value* one) {
      return std::ranges::any_of(origins_of(second), [&](const Value* other) {
        const Value& left = aliases_.root(*one);
        const Value& right = aliases_.root(*other);
        return &left == &right || (!arguments_are_apart && left.is_parameter() &&
                                   right.is_parameter() && aliases_.may_overlap(left, right));
      });
    };
    return std::ranges::any_of(origins_of(first), meets_second);
  }

  void note_accesses(const Operation& operation) {
    const Opcode opcode = operation.opcode;
    const bool reads = operation.info().computes() || operation.callee != nullptr ||
                       opcode == Opcode::item || opcode == Opcode::load ||
                       opcode == Opcode::scatter || opcode == Opcode::lane0 ||
                       (opcode == Opcode::reshape && !operation.proved_view);
    const auto note = [&](const Value* tensor, bool writes) {
      for (const Value* source : tensor->is_tensor() ? sources_of(*tensor, true) : Values()) {
        if (const Value& root = aliases_.root(*source); !is_inside(root)) {
          // An index counts in the tensor that the operation names.
          const bool has_part = source == tensor || !is_invariant(*source);
          accesses_.push_back({&operation, tensor, &root, writes,
                               has_part ? part_of(operation, *source) : std::nullopt});
        }
      }
    };
    for (const Value* operand : reads ? operation.operands : Values()) {
      note(operand, false);
    }
    for (const Value* written : written_tensors(operation)) {
      note(written, true);
    }
  }

  bool is_invariant(Size size) const {
    return std::ranges::none_of(size.symbols(), [&](SymbolId id) {
      const Symbol& symbol = function_.symbol(id);
      return symbol.definition ? !is_invariant(*symbol.definition) : is_inside(*symbol.value);
    });
  }

  bool is_invariant(const Value& tensor) const {
    const auto fixed = [&](Size size) { return is_invariant(size); };
    const Value* view = &tensor;
    for (; is_inside(*view); view = view->producer->operands.front()) {
      if (view->producer == nullptr || view->producer->category() != Category::view ||
          !fixed(view->producer->offset) || !std::ranges::all_of(view->type.shape, fixed) ||
          !std::ranges::all_of(view->type.strides, fixed)) {
        return false;
      }
      // The only shard, or one of an empty tensor, is still one iteration's own.
      bool is_chosen = false;
      for_each_written_size(*view->producer, [&](Size size) { is_chosen |= !fixed(size); });
      if (is_chosen) {
        return false;
      }
    }
    return true;
  }

  // A view of a region's result may repeat elements too, which only a strict caller asks about.
  bool may_overlap_itself(const Value& tensor, bool lenient) const {
    const Value* view = &tensor;
    for (; view != &aliases_.root(tensor); view = viewed_tensor(*view)) {
      if (view->is(Opcode::expand) || view->is(Opcode::unfold)) {
        return true;
      }
    }
    const bool joined = view->producer != nullptr
                            ? !view->producer->blocks.empty() || view->is(Opcode::retain)
                            : !view->is_parameter();
    return !lenient && joined && !view->type.is_dense();
  }

  std::optional<Line> line_of(Size size) const {
    Line line;
    for (const Term& term : terms_of(size)) {
      std::vector<Size> factors = term.factors;
      const auto count = std::erase_if(factors, [&](Size factor) {
        return factor.kind() == Size::Kind::symbol &&
               function_.symbol(factor.symbol()).value == &index_;
      });
      const Size rest = product(factors) * term.coefficient;
      if (count > 1 || !is_invariant(rest)) {
        return std::nullopt;
      }
      Size& total = count == 1 ? line.slope : line.intercept;
      total = total + rest;
    }
    return line;
  }

  std::optional<Line> line_of(const Value& scalar) const {
    if (&scalar == &index_) {
      return Line{1, 0};
    }
    const Size* size = scalar.immediate ? std::get_if<Size>(&*scalar.immediate) : nullptr;
    return size != nullptr ? line_of(*size) : std::nullopt;
  }

  // A negative position would wrap round, perhaps onto another iteration's.
  bool is_never_negative(const Line& line) const {
    const std::optional<Line> start = line_of(*loop_.operands[0]);
    const std::optional<Line> stop = line_of(*loop_.operands[1]);
    const std::optional<Line> step = line_of(*loop_.operands[2]);
    std::optional<Size> least;
    if (step && start && provably_at_most(1, step->intercept)) {
      least = start->intercept;
    } else if (step && stop && provably_at_most(step->intercept, -1)) {
      least = stop->intercept + 1;
    }
    return least && provably_at_most(0, line.slope) &&
           provably_at_most(0, line.slope * *least + line.intercept);
  }

  std::optional<Part> position(const Value& base, int dim, const std::optional<Line>& line) const {
    if (!line || !provably_at_most(1, line->slope) || !is_never_negative(*line)) {
      return std::nullopt;
    }
    return Part{&base, dim, Opcode::select, line->slope, line->intercept};
  }

  std::optional<Part> part_taken_by(const Operation& view) const {
    const Value& base = *view.operands.front();
    if (view.opcode == Opcode::select) {
      return position(base, view.dims.front(), line_of(view.get<Size>("index")));
    }
    if (view.opcode == Opcode::shard) {
      const Size index = view.get<Size>("index");
      const Size count = view.get<Size>("count");
      const std::optional<Line> line = line_of(index);
      const bool distinct = line && line->slope.constant().value_or(0) != 0 && is_invariant(count);
      return distinct ? std::optional(Part{&base, view.dims.front(), view.opcode, index, count})
                      : std::nullopt;
    }
    const Size* stop = view.opcode == Opcode::slice ? view.find<Size>("stop") : nullptr;
    if (stop == nullptr) {
      return std::nullopt;
    }
    const Size start = view.get<Size>("start");
    const std::optional<Line> line = line_of(start);
    const std::optional<Line> step = line_of(*loop_.operands[2]);
    const bool ends_before_next =
        line && step && is_never_negative(*line) && provably_at_most(start, *stop) &&
        provably_at_most(*stop - start,
                         line->slope * max(step->intercept, Size(0) - step->intercept));
    return ends_before_next
               ? std::optional(Part{&base, view.dims.front(), view.opcode, start, *stop})
               : std::nullopt;
  }

  std::optional<Part> part_of(const Operation& user, const Value& tensor) const {
    if (is_invariant(tensor)) {
      const std::size_t first = user.opcode == Opcode::load ? 1 : 2;
      for (std::size_t at = first; (user.opcode == Opcode::load || user.opcode == Opcode::store) &&
                                   at < user.operands.size();
           ++at) {
        if (const auto part =
                position(tensor, static_cast<int>(at - first), line_of(*user.operands[at]))) {
          return part;
        }
      }
      return std::nullopt;
    }
    for (const Value* view = &tensor; viewed_tensor(*view) != nullptr;
         view = viewed_tensor(*view)) {
      if (is_invariant(*viewed_tensor(*view))) {
        return part_taken_by(*view->producer);
      }
    }
    return std::nullopt;
  }

  const Function& function_;
  const Aliases& aliases_;
  const Operation& loop_;
  const Value& index_;
  mutable std::map<const Value*, Values> origins_;
  std::vector<Access> accesses_;
};

bool is_ordered(const Operation& operation) {
  return (operation.callee != nullptr && !operation.callee->pure) || is_collective(operation);
}

}  // namespace

bool is_stream_loop(const Operation& operation) {
  return operation.opcode == Opcode::for_ && operation.get<bool>("streams");
}

const Operation* stream_loop_around(const Operation& operation) {
  const Operation* found = nullptr;
  for (const Operation* holder = operation.parent->parent; holder != nullptr;
       holder = holder->parent->parent) {
    found = is_stream_loop(*holder) ? holder : found;
  }
  return found;
}

void verify_streams(const Function& function) {
  if (std::ranges::none_of(function.operations(), is_stream_loop)) {
    return;
  }
  const Aliases aliases(function);
  for (const Operation& loop : function.operations()) {
    if (!is_stream_loop(loop)) {
      continue;
    }
    const Iterations iterations(function, aliases, loop);
    if (const std::optional<Conflict> conflict = iterations.find_conflict(true)) {
      const auto& [write, other] = *conflict;
      function.fail(
          write->operation->location,
          fmt::format(
              "the iterations of a stream_for may overlap, but {}; each must keep to its own "
              "shard, select or slice, taken by %{}",
              write == other
                  ? fmt::format("several may write the same elements of %{}", write->tensor->name)
                  : fmt::format("one may write through %{} what another {} through %{} on line {}",
                                write->tensor->name, other->writes ? "writes" : "reads",
                                other->tensor->name, other->operation->location.line),
              loop.blocks.front()->arguments.front()->name));
    }
  }
}

bool can_overlap(const Function& function, const Aliases& aliases, const Operation& loop) {
  return is_stream_loop(loop) && stream_loop_around(loop) == nullptr &&
         !Iterations(function, aliases, loop).find_conflict(false);
}

std::span<const Operation* const> ordered_part(const Function& function, const Operation& loop) {
  const auto holds_one = [&](const Operation* operation) {
    const auto first = function.operations().begin();
    return std::any_of(first + operation->id, first + operation->end_id, is_ordered);
  };
  const std::vector<const Operation*>& body = loop.blocks.front()->operations;
  const auto first = std::ranges::find_if(body, holds_one);
  return {first, std::max(first, std::find_if(body.rbegin(), body.rend(), holds_one).base())};
}

}  // namespace hostjit::analysis
