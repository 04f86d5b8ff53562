// Attention with a block for 32 queries, which takes 64 keys at a time through shared memory. Half
// a warp has four of the queries. Each of its threads has every 16th key and every 16th column.
#include <algorithm>

#include "jit/gpu/attention/share.hpp"

namespace hostjit::jit::gpu::attention {
namespace {

using llvm::Value;

constexpr int threads = 128;
constexpr int team = 16;  // the threads that share queries
constexpr std::int64_t own_queries = 4;
constexpr std::int64_t own_keys = 4;
constexpr std::int64_t block_queries = threads / team * own_queries;
constexpr std::int64_t block_keys = team * own_keys;
constexpr std::int64_t block_depth = 32;
constexpr std::int64_t staged_values = block_keys * block_depth;

// Shared memory is read so many bytes at a time. Rows are as much longer than their elements, which
// puts the reads of neighbouring rows in different banks.
constexpr std::int64_t vector_bytes = 16;

class Tiles {
 public:
  explicit Tiles(const Share& share)
      : share_(share),
        thread_(share.thread),
        builder_(share.builder),
        lanes_(vector_bytes / size_of(share.arithmetic)),
        depth_pitch_(block_depth + lanes_),
        weights_pitch_(block_keys + lanes_),
        own_columns_(share.layout.columns / team),
        index_(share.offset(thread_.thread_index(), 1)),
        team_(builder_.CreateUDiv(index_, builder_.getInt32(team))),
        member_(builder_.CreateURem(index_, builder_.getInt32(team))) {
    softmaxes_.reserve(own_queries);
    for (std::int64_t row = 0; row < own_queries; ++row) {
      softmaxes_.emplace_back(share, own_columns_);
    }
  }

  void emit() {
    thread_.loop(thread_.index(0), share_.keys_seen, thread_.index(block_keys),
                 [&](Value* first_key) {
                   weigh(first_key, products(first_key));
                   add_values(first_key);
                 });
    const Window result = share_.result();
    for (std::int64_t row = 0; row < own_queries; ++row) {
      const Real factor = mean(share_.constant(1), share_.sum_across(softmax(row).total(), team));
      for (std::int64_t column = 0; column < own_columns_; ++column) {
        const Real scaled = softmax(row).sum(static_cast<std::size_t>(column)) * factor;
        result.write(share_.arithmetic, query(row), own(column),
                     unless(scaled, equal(factor, 0), 0));
      }
    }
  }

 private:
  const Softmax& softmax(std::int64_t row) const {
    return softmaxes_[static_cast<std::size_t>(row)];
  }
  Value* query(std::int64_t row) const { return share_.offset(team_, own_queries, row); }
  Value* own(std::int64_t index) const { return share_.offset(member_, 1, index * team); }
  Value* advanced(Value* array, std::int64_t count) const {
    return share_.shared_at(array, builder_.getInt64(static_cast<std::uint64_t>(count)));
  }

  // Shared memory has the weights, and then either queries and keys or values. This waits until
  // no thread reads it.
  Value* claim() {
    const std::int64_t count =
        block_queries * weights_pitch_ + (block_queries + block_keys) * depth_pitch_;
    return thread_.claim_shared(count * size_of(share_.arithmetic), Thread::Scope::block);
  }
  Value* after_weights(Value* shared) const {
    return advanced(shared, block_queries * weights_pitch_);
  }

  struct Tile {
    Value* array;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t pitch;
  };

  // Neighbouring threads copy neighbouring elements, all loads first.
  void stage(const Window& window, const Tile& tile, Real factor) const {
    Value* width = builder_.getInt32(static_cast<std::uint32_t>(tile.columns));
    Value* first_row = builder_.CreateUDiv(index_, width);
    Value* column = builder_.CreateURem(index_, width);
    const std::int64_t step = threads / tile.columns;
    llvm::SmallVector<Real, 16> elements;
    for (std::int64_t row = 0; row < tile.rows; row += step) {
      elements.push_back(
          window.or_zero(share_.arithmetic, share_.offset(first_row, 1, row), column) * factor);
    }
    Value* place = share_.shared_at(
        tile.array, builder_.CreateAdd(share_.offset(first_row, tile.pitch), column));
    for (const Real element : elements) {
      share_.store(place, element);
      place = advanced(place, step * tile.pitch);
    }
  }

  // `count` runs of `lanes_` elements, `distance` apart, one after the other.
  std::vector<Real> read_runs(Value* first, std::int64_t count, std::int64_t distance) const {
    llvm::Type* type = llvm::FixedVectorType::get(share_.constant(0).value()->getType(),
                                                  static_cast<unsigned>(lanes_));
    std::vector<Real> elements;
    for (std::int64_t run = 0; run < count; ++run) {
      Value* vector = builder_.CreateAlignedLoad(type, advanced(first, run * distance),
                                                 llvm::Align(vector_bytes));
      for (std::int64_t lane = 0; lane < lanes_; ++lane) {
        elements.emplace_back(
            builder_, builder_.CreateExtractElement(vector, static_cast<std::uint64_t>(lane)));
      }
    }
    return elements;
  }

