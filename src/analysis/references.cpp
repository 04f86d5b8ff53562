#include "analysis/references.hpp"

#include <algorithm>

#include "analysis/disjoint_sets.hpp"
#include "ir/declaration.hpp"
#include "ir/groups.hpp"

namespace hostjit::analysis {
namespace {

using ir::Opcode;

// Sets `known` if it is not yet, and says whether that changed it.
template <typename T>
bool learn(T& known, T value) {
  const bool news = !known && value;
  known = news ? value : known;
  return news;
}

int scope_depth(const ir::Value* alloca) {
  return alloca != nullptr ? alloca->block->stack_scope().depth : -1;
}

bool is_never_freed(const ir::Value& value) {
  return value.is(Opcode::constant) || value.is_parameter() || value.is(Opcode::alloca);
}

bool learn_sharer(const ir::Value*& known, const ir::Value* value) {
  if (known != nullptr && value != nullptr && !is_never_freed(*known) && is_never_freed(*value)) {
    known = nullptr;
  }
  return learn(known, value);
}

}  // namespace

References::References(const ir::Function& function, Deallocs deallocs)
    : function_(function),
      deallocs_(deallocs),
      facts_(function.value_count()),
      mentions_(function.value_count()),
      borrowers_(function.value_count()) {
  seed();
  const std::vector<Flow> flows = find_flows();
  find_extents(flows);
  std::vector<std::vector<std::size_t>> flows_from(function.value_count());
  std::set<std::size_t> pending;
  for (std::size_t index = 0; index < flows.size(); ++index) {
    flows_from[slot(*flows[index].from).id].push_back(index);
    pending.insert(pending.end(), index);
  }
  while (!pending.empty()) {
    const Flow& flow = flows[pending.extract(pending.begin()).value()];
    if (propagate(flow)) {
      pending.insert(flows_from[flow.to->id].begin(), flows_from[flow.to->id].end());
    }
  }
}

void References::seed() {
  for (const ir::Value& value : function_.values()) {
    const ir::Operation* producer = value.producer;
    const ir::Value* viewed = viewed_tensor(value);
    references_.push_back(viewed != nullptr ? &of(*viewed) : &value);
    Facts& facts = facts_[value.id];
    if (viewed != nullptr) {
      facts.windows = value.is(Opcode::unfold) ? &value : facts_[viewed->id].windows;
    }
    const bool constant = value.is(Opcode::constant);
    if (constant || (value.is_parameter() &&
                     !function_.parameters()[static_cast<std::size_t>(value.index)].inout)) {
      facts.read_only = &value;
    }
    if (value.is(Opcode::alloca)) {
      facts.stack = &value;
    }
    facts.heap =
        value.is_tensor() &&
        (value.is(Opcode::alloc) || value.is(Opcode::retain) || ir::comes_from_group(value) ||
         is_new_external_result(value) || (producer != nullptr && producer->info().computes()));
    if (is_never_freed(value)) {
      facts.shared_with = &value;
    }
  }
  for (const ir::Operation& operation : function_.operations()) {
    for (const ir::Values* values : {&operation.operands, &operation.outs}) {
      for (const ir::Value* value : *values) {
        mentions_[of(*value).id].push_back(operation.id);
      }
    }
    if (operation.opcode == Opcode::dealloc) {
      facts_[of(*operation.operands.front()).id].has_dealloc = true;
    }
  }
}

const ir::Value& References::slot(const ir::Value& reference) {
  const ir::Operation* loop =
      reference.producer == nullptr && reference.is_tensor() ? reference.block->parent : nullptr;
  if (loop == nullptr) {
    return reference;  // NOLINT(bugprone-return-const-ref-from-parameter): the function owns it
  }
  return *loop->results[static_cast<std::size_t>(reference.index) -
                        (loop->opcode == Opcode::for_ ? 1 : 0)];
}

const ir::Value* References::receiver(const ir::Operation& operation, std::size_t operand) {
  if (!operation.operands[operand]->is_tensor()) {
    return nullptr;
  }
  if (operation.is_loop()) {
    return operation.results[operand - (operation.operands.size() - operation.results.size())];
  }
  if (operation.opcode == Opcode::yield && !ir::is_group(operation.parent->parent->opcode)) {
    return operation.parent->parent->results[operand];
  }
  return nullptr;
}

bool References::hands_over(const ir::Operation& operation, std::size_t operand) const {
  const ir::Value* to = receiver(operation, operand);
  if (to == nullptr || !facts(*to).heap) {
    return false;
  }
  return deallocs_ == Deallocs::complete ||
         (facts(*operation.operands[operand]).heap && is_last_mention(operation, operand));
}

bool References::is_last_mention(const ir::Operation& operation, std::size_t operand) const {
  const ir::Value& reference = of(*operation.operands[operand]);
  const auto earlier = std::span(operation.operands).first(operand);
  if (reference.is_condition_argument() || std::ranges::any_of(earlier, [&](const ir::Value* each) {
        return &of(*each) == &reference;
      })) {
    return false;
  }
  for (const ir::Block* block = operation.parent; block != reference.block;
       block = block->parent->parent) {
    if (block->parent->is_loop()) {
      return false;
    }
  }
  return next_mention(reference, operation) == nullptr;
}

const ir::Operation* References::next_mention(const ir::Value& reference,
                                              const ir::Operation& after) const {
  const std::vector<std::uint32_t>& mentions = mentions_[reference.id];
  std::uint32_t from = after.id + 1;
  for (const ir::Block* block = after.parent;; block = block->parent->parent) {
    const auto next = std::ranges::lower_bound(mentions, from);
    if (next != mentions.end() && *next <= block->terminator().id) {
      return &function_.operations()[*next];
    }
    if (block->parent == nullptr) {
      return nullptr;
    }
    from = block->parent->end_id;
  }
}

std::vector<References::Flow> References::find_flows() {
  std::vector<Flow> flows;
  for (const ir::Operation& operation : function_.operations()) {
    for (std::size_t operand = 0; operand < operation.operands.size(); ++operand) {
      const ir::Value& reference = of(*operation.operands[operand]);
      const ir::Value* windows = facts_[operation.operands[operand]->id].windows;
      if (operation.opcode == Opcode::retain) {
        flows.push_back({&reference, operation.result(), true, false, windows});
      } else if (const ir::Value* target = receiver(operation, operand)) {
        flows.push_back({&reference, target, false, is_last_mention(operation, operand), windows});
        if (!flows.back().last_mention) {
          learn(borrowers_[reference.id], target);
        }
      }
    }
  }
  return flows;
}

void References::find_extents(const std::vector<Flow>& flows) {
  DisjointSets sharers(function_.value_count());
  for (const Flow& flow : flows) {
    if (!flow.retained) {
      sharers.unite(slot(*flow.from).id, flow.to->id);
    }
  }
  std::vector<Extent> by_leader(function_.value_count());
  for (const ir::Value& value : function_.values()) {
    Extent& extent = by_leader[sharers.leader(slot(value).id)];
    if (value.producer != nullptr) {
      extent.first = std::min(extent.first, value.producer->id);
    }
    if (!mentions_[value.id].empty()) {
      extent.last = std::max(extent.last, mentions_[value.id].back());
    }
  }
  for (const ir::Value& value : function_.values()) {
    extents_.push_back(by_leader[sharers.leader(slot(value).id)]);
  }
}

bool References::is_last_of_sharers(const ir::Operation& dealloc) const {
  const Extent& extent = extents_[of(*dealloc.operands.front()).id];
  for (const ir::Operation* holder = dealloc.parent->parent; holder != nullptr;
       holder = holder->parent->parent) {
    if (holder->is_loop() && extent.first <= holder->id) {
      return false;
    }
  }
  return extent.last == dealloc.id;
}

bool References::propagate(const Flow& flow) {
  const ir::Value& reference = *flow.from;
  const Facts& from = facts(reference);
  Facts& to = facts_[flow.to->id];
  bool changed = learn(to.heap, from.heap);
  changed = learn(to.read_only, from.read_only) || changed;
  changed = learn(to.windows, flow.windows != nullptr ? flow.windows : from.windows) || changed;
  if (scope_depth(from.stack) > scope_depth(to.stack)) {
    to.stack = from.stack;
    changed = true;
  }
  if (flow.retained || deallocs_ == Deallocs::complete) {
    return changed;
  }
  const std::size_t lenders = to.lenders.size();
  if (&from != &to) {
    to.lenders.insert(from.lenders.begin(), from.lenders.end());
  }
  changed = learn_sharer(to.shared_with, from.shared_with) || changed;
  changed =
      learn(to.shared_with, flow.last_mention ? borrowers_[reference.id] : &reference) || changed;
  if (!flow.last_mention && has_dealloc(reference)) {
    to.lenders.insert(reference.id);
  }
  return changed || to.lenders.size() != lenders;
}

}  // namespace hostjit::analysis
