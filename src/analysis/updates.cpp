#include "analysis/updates.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "analysis/aliases.hpp"
#include "ir/declaration.hpp"

namespace hostjit::analysis {
namespace {

using namespace ir;

bool is_buffer(const Value& value) {
  return value.is(Opcode::alloc) ||
         (value.producer != nullptr && value.producer->info().computes());
}

bool is_plain_copy(const Value& value) {
  return value.is(Opcode::copy) && value.producer->requirements.empty() &&
         !value.producer->is_grouped();
}

const Value& source_of(const Value& value) { return *value.producer->operands.front(); }

Values targets(const Operation& operation) {
  const bool first = operation.opcode == Opcode::store || operation.opcode == Opcode::scatter;
  Values written = first ? Values{operation.operands.front()} : inout_operands(operation);
  written.insert(written.end(), operation.outs.begin(), operation.outs.end());
  return written;
}

bool passes_on(const Operation& operation) {
  return operation.is_loop() || operation.category() == Category::terminator;
}

bool touches_elements(const Operation& operation) {
  return operation.category() == Category::view
             ? !operation.proved_view
             : operation.opcode != Opcode::size && operation.opcode != Opcode::viewable;
}

// The operation of `block` that is, or holds, this one.
const Operation& step_in(const Block& block, const Operation& operation) {
  const Operation* step = &operation;
  while (step->parent != &block) {
    step = step->parent->parent;
  }
  return *step;
}

// An operation reads its operands before it writes, but a region may do both in any order.
bool reads_in_time(const Operation& reader, const Operation& writer) {
  return reader.id < writer.id || (&reader == &writer && writer.blocks.empty());
}

// The views that lead from its root to `value`, in that order.
std::vector<const Operation*> views_to(const Value& value) {
  std::vector<const Operation*> views;
  for (const Value* each = &value; viewed_tensor(*each) != nullptr; each = viewed_tensor(*each)) {
    // A result that is declared to be an argument is that very tensor.
    if (each->producer->callee == nullptr) {
      views.push_back(each->producer);
    }
  }
  std::ranges::reverse(views);
  return views;
}

// Where it starts in its root, if its type says how it lies there.
std::optional<Size> offset_in_root(const Value& value) {
  Size offset = 0;
  for (const Operation* view : views_to(value)) {
    if (!view->proved_view || view->opcode == Opcode::unfold) {
      return std::nullopt;
    }
    offset = offset + view->offset;
  }
  return offset;
}

// The type that `value` would have if its root had the layout `root`; none unless it shows every
// element of the root once.
std::optional<Type> rearranged(const Value& value, Type root) {
  for (const Operation* view : views_to(value)) {
    const Type& before = view->operands.front()->type;
    const Type& after = view->result()->type;
    const bool reshapes = view->opcode == Opcode::reshape || view->opcode == Opcode::view;
    if (view->opcode == Opcode::permute) {
      const std::vector<Size> strides = root.strides;
      const auto dims = view->get<std::vector<Size>>("dims");
      for (std::size_t dim = 0; dim < dims.size(); ++dim) {
        const std::int64_t from = dims[dim].constant().value_or(0);
        root.strides[dim] = strides[static_cast<std::size_t>(from < 0 ? from + root.rank() : from)];
      }
      root.shape = after.shape;
    } else if (reshapes && view->proved_view && before.is_dense() && root.is_dense()) {
      root = after;
    } else if (before != after || view->offset != 0) {
      return std::nullopt;
    }
  }
  return root;
}

bool lie_alike(const Type& left, const Type& right) {
  bool alike = left.shape == right.shape;
  for (std::size_t dim = 0; alike && dim < left.shape.size(); ++dim) {
    alike = left.shape[dim] == 1 || left.strides[dim] == right.strides[dim];
  }
  return alike;
}

class Finder {
 public:
  explicit Finder(const Function& function) : function_(function), aliases_(function) {}

  // From the end, so that what holds of an update is known when its source is looked at.
  InPlaceUpdates of_dead_buffers() const {
    InPlaceUpdates found;
    std::set<std::uint32_t> taken;
    std::set<std::uint32_t> rigid;  // those that pass their layout on to one that shows it
    for (auto each = function_.values().rbegin(); each != function_.values().rend(); ++each) {
      const Value& update = *each;
      if (!is_plain_copy(update) || !has_dead_source(update)) {
        continue;
      }
      const Value& source = source_of(update);
      const bool is_rigid = rigid.contains(update.id) || shows_layout(update);
      if ((!is_rigid || lie_alike(source.type, update.type)) &&
          taken.insert(aliases_.root(source).id).second) {
        found.copies.push_back(update.producer);
        if (is_rigid) {
          rigid.insert(aliases_.root(source).id);
        }
      }
    }
    return found;
  }

