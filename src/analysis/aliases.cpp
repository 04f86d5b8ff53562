#include "analysis/aliases.hpp"

#include <algorithm>

#include "analysis/disjoint_sets.hpp"
#include "ir/declaration.hpp"
#include "ir/groups.hpp"

namespace hostjit::analysis {
namespace {

using ir::Opcode;

bool makes_buffer(const ir::Value& value) {
  return value.is(Opcode::alloc) || ir::comes_from_group(value) || is_new_external_result(value) ||
         (value.producer != nullptr && value.producer->info().computes());
}

// Whether its memory is distinct from that of every value defined before it.
bool is_new_memory(const ir::Value& value) {
  return makes_buffer(value) || value.is(Opcode::alloca);
}

}  // namespace

Aliases::Aliases(const ir::Function& function) : facts_(function.value_count()) {
  for (const ir::Value& value : function.values()) {
    const ir::Value* viewed = viewed_tensor(value);
    facts_[value.id].root = viewed != nullptr ? &root(*viewed) : &value;
  }
  for (const ir::Operation& operation : function.operations()) {
    for (const ir::Values* values : {&operation.operands, &operation.outs}) {
      for (const ir::Value* value : *values) {
        auto& users = facts_[root(*value).id].users;
        if (value->is_tensor() && (users.empty() || users.back() != &operation)) {
          users.push_back(&operation);
        }
      }
    }
    add_flows(operation);
  }
  find_counted(function);
  find_families(function);
}

void Aliases::add_flows(const ir::Operation& operation) {
  const auto flow = [&](std::span<const ir::Value* const> from,
                        std::span<const ir::Value* const> to) {
    for (std::size_t position = 0; position < from.size(); ++position) {
      if (from[position]->is_tensor()) {
        facts_[root(*from[position]).id].successors.push_back(to[position]);
        facts_[to[position]->id].inflows.push_back(from[position]);
      }
    }
  };
  if (operation.opcode == Opcode::retain) {
    flow(operation.operands, operation.results);
  } else if (operation.is_loop()) {
    const auto carried = operation.blocks.front()->carried();
    flow(operation.initial_values(), carried);
    flow(operation.blocks.back()->terminator().operands, carried);
    flow(carried, operation.results);
    if (operation.opcode == Opcode::while_) {
      flow(carried, operation.blocks.back()->carried());
    }
  } else if (!ir::is_group(operation.opcode)) {
    for (const ir::Block* block : operation.blocks) {
      flow(block->terminator().operands, operation.results);
    }
  }
}

void Aliases::find_counted(const ir::Function& function) {
  ir::Values pending;
  for (const ir::Value& value : function.values()) {
    if (value.is_tensor() && (makes_buffer(value) || value.is(Opcode::retain))) {
      pending.push_back(&value);
    }
  }
  while (!pending.empty()) {
    Facts& facts = facts_[pending.back()->id];
    pending.pop_back();
    if (!facts.counted) {
      facts.counted = true;
      pending.insert(pending.end(), facts.successors.begin(), facts.successors.end());
    }
  }
}

void Aliases::find_families(const ir::Function& function) {
  DisjointSets sets(facts_.size());
  for (const ir::Value& value : function.values()) {
    for (const ir::Value* successor : facts_[value.id].successors) {
      sets.unite(value.id, successor->id);
    }
  }
  // The caller may pass memory that overlaps an `inout` argument as any other argument.
  const auto& parameters = function.parameters();
  const auto shared = std::ranges::find_if(
      parameters, [](const ir::Parameter& each) { return each.inout && !each.declared.dense; });
  for (const ir::Parameter& parameter : parameters) {
    if (shared != parameters.end() && parameter.value->is_tensor()) {
      sets.unite(shared->value->id, parameter.value->id);
    }
  }
  for (const ir::Value& value : function.values()) {
    facts_[value.id].family = sets.leader(value.id);
  }

  families_.resize(facts_.size());
  const auto family_of = [&](const ir::Value* value) -> Family& {
    return families_[facts_[root(*value).id].family];
  };
  for (const ir::Operation& operation : function.operations()) {
    const Opcode opcode = operation.opcode;
    if (opcode == Opcode::dealloc || opcode == Opcode::retain) {
      family_of(operation.operands.front()).changes.push_back(operation.id);
    } else if (opcode == Opcode::alloca) {
      // It ends with its scope, even if nothing writes it.
      family_of(operation.result()).changes.push_back(operation.id);
    }
    for (const ir::Value* written : written_tensors(operation)) {
      family_of(written).changes.push_back(operation.id);
    }
  }
  for (const ir::Value* result : function.body().terminator().operands) {
    family_of(result).returned = result->is_tensor();
  }
}

bool Aliases::is_used_only_by_host(const ir::Value& root) const {
  return std::ranges::all_of(users(root), [](const ir::Operation* user) {
    return user->category() == ir::Category::query || user->opcode == Opcode::store ||
           user->opcode == Opcode::dealloc ||
           (user->category() == ir::Category::view &&
            (user->opcode != Opcode::reshape || user->proved_view));
  });
}

bool Aliases::may_overlap(const ir::Value& first, const ir::Value& second) const {
  const ir::Value& left = root(first);
  const ir::Value& right = root(second);
  return &left == &right ||
         (&family(left) == &family(right) && !is_new_memory(left.id > right.id ? left : right));
}

bool Aliases::is_changed_between(const ir::Value& value, const ir::Operation& first,
                                 const ir::Operation& last) const {
  const std::vector<std::uint32_t>& changes = family(value).changes;
  const auto next = std::ranges::upper_bound(changes, first.id);
  return next != changes.end() && *next < last.id;
}

const ir::Value& without_views(const ir::Value& value) {
  const ir::Value* root = &value;
  while (const ir::Value* viewed = viewed_tensor(*root)) {
    root = viewed;
  }
  return *root;
}

ir::Values written_tensors(const ir::Operation& operation) {
  ir::Values written = inout_operands(operation);
  if (operation.opcode == Opcode::store || operation.opcode == Opcode::scatter) {
    written.push_back(operation.operands.front());
  }
  written.insert(written.end(), operation.outs.begin(), operation.outs.end());
  return written;
}

ir::Values observed_tensors(const ir::Operation& operation) {
  if (operation.opcode == Opcode::alloc || operation.opcode == Opcode::alloca) {
    return operation.results;
  }
  // Looking at a whole tensor for each element that is stored would take too long.
  return operation.opcode == Opcode::store ? ir::Values() : written_tensors(operation);
}

void for_each_read(const ir::Operation& operation,
                   const std::function<void(const ir::Value&)>& visit) {
  const ir::Block* body = ir::is_group(operation.opcode) ? operation.blocks.front() : nullptr;
  for (const ir::Operation* member : body != nullptr ? body->operations : std::vector{&operation}) {
    for (const ir::Value* operand : member->operands) {
      if (operand->is_tensor() && operand->block != body) {
        visit(*operand);
      }
    }
  }
}

}  // namespace hostjit::analysis
