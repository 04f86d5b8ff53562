#include "jit/gpu/team.hpp"

#include <algorithm>

#include "jit/common/elements.hpp"

namespace hostjit::jit::gpu {

using kernel::warp_size;
using llvm::Value;
using Role = kernel::Lane0Buffer::Role;

namespace {

// Bounds the shared memory of a column kernel to 16 KiB.
constexpr std::size_t columns_at_once = 4;

Value* divide_by_power_of_two(llvm::IRBuilder<>& builder, Value* dividend, Value* divisor) {
  if (known_integer(divisor)) {
    return builder.CreateUDiv(dividend, divisor);
  }
  return builder.CreateLShr(
      dividend, builder.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, divisor, builder.getTrue()));
}

}  // namespace

Team::Team(Thread& thread, const kernel::GpuSchedule& schedule, Value* size)
    : thread_(thread), builder_(thread.builder), schedule_(schedule), size_(size) {
  teams_ = divide_by_power_of_two(
      builder_, schedule.team == 0 ? thread.block_size() : thread.index(schedule.threads), size);
  Value* run = by_rows() ? size_ : teams_;
  Value* low = builder_.CreateAnd(thread.thread_index(), builder_.CreateSub(run, thread.index(1)));
  Value* high = divide_by_power_of_two(builder_, thread.thread_index(), run);
  member_ = schedule.team == 1 ? thread.index(0) : by_rows() ? low : high;
  number_ = by_rows() ? high : low;
}

Value* Team::blocks_for(Value* items) {
  Value* raised = builder_.CreateAdd(items, builder_.CreateSub(teams_, thread_.index(1)));
  return divide_by_power_of_two(builder_, raised, teams_);
}

Value* Team::spans_warps() {
  return builder_.CreateICmpUGT(size_, thread_.index(by_rows() ? warp_size : 1));
}

std::int64_t Team::max_warps() const {
  return (schedule_.team == 0 ? schedule_.threads : schedule_.team) / warp_size;
}

void Team::combine(std::span<const Accumulator> accumulators) {
  combine_in_warp(accumulators);
  thread_.when(spans_warps(), [&] {
    if (by_rows()) {
      combine_rows(accumulators);
      return;
    }
    for (std::size_t first = 0; first < accumulators.size(); first += columns_at_once) {
      combine_columns(
          accumulators.subspan(first, std::min(columns_at_once, accumulators.size() - first)));
    }
  });
}

void Team::combine_in_warp(std::span<const Accumulator> accumulators) {
  for (int bit = 1; bit < warp_size && schedule_.team != 1; bit *= 2) {
    Value* distance = thread_.index(bit);
    Value* in_team = by_rows() ? builder_.CreateICmpULT(distance, size_)
                               : builder_.CreateICmpUGE(distance, teams_);
    thread_.when(in_team, [&] {
      for (const Accumulator& accumulator : accumulators) {
        Carried state = accumulator.get();
        for (Value*& part : state) {
          part = thread_.shuffle(Thread::Shuffle::butterfly, part, distance);
        }
        accumulator.take(state);
      }
    });
  }
}

Lane0Memory Team::run_for_warps(const kernel::Lane0Region& region, const Carried& values,
                                const Carried& neutral) {
  Value* width = thread_.index(warp_size);
  const Lane0Group group{.scope = Thread::Scope::block,
                         .max_count = schedule_.threads / std::max(schedule_.team, 2 * warp_size),
                         .number = number_,
                         .is_lane0 = builder_.CreateIsNull(member_)};
  return emit_lane0(thread_, region, group, [&](const Lane0Memory& memory) {
    const auto put = [&](Value* warp, const Carried& parts) {
      const auto* part = parts.begin();
      for (const std::size_t buffer : region.with_role(Role::argument)) {
        memory.write(buffer, warp, *part++);
      }
    };
    thread_.when(builder_.CreateIsNull(builder_.CreateURem(member_, width)),
                 [&] { put(builder_.CreateUDiv(member_, width), values); });
    if (schedule_.team == 0) {
      // The region is made for the largest team.
      Value* is_spare =
          builder_.CreateAnd(builder_.CreateICmpUGE(member_, builder_.CreateUDiv(size_, width)),
                             builder_.CreateICmpULT(member_, thread_.index(max_warps())));
      thread_.when(is_spare, [&] { put(member_, neutral); });
    }
  });
}