  InPlaceUpdates stored_back() const {
    InPlaceUpdates found;
    for (const Operation& store : function_.operations()) {
      if (store.opcode != Opcode::copy || store.outs.empty()) {
        continue;
      }
      const Value& update = aliases_.root(*store.operands.front());
      const auto meets = [&](const Operation* other) {
        return interfere(update, *other->result());
      };
      if (is_plain_copy(update) && update.block == store.parent && can_skip(store, update) &&
          std::ranges::none_of(found.copies, meets)) {
        found.copies.push_back(update.producer);
        found.store_backs.push_back(&store);
      }
    }
    return found;
  }

  InPlaceUpdates of_carried() const {
    InPlaceUpdates found;
    for (const Operation& loop : function_.operations()) {
      for (std::size_t position = 0; loop.is_loop() && position < loop.results.size(); ++position) {
        const Value& update = aliases_.root(*loop.blocks.back()->terminator().operands[position]);
        if (is_plain_copy(update) && replaces_carried(update, loop, position)) {
          found.copies.push_back(update.producer);
          found.carried.push_back({&loop, position, shows_initial(loop, position)});
        }
      }
    }
    return found;
  }

 private:
  const Operation& operation(std::uint32_t id) const { return function_.operations()[id]; }

  bool writes(const Operation& writer, const Value& root) const {
    return std::ranges::any_of(
        targets(writer), [&](const Value* target) { return &aliases_.root(*target) == &root; });
  }

  // The step of its block from which on it may be written, also as what it is passed to. Null if
  // nothing writes it by its own name.
  const Operation* first_write(const Value& root) const {
    const auto users = aliases_.users(root);
    const auto first = std::ranges::find_if(
        users, [&](const Operation* user) { return writes(*user, root) || passes_on(*user); });
    const bool is_written =
        std::ranges::any_of(users, [&](const Operation* user) { return writes(*user, root); });
    return is_written ? &step_in(*root.block, **first) : nullptr;
  }

  // The id of the operation after the last step of its block that names it.
  std::uint32_t end_of_uses(const Value& root) const {
    const auto users = aliases_.users(root);
    return users.empty() ? 0 : step_in(*root.block, *users.back()).end_id;
  }

  // Whether `root` keeps its contents from `copy` on, and is read only up to `write`.
  bool is_done_with(const Value& root, const Operation& copy, const Operation& write) const {
    return std::ranges::all_of(aliases_.users(root), [&](const Operation* user) {
      return !touches_elements(*user) || (reads_in_time(*user, write) && !passes_on(*user) &&
                                          (user->id < copy.id || !writes(*user, root)));
    });
  }

  // Whether an operation with an id in [first, end) writes memory that `value` may share.
  bool is_written_within(const Value& value, std::uint32_t first, std::uint32_t end) const {
    for (std::uint32_t id = first; id < end; ++id) {
      if (std::ranges::any_of(targets(operation(id)), [&](const Value* target) {
            return aliases_.may_overlap(*target, value);
          })) {
        return true;
      }
    }
    return false;
  }

  // The root, and all that it may be carried as or yielded to.
  Values with_successors(const Value& root) const {
    Values roots{&root};
    std::set<std::uint32_t> seen{root.id};
    for (std::size_t next = 0; next < roots.size(); ++next) {
      for (const Value* successor : aliases_.successors(*roots[next])) {
        if (seen.insert(successor->id).second) {
          roots.push_back(successor);
        }
      }
    }
    return roots;
  }

  // Whether other strides could change what the program does or returns. What a loop returns has
  // no fixed strides anyway.
  bool shows_layout(const Value& root) const {
    return std::ranges::any_of(with_successors(root), [&](const Value* each) {
      const bool is_carried = each->producer == nullptr || each->producer->is_loop();
      return std::ranges::any_of(aliases_.users(*each), [&](const Operation* user) {
        // A method was chosen for an image whose channels are next to each other.
        return user->opcode == Opcode::view || user->opcode == Opcode::viewable ||
               (user->category() == Category::window &&
                user->find<std::string>("method") != nullptr) ||
               (user->opcode == Opcode::return_ && !is_carried) ||
               (user->opcode == Opcode::reshape && shows_whether_it_copies(*user));
      });
    });
  }

  bool shows_whether_it_copies(const Operation& reshape) const {
    const auto is_of_reshape = [&](const Value* value) {
      return std::ranges::count(views_to(*value), &reshape) > 0;
    };
    const Value& root = aliases_.root(*reshape.result());
    return std::ranges::any_of(aliases_.users(root), [&](const Operation* user) {
      if (std::ranges::any_of(targets(*user), is_of_reshape)) {
        return true;
      }
      if (std::ranges::none_of(user->operands, is_of_reshape)) {
        return false;
      }
      const Operation& step = step_in(*reshape.parent, *user);
      return passes_on(*user) || aliases_.is_changed_between(
                                     root, reshape, &step == user ? step : operation(step.end_id));
    });
  }

  // A copy of an update counts too, though nothing writes it: it hides where the update goes.
  bool has_dead_source(const Value& update) const {
    const Value& source = source_of(update);
    const Value& root = aliases_.root(source);
    if (!is_buffer(root) || root.block != update.block || !rearranged(source, root.type)) {
      return false;
    }
    const Operation* write = first_write(update);
    return (write != nullptr || (is_plain_copy(root) && first_write(root) != nullptr)) &&
           is_done_with(root, *update.producer, write != nullptr ? *write : *update.producer);
  }

