#include "analysis/ownership.hpp"

#include <fmt/format.h>

#include <map>

#include "analysis/aliases.hpp"
#include "analysis/references.hpp"
#include "hostjit/error.hpp"
#include "ir/declaration.hpp"
#include "ir/groups.hpp"

namespace hostjit::analysis {
namespace {

using ir::Opcode;

// Walks the function once, following what has become of each reference.
class Verifier {
 public:
  Verifier(const ir::Function& function, Deallocs deallocs)
      : function_(function),
        deallocs_(deallocs),
        references_(function, deallocs),
        ends_(function.value_count()) {}

  void walk(const ir::Block& block) {
    for (const ir::Operation* operation : block.operations) {
      step(*operation);
    }
    for (const ir::Value* argument : block.arguments) {
      check_ended(*argument);
    }
    for (const ir::Operation* operation : block.operations) {
      for (const ir::Value* result : operation->results) {
        check_ended(*result);
      }
    }
  }

 private:
  struct End {
    const ir::Operation* at = nullptr;  // null while it lives
    bool on_every_path = true;
  };

  [[noreturn]] void fail(const ir::Operation& at, std::string_view message,
                         const ir::Operation* other = nullptr, std::string_view note = {}) const {
    std::string text = function_.source()->render(at.location, message);
    if (other != nullptr && other->location.line != 0) {
      text += "\n" + function_.source()->render(other->location, note, "note");
    }
    throw ProgramError(text);
  }

  static std::string_view kind_of(const ir::Value& value) {
    if (value.is_parameter()) {
      return "the argument ";
    }
    return value.is(Opcode::constant) ? "the constant "
           : value.is(Opcode::alloca) ? "the alloca "
                                      : "";
  }

  // "the argument %x", or "%v, which may be the argument %x"
  static std::string standing_for(const ir::Value& value, const ir::Value& origin) {
    const std::string text = fmt::format("{}%{}", kind_of(origin), origin.name);
    return &value == &origin ? text : fmt::format("%{}, which may refer to {}", value.name, text);
  }

  bool must_end(const ir::Value& value) const {
    return value.is_tensor() && &references_.of(value) == &value && references_.facts(value).heap &&
           !value.is_condition_argument() &&
           (deallocs_ == Deallocs::complete || references_.has_dealloc(value));
  }

  void step(const ir::Operation& operation) {
    if (operation.opcode == Opcode::dealloc) {
      check_free(operation);
      return;
    }
    check_uses(operation);
    for (const ir::Value* out : written_tensors(operation)) {
      check_write(operation, *out);
    }
    if (&operation == &operation.parent->terminator()) {
      check_escapes(operation);
    }
    for (std::size_t position = 0; position < operation.operands.size(); ++position) {
      const ir::Value& reference = references_.of(*operation.operands[position]);
      if (operation.opcode == Opcode::return_) {
        ends_[reference.id] = {&operation};
      } else if (references_.hands_over(operation, position)) {
        hand_over(operation, reference);
      }
    }
    if (operation.opcode == Opcode::if_) {
      walk_branches(operation);
      return;
    }
    for (const ir::Block* block : operation.blocks) {
      if (!ir::is_group(operation.opcode)) {
        walk(*block);
        continue;
      }
      for (const ir::Operation* member : block->operations) {
        check_uses(*member);
      }
    }
  }

  void check_uses(const ir::Operation& operation) const {
    for (const ir::Values* values : {&operation.operands, &operation.outs}) {
      for (const ir::Value* value : *values) {
        if (value->is_tensor()) {
          check_use(operation, *value);
        }
      }
    }
  }

  void check_use(const ir::Operation& operation, const ir::Value& value) const {
    const auto check = [&](const ir::Value& reference, bool borrowed) {
      const ir::Operation* end = ends_[reference.id].at;
      if (end != nullptr && (end->opcode == Opcode::dealloc || !borrowed)) {
        fail(operation, "use after free of " + standing_for(value, reference), end,
             ended_note(reference));
      }
    };
    check(references_.of(value), false);
    for (const std::uint32_t lender : references_.facts(value).lenders) {
      check(function_.values()[lender], true);
    }
  }

  std::string ended_note(const ir::Value& reference) const {
    const End& end = ends_[reference.id];
    return fmt::format("%{} is {} here{}", reference.name,
                       end.at->opcode == Opcode::dealloc ? "freed" : "handed on",
                       end.on_every_path ? "" : ", on some paths");
  }

  void check_write(const ir::Operation& operation, const ir::Value& value) const {
    if (const ir::Value* origin = references_.facts(value).read_only) {
      fail(operation, fmt::format("write to {}, which is read-only{}", standing_for(value, *origin),
                                  origin->is_parameter() ? " unless declared inout" : ""));
    }
    if (const ir::Value* windows = references_.windows(value)) {
      fail(operation, fmt::format("write to {}, which is read-only: windows of unfold may overlap",
                                  standing_for(value, *windows)));
    }
  }

