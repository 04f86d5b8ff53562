// Decides where each `alloc` gets its memory: a place in the call's arena if its size and life are
// known at entry, the allocator if it is sure to be a result, and otherwise the pool.
#include <algorithm>
#include <stdexcept>
#include <unordered_set>

#include "analysis/arena.hpp"
#include "analysis/lifetimes.hpp"
#include "analysis/streams.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// A call pays for the whole arena, so a buffer that it may never reach must not be much larger than
// this, or than a tensor that the call has anyway.
constexpr std::int64_t largest_conditional_bytes = std::int64_t{64} << 20;
// A branch is skipped far more often than a loop, and past this the pool's cost does not show.
constexpr std::int64_t largest_branch_bytes = std::int64_t{1} << 20;
constexpr std::int64_t largest_static_bytes = std::int64_t{1} << 40;
// The arena keeps a place for as long as any path needs it. Along a chain of branches or loops that
// may each pass a buffer on or replace it, that would be a place for every link.
constexpr int max_regions_passed = 1;
// For all the distinct symbolic sizes together, since an offset may add them all up.
constexpr std::int64_t max_symbolic_length = 600;

std::int64_t largest_constant_bytes(const Block& block) {
  for (const Operation* holder = block.parent; holder != nullptr; holder = holder->parent->parent) {
    if (holder->opcode == Opcode::if_) {
      return largest_branch_bytes;
    }
  }
  return block.unconditional ? largest_static_bytes : largest_conditional_bytes;
}

class MemoryPlanner : public Rewriter {
 public:
  explicit MemoryPlanner(const Function& source)
      : Rewriter(source), aliases_(source), places_(source.operations().size()) {
    for (const Value& value : source.values()) {
      if (value.is_tensor() &&
          (value.is_parameter() || (value.is(Opcode::alloc) && value.block->unconditional))) {
        note_certain(value.type.element_count());
      }
    }
    std::vector<const Operation*> planned;
    std::vector<analysis::ArenaBuffer> buffers;
    for (const Operation& operation : source.operations()) {
      if (const auto buffer =
              operation.opcode == Opcode::alloc ? classify(operation) : std::nullopt) {
        planned.push_back(&operation);
        buffers.push_back(*buffer);
      }
    }
    const std::vector<Size> offsets = analysis::plan_arena(buffers);
    if (!analysis::is_sound_plan(buffers, offsets)) {
      throw std::logic_error("the memory plan gives two live buffers the same bytes");
    }
    for (std::size_t index = 0; index < planned.size(); ++index) {
      places_[planned[index]->id].offset = offsets[index];
    }
  }

 private:
  struct Place {
    std::optional<Size> offset;
    int copies = 1;
    bool pooled = false;
  };

  void note_certain(Size count) {
    if (!count.is_constant() && std::ranges::find(certain_, count) == certain_.end() &&
        certain_.size() < 64) {
      certain_.push_back(count);
    }
  }

  // Gives what the arena has to hold for it, if anything.
  std::optional<analysis::ArenaBuffer> classify(const Operation& alloc) {
    Place& place = places_[alloc.id];
    const Value& buffer = *alloc.result();
    const std::optional<analysis::BufferLife> life = analysis::life_of(alloc, aliases_);
    // A carried buffer that ends up as a result is copied out of the arena.
    const bool result = life && life->returned && !life->carried;
    // Iterations in flight take their buffers from pools of their own.
    if (!life || result || analysis::stream_loop_around(alloc) != nullptr ||
        life->regions_passed > max_regions_passed || !is_plannable(buffer)) {
      place.pooled = !result || !aliases_.successors(buffer).empty();
      return std::nullopt;
    }
    place.copies = life->copies;
    return analysis::ArenaBuffer{life->held, analysis::arena_bytes(buffer.type) * life->copies};
  }

  bool is_plannable(const Value& buffer) {
    const Size bytes = buffer.type.bytes();
    if (const auto constant = bytes.constant()) {
      return *constant <= largest_constant_bytes(*buffer.block);
    }
    if (!source().known_at_entry(bytes) || (!buffer.block->unconditional && !is_modest(bytes))) {
      return false;
    }
    if (accepted_.contains(bytes)) {
      return true;
    }
    const Size padded = analysis::arena_bytes(buffer.type);
    const bool positive = std::ranges::all_of(terms_of(padded), [](const Term& term) {
      return std::ranges::all_of(term.factors,
                                 [](Size factor) { return provably_at_most(0, factor); });
    });
    if (!positive || symbolic_length_ + padded.length() > max_symbolic_length) {
      return false;
    }
    symbolic_length_ += padded.length();
    accepted_.insert(bytes);
    return true;
  }

  // Whether each term grows with the same factors as a tensor that every call has, at a like rate.
  bool is_modest(Size bytes) const {
    constexpr std::int64_t slack = 64;
    return std::ranges::all_of(terms_of(bytes), [&](const Term& term) {
      if (term.factors.empty()) {
        return term.coefficient <= largest_conditional_bytes;
      }
      return std::ranges::any_of(certain_, [&](Size count) {
        const Term other = terms_of(count).back();
        return other.factors == term.factors && term.coefficient / slack <= other.coefficient;
      });
    });
  }

  void rewrite(const Operation& operation) override {
    OperationSpec spec = spec_of(operation);
    if (operation.opcode == Opcode::alloc) {
      const Place& place = places_[operation.id];
      std::erase_if(spec.attributes,
                    [](const Attribute& attribute) { return attribute.name != "order"; });
      if (place.offset) {
        spec.attributes.push_back({"offset", mapped(*place.offset)});
      }
      if (place.copies > 1) {
        spec.attributes.push_back({"copies", Size(place.copies)});
      }
      if (place.pooled) {
        spec.attributes.push_back({"pooled", true});
      }
    }
    copy(operation, std::move(spec));
  }

  analysis::Aliases aliases_;
  std::vector<Place> places_;
  std::vector<Size> certain_;  // element counts
  std::unordered_set<Size, SizeHash> accepted_;
  std::int64_t symbolic_length_ = 0;
};

}  // namespace

FunctionPtr plan_memory(const Function& function) { return MemoryPlanner(function).run(); }

}  // namespace hostjit::passes
