// Attention with a block for each query, as in decoding. Its warps take the keys in turn, with
// their lanes along a key or a value, and put their softmaxes together at the end.
#include <algorithm>

#include "jit/common/math/functions.hpp"
#include "jit/gpu/attention/share.hpp"
#include "kernel/gpu_schedule.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit::gpu::attention {
namespace {

using kernel::warp_size;
using llvm::Value;

constexpr int warps = 16;

// Where a part leaves its sums, then its total, then its greatest score.
Value* partial(const Share& share, Value* block, Value* position) {
  Value* scratch = share.thread.address(share.layout.words.arguments.size());
  return share.shared_at(
      scratch, share.builder.CreateAdd(share.offset(block, share.layout.columns + 2), position));
}

class Rows {
 public:
  Rows(const Share& share, Value* block, Value* parts)
      : share_(share),
        block_(block),
        parts_(parts),
        thread_(share.thread),
        builder_(share.builder),
        keys_at_once_(share.arithmetic == DType::f64 ? 4 : 8),
        columns_(static_cast<std::size_t>(share.layout.columns / warp_size)),
        query_(builder_.getInt32(0)),
        member_(share.offset(thread_.thread_index(), 1)),
        warp_(builder_.CreateUDiv(member_, builder_.getInt32(warp_size))),
        lane_(builder_.CreateURem(member_, builder_.getInt32(warp_size))),
        softmax_(share, share.layout.columns / warp_size) {}

  void emit() {
    Value* stride = thread_.index(std::int64_t{warps} * keys_at_once_);
    Value* start = thread_.to_index(share_.offset(warp_, keys_at_once_));
    start =
        builder_.CreateAdd(start, builder_.CreateMul(builder_.CreateURem(block_, parts_), stride));
    thread_.loop(start, share_.keys_seen, builder_.CreateMul(stride, parts_),
                 [&](Value* first_key) { take_keys(first_key); });
    combine_warps();
  }

 private:
  Value* column(std::size_t index) const {
    return share_.offset(lane_, 1, static_cast<std::int64_t>(index) * warp_size);
  }

  // Every lane reads the same of the mask, so a warp skips hidden keys as one.
  void take_keys(Value* first_key) {
    std::vector<Real> scores;
    Value* any_is_seen = builder_.getFalse();
    for (unsigned index = 0; index < keys_at_once_; ++index) {
      Value* key = builder_.getInt32(index);
      scores.push_back(share_.masked(share_.bias(query_, first_key, key), query_, first_key, key));
      any_is_seen =
          builder_.CreateOr(any_is_seen, builder_.CreateNot(equal(scores.back(), -math::infinity)));
    }
    thread_.when(any_is_seen, [&] {
      // The values are asked for first, so that they arrive while the scores are computed.
      const Window window = share_.values().from_row(first_key);
      std::vector<Real> values;
      for (unsigned key = 0; key < keys_at_once_; ++key) {
        for (std::size_t index = 0; index < columns_; ++index) {
          values.push_back(
              window.or_zero(share_.arithmetic, builder_.getInt32(key), column(index)));
        }
      }
      add_products(first_key, scores);
      const std::vector<Real> weights = softmax_.weigh(scores, 1);
      for (std::size_t at = 0; at < values.size(); ++at) {
        softmax_.add(at % columns_, weights[at / columns_], values[at]);
      }
    });
  }

  void add_products(Value* first_key, std::vector<Real>& scores) {
    std::vector<Value*> sums(scores.size());
    std::ranges::generate(sums, [&] { return share_.variable(0); });
    thread_.loop(thread_.index(0), share_.depth, thread_.index(warp_size), [&](Value* first) {
      const Real query =
          share_.queries().from_column(first).or_zero(share_.arithmetic, query_, lane_) *
          share_.scale();
      const Window keys = share_.keys().from_row(first_key).from_column(first);
      for (unsigned key = 0; key < keys_at_once_; ++key) {
        const Real element = keys.or_zero(share_.arithmetic, builder_.getInt32(key), lane_);
        share_.store(sums[key], fma(query, element, share_.load(sums[key])));
      }
    });
    for (unsigned key = 0; key < keys_at_once_; ++key) {
      const Real product = share_.sum_across(share_.load(sums[key]), warp_size);
      scores[key] = share_.masked(scores[key] + product, query_, first_key, builder_.getInt32(key));
    }
  }

