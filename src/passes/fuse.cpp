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

struct Group {
  analysis::Domain domain;
  std::deque<const Operation*> members;
  std::deque<const Operation*> stored;

  const Operation& last() const { return *members.back(); }
};

class Fuser : public Rewriter {
 public:
  Fuser(const Function& source, const Target& target)
      : Rewriter(source), aliases_(source), group_of_(source.operations().size()) {
    for (auto operation = source.operations().rbegin(); operation != source.operations().rend();
         ++operation) {
      const bool by_library = target.gpu && operation->category() == Category::matrix;
      if (analysis::is_kernel_operation(*operation) && !by_library && !operation->is_grouped() &&
          !join(*operation)) {
        group_of_[operation->id] = &groups_.emplace_back(
            Group{analysis::Domain(*operation), {&*operation}, {&*operation}});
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
        group->members.size() >= max_group_size) {
      return false;
    }
    const bool stored = std::ranges::any_of(
        users, [&](const Operation* user) { return group_of_[user->id] != group; });
    const Values& outs = group->last().outs;
    bool blocked = !outs.empty() && (stored || outs.front() == operation.result());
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
    group_of_[operation.id] = group;
    return true;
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
    builder().begin(
        {.opcode = Opcode::fused, .outs = mapped(group.last().outs), .location = location});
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

  analysis::Aliases aliases_;
  std::deque<Group> groups_;
  std::vector<Group*> group_of_;
};

}  // namespace

FunctionPtr fuse(const Function& function, const Target& target) {
  return Fuser(function, target).run();
}

}  // namespace hostjit::passes