  // Runs the body for the first of each run of `lanes_` terms.
  void for_each_run(std::int64_t terms, llvm::function_ref<void(Value*)> body) const {
    const auto number = [&](std::int64_t value) {
      return builder_.getInt32(static_cast<std::uint32_t>(value));
    };
    thread_.loop(number(0), number(terms), number(lanes_), body);
  }

  // The variables of the thread's queries by its keys.
  std::vector<Value*> products(Value* first_key) {
    std::vector<Value*> sums(own_queries * own_keys);
    std::ranges::generate(sums, [&] { return share_.variable(0); });
    thread_.loop(thread_.index(0), share_.depth, thread_.index(block_depth), [&](Value* first) {
      Value* queries = after_weights(claim());
      Value* keys = advanced(queries, block_queries * depth_pitch_);
      stage(share_.queries().from_column(first),
            {queries, block_queries, block_depth, depth_pitch_}, share_.scale());
      stage(share_.keys().from_row(first_key).from_column(first),
            {keys, block_keys, block_depth, depth_pitch_}, share_.constant(1));
      thread_.barrier(Thread::Scope::block);
      queries = share_.shared_at(queries, share_.offset(query(0), depth_pitch_));
      keys = share_.shared_at(keys, share_.offset(member_, depth_pitch_));
      for_each_run(block_depth, [&](Value* term) {
        const std::vector<Real> left =
            read_runs(share_.shared_at(queries, term), own_queries, depth_pitch_);
        const std::vector<Real> right =
            read_runs(share_.shared_at(keys, term), own_keys, team * depth_pitch_);
        const auto lanes = static_cast<std::size_t>(lanes_);
        for (std::size_t at = 0; at < sums.size(); ++at) {
          Real sum = share_.load(sums[at]);
          for (std::size_t lane = 0; lane < lanes; ++lane) {
            sum = fma(left[at / own_keys * lanes + lane], right[at % own_keys * lanes + lane], sum);
          }
          share_.store(sums[at], sum);
        }
      });
    });
    return sums;
  }

  // Leaves the weights in shared memory.
  void weigh(Value* first_key, const std::vector<Value*>& products) {
    Value* shared = claim();
    auto product = products.begin();
    for (std::int64_t row = 0; row < own_queries; ++row) {
      std::vector<Real> scores;
      scores.reserve(own_keys);
      for (std::int64_t key = 0; key < own_keys; ++key) {
        const Real score = share_.bias(query(row), first_key, own(key)) + share_.load(*product++);
        scores.push_back(share_.masked(score, query(row), first_key, own(key)));
      }
      Value* place = share_.shared_at(
          shared, builder_.CreateAdd(share_.offset(query(row), weights_pitch_), member_));
      for (const Real weight : softmax(row).weigh(scores, team)) {
        share_.store(place, weight);
        place = advanced(place, team);
      }
    }
  }

  void add_values(Value* first_key) {
    const std::int64_t columns = share_.layout.columns;
    const std::int64_t keys = staged_values / columns;
    Value* count = least_index(builder_, builder_.CreateSub(share_.keys_seen, first_key),
                               thread_.index(block_keys));
    thread_.loop(thread_.index(0), count, thread_.index(keys), [&](Value* first) {
      Value* shared = claim();
      Value* values = after_weights(shared);
      stage(share_.values().from_row(builder_.CreateAdd(first_key, first)),
            {values, keys, columns, columns}, share_.constant(1));
      thread_.barrier(Thread::Scope::block);
      Value* weights = share_.shared_at(share_.shared_at(shared, first),
                                        share_.offset(query(0), weights_pitch_));
      for_each_run(keys, [&](Value* key) {
        add_run(read_runs(share_.shared_at(weights, key), own_queries, weights_pitch_),
                share_.shared_at(values, builder_.CreateAdd(share_.offset(key, columns), member_)));
      });
    });
  }

  void add_run(const std::vector<Real>& weights, Value* values) const {
    for (std::int64_t key = 0; key < lanes_; ++key) {
      for (std::int64_t column = 0; column < own_columns_; ++column) {
        const Real value =
            share_.load(advanced(values, key * share_.layout.columns + column * team));
        for (std::int64_t row = 0; row < own_queries; ++row) {
          softmax(row).add(static_cast<std::size_t>(column),
                           weights[static_cast<std::size_t>(row * lanes_ + key)], value);
        }
      }
    }
  }

  const Share& share_;
  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  std::int64_t lanes_;
  std::int64_t depth_pitch_;
  std::int64_t weights_pitch_;
  std::int64_t own_columns_;
  Value* index_;
  Value* team_;
  Value* member_;
  std::vector<Softmax> softmaxes_;
};

}  // namespace

constexpr Schedule by_tiles{"attention_tiles", threads, block_queries,
                            [](Thread& thread, const Layout& layout, Value* block) {
                              const Share share(thread, layout, block);
                              Tiles(share).emit();
                            }};

}  // namespace hostjit::jit::gpu::attention
