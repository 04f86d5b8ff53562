#include "analysis/lifetimes.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "ir/groups.hpp"
#include "runtime/abi.hpp"

namespace hostjit::analysis {
namespace {

using ir::Opcode;

// Past this many roots, "may alias" says too little, and counting references does better.
constexpr std::size_t max_roots = 48;
// Bounds the work of following a buffer from one iteration to the next.
constexpr std::ptrdiff_t max_copies = 16;

// The loop that carries it, if it is an argument of a loop's first block.
const ir::Operation* carrier(const ir::Value& root) {
  const ir::Operation* loop = root.producer == nullptr ? root.block->parent : nullptr;
  return loop != nullptr && loop->blocks.front() == root.block ? loop : nullptr;
}

const ir::Operation* innermost_loop(const ir::Operation& operation) {
  const ir::Operation* holder = operation.parent->parent;
  return holder == nullptr || holder->is_loop() ? holder : innermost_loop(*holder);
}

// All the roots that `start` flows to. What `loop` carries is not followed, but put in
// `next_iteration`.
ir::Values reach(ir::Values start, const Aliases& aliases, const ir::Operation* loop,
                 ir::Values& next_iteration) {
  for (std::size_t done = 0; done < start.size() && start.size() <= max_roots; ++done) {
    for (const ir::Value* successor : aliases.successors(*start[done])) {
      ir::Values& found = loop != nullptr && carrier(*successor) == loop ? next_iteration : start;
      if (std::ranges::find(found, successor) == found.end()) {
        found.push_back(successor);
      }
    }
  }
  return start;
}

// A use inside a loop that the buffer comes into from outside may recur until that loop ends.
std::int64_t time_after(const ir::Operation& user, const ir::Operation& alloc) {
  std::int64_t end = user.parent->parent != nullptr && ir::is_group(user.parent->parent->opcode)
                         ? user.parent->parent->end_id
                         : user.end_id;
  for (const ir::Operation* loop = innermost_loop(user); loop != nullptr && !loop->contains(alloc);
       loop = innermost_loop(*loop)) {
    end = loop->end_id;
  }
  return end;
}

bool accesses_elements(const ir::Operation& user) {
  return user.category() != ir::Category::view && user.opcode != Opcode::dealloc &&
         user.opcode != Opcode::retain && user.opcode != Opcode::size;
}

}  // namespace

std::optional<BufferLife> life_of(const ir::Operation& alloc, const Aliases& aliases) {
  const ir::Operation* loop = innermost_loop(alloc);
  // It outlasts more iterations than there are carried values only by going round in a circle.
  const auto most_copies =
      loop != nullptr ? std::min(std::ssize(loop->results) + 1, max_copies) : 1;
  BufferLife life{.held = {alloc.id, alloc.end_id},
                  .needed = {std::numeric_limits<std::int64_t>::max(), 0},
                  .copies = 0};
  std::set<std::uint32_t> passed;
  for (ir::Values start{alloc.result()}; !start.empty();) {
    ir::Values next_iteration;
    const ir::Values roots = reach(std::move(start), aliases, loop, next_iteration);
    if (roots.size() > max_roots || ++life.copies > most_copies) {
      return std::nullopt;
    }
    for (const ir::Value* root : roots) {
      const ir::Operation* carried_by = carrier(*root);
      if (carried_by != nullptr && carried_by != loop && carried_by->contains(alloc)) {
        return std::nullopt;
      }
      const ir::Operation* region = root->producer;
      if (region != nullptr && (region->is_loop() || region->opcode == Opcode::if_) &&
          !region->contains(alloc)) {
        passed.insert(region->id);
      }
      life.carried = life.carried || carried_by != nullptr;
      for (const ir::Operation* user : aliases.users(*root)) {
        life.returned = life.returned || user->opcode == Opcode::return_;
        life.held.end = std::max(life.held.end, time_after(*user, alloc));
        if (accesses_elements(*user)) {
          life.needed = {std::min<std::int64_t>(life.needed.begin, user->id),
                         std::max(life.needed.end, time_after(*user, alloc))};
        }
      }
    }
    start = std::move(next_iteration);
  }
  life.regions_passed = static_cast<int>(passed.size());
  if (life.needed.end == 0) {
    life.needed = {alloc.id, alloc.end_id};
  }
  if (loop != nullptr && life.copies > 1) {
    for (Lifetime* lifetime : {&life.held, &life.needed}) {
      *lifetime = {loop->id, std::max<std::int64_t>(lifetime->end, loop->end_id)};
    }
  }
  return life;
}

ir::Size arena_bytes(const ir::Type& type) {
  constexpr std::int64_t unit = runtime::buffer_alignment;
  return floor_div(max(type.bytes(), 0) + (unit - 1), unit) * unit;
}

}  // namespace hostjit::analysis
