#include "analysis/references.hpp"

#include <algorithm>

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

}  // namespace

References::References(const ir::Function& function, Deallocs deallocs)
    : deallocs_(deallocs),
      facts_(function.value_count()),
      mentions_(function.value_count()),
      borrowers_(function.value_count()) {
  seed(function);
  for (bool changed = true; changed;) {
    changed = false;
    for (const ir::Operation& operation : function.operations()) {
      for (std::size_t operand = 0; operand < operation.operands.size(); ++operand) {
        changed = propagate(operation, operand) || changed;
      }
    }
  }
}

void References::seed(const ir::Function& function) {
  for (const ir::Value& value : function.values()) {
    const ir::Operation* producer = value.producer;
    const bool view = producer != nullptr && producer->category() == ir::Category::view;
    references_.push_back(view ? &of(*producer->operands.front()) : &value);
    Facts& facts = facts_[value.id];
    const bool constant = value.is(Opcode::constant);
    if (constant || (value.is_parameter() &&
                     !function.parameters()[static_cast<std::size_t>(value.index)].inout)) {
      facts.read_only = &value;
    }
    if (value.is(Opcode::alloca)) {
      facts.stack = &value;
    }
    facts.heap = value.is_tensor() &&
                 (value.is(Opcode::alloc) || value.is(Opcode::retain) || value.is(Opcode::fused) ||
                  (producer != nullptr && producer->info().computes()));
    if (constant || value.is_parameter() || value.is(Opcode::alloca)) {
      facts.shared_with = &value;
    }
  }
  for (const ir::Operation& operation : function.operations()) {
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
    return reference;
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
  if (operation.opcode == Opcode::yield && operation.parent->parent->opcode != Opcode::fused) {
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
  const std::vector<std::uint32_t>& mentions = mentions_[reference.id];
  std::uint32_t from = operation.id + 1;
  for (const ir::Block* block = operation.parent;; block = block->parent->parent) {
    const auto next = std::ranges::lower_bound(mentions, from);
    if (next != mentions.end() && *next <= block->terminator().id) {
      return false;
    }
    if (block == reference.block || block->parent->is_loop()) {
      return block == reference.block;
    }
    from = block->parent->end_id;
  }
}

bool References::propagate(const ir::Operation& operation, std::size_t operand) {
  const bool retains = operation.opcode == Opcode::retain;
  const ir::Value* target = retains ? operation.result() : receiver(operation, operand);
  if (target == nullptr) {
    return false;
  }
  const ir::Value& reference = of(*operation.operands[operand]);
  const Facts& from = facts(reference);
  Facts& to = facts_[target->id];
  bool changed = learn(to.heap, from.heap);
  changed = learn(to.read_only, from.read_only) || changed;
  if (scope_depth(from.stack) > scope_depth(to.stack)) {
    to.stack = from.stack;
    changed = true;
  }
  if (retains || deallocs_ == Deallocs::complete) {
    return changed;
  }
  const std::size_t lenders = to.lenders.size();
  if (&from != &to) {
    to.lenders.insert(from.lenders.begin(), from.lenders.end());
  }
  changed = learn(to.shared_with, from.shared_with) || changed;
  if (is_last_mention(operation, operand)) {
    changed = learn(to.shared_with, borrowers_[reference.id]) || changed;
  } else {
    changed = learn(to.shared_with, &reference) || changed;
    changed = learn(borrowers_[reference.id], target) || changed;
    if (has_dealloc(reference)) {
      to.lenders.insert(reference.id);
    }
  }
  return changed || to.lenders.size() != lenders;
}

}  // namespace hostjit::analysis