void Team::combine_rows(std::span<const Accumulator> accumulators) {
  std::vector<kernel::Partials> partials;
  Carried values;
  Carried neutral;
  for (const Accumulator& accumulator : accumulators) {
    partials.push_back({accumulator.reduction(), accumulator.dtype()});
    values.append(accumulator.get());
    neutral.append(accumulator.neutral());
  }
  const kernel::Lane0Region region = kernel::reduction_tail(partials, max_warps());
  const Lane0Memory memory = run_for_warps(region, values, neutral);
  const std::vector<std::size_t> results = region.with_role(Role::result);
  auto result = results.begin();
  for (const Accumulator& accumulator : accumulators) {
    Carried state(accumulator.dtypes().size());
    for (Value*& part : state) {
      part = memory.read(*result++, thread_.index(0));
    }
    accumulator.set(state);
  }
}

// Each thread leaves its states in shared memory, and takes those of one member from each warp.
void Team::combine_columns(std::span<const Accumulator> accumulators) {
  llvm::LLVMContext& context = builder_.getContext();
  analysis::SizeSample bytes;
  for (const Accumulator& accumulator : accumulators) {
    for (const DType dtype : accumulator.dtypes()) {
      bytes.push_back(size_of(dtype) * schedule_.threads);
    }
  }
  const kernel::SharedPlan plan = kernel::plan_shared(bytes);
  Value* shared = thread_.claim_shared(plan.bytes, Thread::Scope::block);
  const auto cell = [&](std::size_t buffer, DType dtype, Value* owner) {
    Value* start = builder_.CreatePtrAdd(shared, thread_.index(plan.offsets[buffer]));
    return builder_.CreateGEP(memory_type(context, dtype), start, owner);
  };
  std::size_t buffer = 0;
  for (const Accumulator& accumulator : accumulators) {
    const Carried state = accumulator.get();
    const auto* part = state.begin();
    for (const DType dtype : accumulator.dtypes()) {
      builder_.CreateStore(to_memory(builder_, dtype, *part++),
                           cell(buffer++, dtype, thread_.thread_index()));
    }
    accumulator.set(accumulator.neutral());
  }
  thread_.barrier(Thread::Scope::block);
  Value* step =
      builder_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, teams_, thread_.index(warp_size));
  thread_.loop(number_, thread_.index(schedule_.threads), step, [&](Value* owner) {
    buffer = 0;
    for (const Accumulator& accumulator : accumulators) {
      Carried state;
      for (const DType dtype : accumulator.dtypes()) {
        Value* part =
            builder_.CreateLoad(memory_type(context, dtype), cell(buffer++, dtype, owner));
        state.push_back(from_memory(builder_, dtype, part));
      }
      accumulator.take(state);
    }
  });
}

// No sum is found by subtraction, which an infinity would spoil.
Team::Sums Team::scan(Value* value, DType dtype) {
  const auto add = [&](Value* left, Value* right) {
    return emit_element(builder_, {ir::Opcode::add, dtype}, std::array{left, right});
  };
  Value* zero = emit_constant(builder_, dtype, 0.0);
  if (schedule_.team == 1) {
    return {zero, value};
  }
  Value* last_lane = thread_.index(warp_size - 1);
  Value* lane = builder_.CreateAnd(member_, last_lane);
  const auto from_below = [&](int distance) {
    Value* moved = thread_.shuffle(Thread::Shuffle::up, value, thread_.index(distance));
    return builder_.CreateSelect(builder_.CreateICmpUGE(lane, thread_.index(distance)), moved,
                                 zero);
  };
  const int most = schedule_.team == 0 ? warp_size : std::min(schedule_.team, warp_size);
  for (int distance = 1; distance < most; distance *= 2) {
    value = add(from_below(distance), value);
  }
  Value* last =
      builder_.CreateOr(thread_.thread_index(), builder_.CreateSub(size_, thread_.index(1)));
  Sums sums{from_below(1),
            thread_.shuffle(Thread::Shuffle::from, value, builder_.CreateAnd(last, last_lane))};
  Value* spans = spans_warps();
  if (spans == builder_.getFalse()) {
    return sums;
  }
  const Carried across = thread_.values_when(spans, [&] {
    const kernel::Lane0Region region = kernel::serial_scan(dtype, max_warps());
    const Lane0Memory memory = run_for_warps(region, {sums.total}, {zero});
    const std::size_t result = region.with_role(Role::result).front();
    Value* warp = builder_.CreateUDiv(member_, thread_.index(warp_size));
    Carried found = thread_.values_when(builder_.CreateIsNotNull(warp), [&] {
      return Carried{memory.read(result, builder_.CreateSub(warp, thread_.index(1)))};
    });
    found.push_back(memory.read(result, thread_.index(max_warps() - 1)));
    return found;
  });
  return {add(across[0], sums.before), builder_.CreateSelect(spans, across[1], sums.total)};
}

}  // namespace hostjit::jit::gpu