  // Whether `updated`, a view of an update, would be `place` if the update were its source.
  bool comes_back(const Value& updated, const Value& place) const {
    const Value& source = source_of(aliases_.root(updated));
    const std::optional<Size> offset = offset_in_root(source);
    const std::optional<Type> type = rearranged(updated, source.type);
    return &aliases_.root(source) == &aliases_.root(place) && offset &&
           offset == offset_in_root(place) && type && lie_alike(*type, place.type);
  }

  bool can_skip(const Operation& store, const Value& update) const {
    const Value& place = *store.outs.front();
    const Operation* write = first_write(update);
    // Only the call's own check makes an argument sure not to overlap itself.
    const bool cannot_fail =
        store.requirements.empty() ||
        (aliases_.root(place).is_parameter() && std::ranges::count(place.type.strides, 0) == 0);
    if (write == nullptr || !cannot_fail || !comes_back(*store.operands.front(), place) ||
        std::ranges::any_of(aliases_.users(update), [&](const Operation* user) {
          return passes_on(*user) || (user->id > store.id && writes(*user, update));
        })) {
      return false;
    }
    for (std::uint32_t id = write->id; id < store.id; ++id) {
      const Operation& between = operation(id);
      if (touches_elements(between) && !reads_in_time(between, *write) &&
          std::ranges::any_of(between.operands, [&](const Value* operand) {
            return operand->is_tensor() && aliases_.may_overlap(*operand, place);
          })) {
        return false;
      }
    }
    return !is_written_within(place, update.producer->id, store.id) &&
           !is_written_within(place, store.id + 1, end_of_uses(update)) &&
           (lie_alike(source_of(update).type, update.type) || !shows_layout(update));
  }

  // Whether doing one of two updates in place may undo what was proved of the other.
  bool interfere(const Value& first, const Value& second) const {
    const bool meet =
        first.producer->id < end_of_uses(second) && second.producer->id < end_of_uses(first);
    return meet && (aliases_.may_overlap(source_of(first), source_of(second)) ||
                    &aliases_.root(source_of(first)) == &second ||
                    &aliases_.root(source_of(second)) == &first);
  }

  bool replaces_carried(const Value& update, const Operation& loop, std::size_t position) const {
    const Block& body = *loop.blocks.back();
    const Value& carried = *body.carried()[position];
    const Value& initial = *loop.initial_values()[position];
    const Value& next = *body.terminator().operands[position];
    const Operation* write = first_write(update);
    const auto is_passed_on = [](const Operation* user) { return passes_on(*user); };
    return write != nullptr && update.block == &body && carried.type.shape == initial.type.shape &&
           comes_back(next, carried) && aliases_.successors(update).size() == 1 &&
           is_done_with(carried, *update.producer, *write) &&
           std::ranges::none_of(aliases_.users(*loop.blocks.front()->carried()[position]),
                                is_passed_on) &&
           !is_written_within(initial, loop.id, loop.end_id) &&
           ((initial.type.is_dense() && next.type.is_dense()) || !shows_layout(update));
  }

  bool shows_initial(const Operation& loop, std::size_t position) const {
    const Value& initial = *loop.initial_values()[position];
    const Value& root = aliases_.root(initial);
    if (is_buffer(root) && root.block == loop.parent && aliases_.users(root).back() == &loop &&
        aliases_.successors(root).size() == 1 && rearranged(initial, root.type)) {
      return false;
    }
    const auto shares = [&](const Value* value) {
      return value->is_tensor() && aliases_.may_overlap(*value, initial);
    };
    const bool caller_can_tell =
        std::ranges::any_of(function_.body().arguments, shares) ||
        std::ranges::count_if(function_.body().terminator().operands, shares) > 1;
    // The span in which something that may be the initial value is in use.
    std::uint32_t first = loop.id;
    std::uint32_t end = loop.end_id;
    for (const Value* each : with_successors(*loop.results[position])) {
      first =
          std::min(first, (each->producer != nullptr ? each->producer : each->block->parent)->id);
      for (const Operation* user : aliases_.users(*each)) {
        if (writes(*user, *each) || (user->opcode == Opcode::return_ && caller_can_tell)) {
          return true;
        }
        const Operation& step = step_in(*each->block, *user);
        end = std::max(end, step.blocks.empty() ? step.id : step.end_id);
      }
    }
    return is_written_within(initial, first, end);
  }

  const Function& function_;
  Aliases aliases_;
};

}  // namespace

InPlaceUpdates updates_of_dead_buffers(const Function& function) {
  return Finder(function).of_dead_buffers();
}

InPlaceUpdates updates_stored_back(const Function& function) {
  return Finder(function).stored_back();
}

InPlaceUpdates updates_of_carried(const Function& function) {
  return Finder(function).of_carried();
}

}  // namespace hostjit::analysis