  void check_escapes(const ir::Operation& terminator) const {
    for (const ir::Value* value : terminator.operands) {
      const ir::Value* alloca = value->is_tensor() ? references_.facts(*value).stack : nullptr;
      if (alloca != nullptr && &alloca->block->stack_scope() == terminator.parent) {
        fail(terminator,
             fmt::format("an alloca escapes its scope: {}", standing_for(*value, *alloca)),
             alloca->producer, "it is made here");
      }
    }
  }

  void check_free(const ir::Operation& dealloc) {
    const ir::Value& value = *dealloc.operands.front();
    const ir::Value& reference = references_.of(value);
    const References::Facts& facts = references_.facts(value);
    // A free of a lender is the other way to end the same buffer.
    const bool shared = facts.shared_with != nullptr &&
                        (!kind_of(*facts.shared_with).empty() || !facts.lenders.empty() ||
                         !references_.is_last_of_sharers(dealloc));
    if (shared || (!facts.heap && &reference == &value)) {
      const ir::Value& origin = facts.shared_with != nullptr ? *facts.shared_with : value;
      if (&reference == &value && &origin != &value && kind_of(origin).empty()) {
        check_left_alone(origin, dealloc);
      }
      fail(dealloc,
           "cannot free " + standing_for(value, origin) +
               (kind_of(origin).empty() ? ": the two may share one buffer, unless one is a retain"
                                        : ""));
    }
    if (&reference != &value) {
      fail(dealloc,
           fmt::format("cannot free %{}, which is a view; free %{}", value.name, reference.name));
    }
    end(dealloc, reference);
  }

  // The free ends `sharer` too, so the fault lies where that is next named.
  void check_left_alone(const ir::Value& sharer, const ir::Operation& dealloc) const {
    if (const ir::Operation* next = references_.next_mention(sharer, dealloc)) {
      const ir::Value& freed = *dealloc.operands.front();
      fail(*next,
           (next->opcode == Opcode::dealloc ? "double free of " : "use after free of ") +
               standing_for(sharer, freed),
           &dealloc, fmt::format("%{} is freed here", freed.name));
    }
  }

  void hand_over(const ir::Operation& operation, const ir::Value& reference) {
    if (!references_.facts(reference).heap) {
      fail(operation,
           fmt::format("%{} is handed on to be freed, but is not owned", reference.name));
    }
    end(operation, reference);
  }

  void end(const ir::Operation& operation, const ir::Value& reference) {
    if (const ir::Operation* earlier = ends_[reference.id].at) {
      fail(operation, fmt::format("double free of %{}", reference.name), earlier,
           ended_note(reference));
    }
    if (reference.is_condition_argument()) {
      fail(operation, fmt::format("cannot free %{} in the condition of the loop that carries it",
                                  reference.name));
    }
    for (const ir::Block* block = operation.parent; block != reference.block;
         block = block->parent->parent) {
      if (block->parent->is_loop()) {
        fail(operation,
             fmt::format("double free of %{}: it is made outside the loop, and every iteration "
                         "would free it",
                         reference.name),
             reference.producer, "it is made here");
      }
    }
    ends_[reference.id] = {&operation};
    ended_.push_back(reference.id);
  }

  // Each branch starts from the same state. What only one of them ends is ended on some paths.
  void walk_branches(const ir::Operation& branch) {
    std::map<std::uint32_t, std::pair<End, int>> outcomes;
    for (const ir::Block* block : branch.blocks) {
      const std::size_t before = ended_.size();
      walk(*block);
      for (; ended_.size() > before; ended_.pop_back()) {
        const std::uint32_t id = ended_.back();
        auto& [end, paths] = outcomes[id];
        paths += ends_[id].on_every_path ? 1 : 0;
        // A free matters more than a hand-over: it ends the borrowers too.
        end = end.at == nullptr || end.at->opcode != Opcode::dealloc ? ends_[id] : end;
        ends_[id] = {};
      }
    }
    for (const auto& [id, outcome] : outcomes) {
      if (function_.values()[id].block->depth <= branch.parent->depth) {
        ends_[id] = {outcome.first.at, outcome.second == 2};
        ended_.push_back(id);
      }
    }
  }

  void check_ended(const ir::Value& value) const {
    const End& end = ends_[value.id];
    if (!must_end(value) || (end.at != nullptr && end.on_every_path)) {
      return;
    }
    const ir::Operation& definition =
        value.producer != nullptr ? *value.producer : *value.block->parent;
    fail(definition,
         fmt::format("leak: %{} is {}", value.name,
                     end.at != nullptr ? "not freed on every path" : "never freed"),
         end.at, end.at != nullptr ? ended_note(value) : "");
  }

  const ir::Function& function_;
  Deallocs deallocs_;
  References references_;
  std::vector<End> ends_;
  std::vector<std::uint32_t> ended_;
};

}  // namespace

void verify_ownership(const ir::Function& function, Deallocs deallocs) {
  Verifier(function, deallocs).walk(function.body());
}

}  // namespace hostjit::analysis