  // In shared memory a warp has its sums, then its total, then its greatest score.
  void combine_warps() {
    const std::int64_t columns = share_.layout.columns;
    const std::int64_t pitch = columns + 2;
    Value* shared =
        thread_.claim_shared(warps * pitch * size_of(share_.arithmetic), Thread::Scope::block);
    const auto at = [&](Value* warp, Value* position) {
      return share_.shared_at(shared, builder_.CreateAdd(share_.offset(warp, pitch), position));
    };
    Value* total_place = builder_.getInt32(static_cast<std::uint32_t>(columns));
    Value* greatest_place = share_.offset(total_place, 1, 1);
    Value* is_first_lane = builder_.CreateIsNull(lane_);
    thread_.when(is_first_lane,
                 [&] { share_.store(at(warp_, greatest_place), softmax_.greatest()); });
    thread_.barrier(Thread::Scope::block);

    Value* other = builder_.CreateURem(lane_, builder_.getInt32(warps));
    softmax_.raise_to(share_.greatest_across(share_.load(at(other, greatest_place)), warps));
    for (std::size_t index = 0; index < columns_; ++index) {
      share_.store(at(warp_, column(index)), softmax_.sum(index));
    }
    thread_.when(is_first_lane, [&] { share_.store(at(warp_, total_place), softmax_.total()); });
    thread_.barrier(Thread::Scope::block);

    thread_.when(builder_.CreateICmpULT(member_, total_place), [&] {
      Real sum = share_.constant(0);
      Real total = sum;
      for (unsigned warp = 0; warp < warps; ++warp) {
        sum = sum + share_.load(at(builder_.getInt32(warp), member_));
        total = total + share_.load(at(builder_.getInt32(warp), total_place));
      }
      if (!share_.layout.parts) {
        share_.result().write(share_.arithmetic, query_, member_, mean(sum, total));
        return;
      }
      share_.store(partial(share_, block_, member_), sum);
      thread_.when(builder_.CreateIsNull(member_), [&] {
        share_.store(partial(share_, block_, total_place), total);
        share_.store(partial(share_, block_, greatest_place), softmax_.greatest());
      });
    });
  }

  const Share& share_;
  Value* block_;
  Value* parts_;
  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  unsigned keys_at_once_;
  std::size_t columns_;  // of a lane
  Value* query_;
  Value* member_;
  Value* warp_;
  Value* lane_;
  Softmax softmax_;
};

void emit_rows(Thread& thread, const Layout& layout, Value* block) {
  Value* parts = layout.words.value_of(thread, layout.parts.value_or(1));
  const Share share(thread, layout, thread.builder.CreateUDiv(block, parts));
  Rows(share, block, parts).emit();
}

// A thread for each element of the result.
void join_parts(Thread& thread, const Layout& layout, Value* block) {
  llvm::IRBuilder<>& builder = thread.builder;
  Value* item =
      builder.CreateAdd(builder.CreateMul(block, thread.index(std::int64_t{warps} * warp_size)),
                        thread.thread_index());
  Value* number = builder.CreateUDiv(item, thread.index(layout.columns));
  Value* shares = thread.index(1);
  for (Value* extent : layout.words.values_of(thread, layout.grid)) {
    shares = multiply_indices(builder, shares, extent);
  }
  thread.when(builder.CreateICmpULT(number, shares), [&] {
    const Share share(thread, layout, number);
    const Softmax softmax(share, 2);
    Value* column = share.offset(builder.CreateURem(item, thread.index(layout.columns)), 1);
    Value* parts = layout.words.value_of(thread, layout.parts.value_or(1));
    Value* first = builder.CreateMul(number, parts);
    thread.loop(first, builder.CreateAdd(first, parts), thread.index(1), [&](Value* part) {
      Value* total_place = builder.getInt32(static_cast<std::uint32_t>(layout.columns));
      const Real greatest = share.load(partial(share, part, share.offset(total_place, 1, 1)));
      const Real weight =
          exp(greatest - softmax.raise_to(greater_of(softmax.greatest(), greatest)));
      softmax.add(0, weight, share.load(partial(share, part, column)));
      softmax.add(1, weight, share.load(partial(share, part, total_place)));
    });
    share.result().write(share.arithmetic, builder.getInt32(0), column,
                         mean(softmax.sum(0), softmax.sum(1)));
  });
}

}  // namespace

static_assert(warps * warp_size == runtime::cuda::chain_threads);
constexpr Schedule by_rows{"attention_rows", warps * warp_size, 1, emit_rows};
constexpr Schedule by_parts{"attention_parts", warps * warp_size, 1, emit_rows};
constexpr Schedule joining_parts{"attention_join", warps * warp_size, 1, join_parts};

}  // namespace hostjit::jit::gpu::attention
