// Turns updates of a copy into writes to the original, so that a cache is never copied.
#include <algorithm>
#include <map>

#include "analysis/updates.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;
using analysis::InPlaceUpdates;

// A round frees an update for the next: that of an outer loop, or of the tensor around a slice.
constexpr int max_rounds = 8;

class InPlaceWriter : public Rewriter {
 public:
  InPlaceWriter(const Function& source, const InPlaceUpdates& updates)
      : Rewriter(source), skipped_(source.operations().size()) {
    for (const auto* operations : {&updates.copies, &updates.store_backs}) {
      std::ranges::for_each(*operations, [&](const Operation* each) { skipped_[each->id] = true; });
    }
    for (const InPlaceUpdates::Carried& carried : updates.carried) {
      slots_[carried.loop->id].push_back({carried});
    }
  }

 private:
  // The tensor becomes one buffer, made before the loop, which in its place carries whether it ran.
  struct Slot {
    InPlaceUpdates::Carried carried;
    const Value* buffer = nullptr;
  };

  std::span<Slot> slots_of(const Operation* loop) {
    const auto found = loop != nullptr ? slots_.find(loop->id) : slots_.end();
    return found != slots_.end() ? std::span(found->second) : std::span<Slot>();
  }

  void rewrite(const Operation& operation) override {
    if (!skipped_[operation.id]) {
      operation.is_loop() ? rewrite_loop(operation) : static_cast<void>(copy(operation));
    } else if (operation.outs.empty()) {
      map(operation.result(), mapped(operation.operands.front()));
    }
  }

  void rewrite_loop(const Operation& loop) {
    OperationSpec spec = spec_of(loop);
    const auto initial = std::span(spec.operands).last(loop.results.size());
    for (Slot& slot : slots_of(&loop)) {
      const std::size_t position = slot.carried.position;
      slot.buffer = add({Opcode::copy, {initial[position]}}).result();
      initial[position] = builder().immediate(false);
      if (!spec.annotations.empty()) {
        spec.annotations[position].reset();
      }
    }
    const Values& ran = copy(loop, std::move(spec)).results;
    for (const Slot& slot : slots_of(&loop)) {
      const std::size_t position = slot.carried.position;
      map(loop.results[position],
          slot.carried.shows_initial
              ? choose(ran[position], {slot.buffer, mapped(loop.initial_values()[position])}, loop)
              : slot.buffer);
    }
  }

  const Value* choose(const Value* condition, const Values& choices, const Operation& origin) {
    builder().begin({.opcode = Opcode::if_, .operands = {condition}, .location = origin.location});
    for (const Value* choice : choices) {
      builder().begin_block();
      builder().end_block({choice}, origin.location);
    }
    return builder().end().result();
  }

  void enter(const Block& block) override {
    for (const Slot& slot : slots_of(block.parent)) {
      map(block.carried()[slot.carried.position], slot.buffer);
    }
  }

  Values leave(const Block& block) override {
    Values operands = mapped(block.terminator().operands);
    if (block.terminator().opcode == Opcode::yield) {
      for (const Slot& slot : slots_of(block.parent)) {
        operands[slot.carried.position] = builder().immediate(true);
      }
    }
    return operands;
  }

  std::vector<bool> skipped_;
  std::map<std::uint32_t, std::vector<Slot>> slots_;  // by loop
};

bool manages_buffers(const Operation& operation) {
  return operation.opcode == Opcode::dealloc || operation.opcode == Opcode::retain;
}

}  // namespace

FunctionPtr write_in_place(const Function& function) {
  FunctionPtr latest;
  bool progress = std::ranges::none_of(function.operations(), manages_buffers);
  for (int round = 0; progress && round < max_rounds; ++round) {
    progress = false;
    for (const auto find : {analysis::updates_of_dead_buffers, analysis::updates_of_carried,
                            analysis::updates_stored_back}) {
      const Function& current = latest != nullptr ? *latest : function;
      if (const InPlaceUpdates updates = find(current); !updates.copies.empty()) {
        latest = InPlaceWriter(current, updates).run();
        progress = true;
      }
    }
  }
  return latest != nullptr ? std::move(latest) : clone(function);
}

}  // namespace hostjit::passes
