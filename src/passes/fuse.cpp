// Gathers operations into `fused` groups. Going backwards, each joins the group that first uses its
// result, if it fits there; a group runs at the place of its last operation.
#include <algorithm>
#include <deque>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// Bounds the size of a kernel, and with it the time to compile one.
constexpr std::size_t max_group_size = 48;
constexpr std::uint32_t max_stores = 8;
constexpr std::int64_t least_many_rows = 32;

struct Group {
  analysis::Domain domain;
  std::deque<const Operation*> members;
  std::deque<const Operation*> stored;
  Values outs;             // if the last has a destination, one for each that is stored
  bool is_closed = false;  // a later store has moved ahead of it

  const Operation& last() const { return *members.back(); }
};

// On the CPU, what follows a reduction along memory takes one lane for each row. After many rows,
// expensive work is several times as quick in a kernel of its own, with the rows in the lanes.
bool starves_lanes(const Operation& operation, const Group& group) {
  if (operation.category() != Category::reduction ||
      std::ranges::count(operation.dims, operation.operands.front()->type.rank() - 1) == 0) {
    return false;
  }
  const Size rows = operation.made_type().element_count();
  return rows.constant().value_or(least_many_rows) >= least_many_rows &&
         product(group.domain.extents()) == rows &&
         std::ranges::any_of(
             group.members, [](const Operation* each) { return each->info().traits.is_expensive; });
}

class Fuser : public Rewriter {
 public:
  Fuser(const Function& source, const Target& target)
      : Rewriter(source),
        is_gpu_(target.gpu),
        aliases_(source),
        group_of_(source.operations().size()) {
    for (auto operation = source.operations().rbegin(); operation != source.operations().rend();
         ++operation) {
      const bool by_library = target.gpu && operation->category() == Category::matrix;
      if (analysis::is_kernel_operation(*operation) && !by_library && !operation->is_grouped() &&
          !join(*operation)) {
        group_of_[operation->id] = &groups_.emplace_back(
            Group{analysis::Domain(*operation), {&*operation}, {&*operation}, operation->outs});
      }
    }
  }

 private:
  std::uint32_t run_time(const Operation* operation) const {
    const Group* group = group_of_[operation->id];
    return group != nullptr ? group->last().id : operation->id;
  }

  bool join(const Operation& operation) {
    const auto users = operation.outs.empty() ? aliases_.users(*operation.result())
                                              : std::span<const Operation* const>();
    if (users.empty()) {
      return false;
    }
    // A view of the result is a user too, and comes before whatever uses the view.
    Group* group = group_of_[std::ranges::min(users, {}, [&](const Operation* user) {
                               return run_time(user);
                             })->id];
    if (group == nullptr || group->last().parent != operation.parent ||
        group->members.size() >= max_group_size || group->is_closed ||
        (!is_gpu_ && starves_lanes(operation, *group))) {
      return false;
    }
    const bool stored = std::ranges::any_of(
        users, [&](const Operation* user) { return group_of_[user->id] != group; });
    const Values& outs = group->outs;
    const Operation* store = stored && !outs.empty() ? later_store(users, *group) : nullptr;
    bool blocked = (stored && !outs.empty() && store == nullptr) ||
                   std::ranges::count(outs, operation.result()) > 0;
    analysis::for_each_read(operation, [&](const Value& read) {
      blocked = blocked || aliases_.is_changed_between(read, operation, group->last());
    });
    if (blocked || !group->domain.absorb(operation, stored)) {
      return false;
    }
    group->members.push_front(&operation);
    if (stored) {
      group->stored.push_front(&operation);
    }
    if (store != nullptr) {
      group->outs.insert(group->outs.begin(), store->outs.front());
      for (std::uint32_t id = group->last().id; id < store->id; ++id) {
        group_of_[id]->is_closed = group_of_[id] != group;
      }
      group_of_[store->id] = group;
    }
    group_of_[operation.id] = group;
    return true;
  }

  // The one user outside a group that has a destination, if it is a `copy` that the group can make
  // too: only other such copies lie between. So an optimizer updates a parameter and its moments in
  // one kernel.
  const Operation* later_store(std::span<const Operation* const> users, const Group& group) const {
    const Operation* store = users.back();
    const Operation& last = group.last();
    const auto is_store = [&](const Operation& each) {
      return each.opcode == Opcode::copy && !each.outs.empty() && each.parent == last.parent &&
             group_of_[each.id] != nullptr;
    };
    if (!is_store(*store) || store->id < last.id || store->id - last.id > max_stores ||
        group_of_[store->id]->members.size() > 1 || !store->requirements.empty() ||
        store->operands[0] != &aliases_.root(*store->operands[0]) ||
        store->made_type().shape != last.made_type().shape ||
        store->outs[0] == store->operands[0] ||
        std::ranges::any_of(users.first(users.size() - 1),
                            [&](const Operation* user) { return group_of_[user->id] != &group; })) {
      return nullptr;
    }
    for (std::uint32_t id = last.id; id < store->id; ++id) {
      const Operation& other = source().operations()[id];
      if (!is_store(other) || (group_of_[id] != &group && group_of_[id]->members.size() > 1) ||
          aliases_.may_overlap(*other.outs[0], *store->outs[0]) ||
          aliases_.may_overlap(*other.operands[0], *store->outs[0])) {
        return nullptr;
      }
    }
    return store;
  }

  void rewrite(const Operation& operation) override {
    const Group* group = group_of_[operation.id];
    if (group == nullptr || group->members.size() == 1) {
      copy(operation);
    } else if (&group->last() == &operation) {
      add_group(*group);
    }
  }

  void add_group(const Group& group) {
    const Location location = group.last().location;
    builder().begin({.opcode = Opcode::fused, .outs = mapped(group.outs), .location = location});
    builder().begin_block();
    Values yielded;
    std::vector<std::string> names;
    for (const Operation* member : group.members) {
      const Value* result = copy(*member, value_spec_of(*member)).result();
      if (std::ranges::count(group.stored, member) > 0) {
        yielded.push_back(result);
        names.push_back(result->name);
      }
    }
    builder().end_block(std::move(yielded), location);
    const Values& results = builder().end(names).results;
    for (std::size_t position = 0; position < results.size(); ++position) {
      map(group.stored[position]->result(), results[position]);
    }
  }

  bool is_gpu_;
  analysis::Aliases aliases_;
  std::deque<Group> groups_;
  std::vector<Group*> group_of_;
};

}  // namespace

FunctionPtr fuse(const Function& function, const Target& target) {
  return Fuser(function, target).run();
}

}  // namespace hostjit::passes
