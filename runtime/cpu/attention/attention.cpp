// Reads the arguments of `hostjit_attention`, and shares its heads and queries among threads.
#include <cmath>

#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime {
namespace attention {
namespace {

constexpr std::array matrices{&Head::queries, &Head::keys, &Head::values, &Head::mask,
                              &Head::result};

// In units of work: what an exponential costs, and reading a key or a value, in queries' worth.
constexpr std::int64_t exponential_work = 8;
constexpr std::int64_t reading_queries = 4;

class Problem {
 public:
  explicit Problem(const std::int64_t* words) {
    const std::int64_t queries = *words++;
    const std::int64_t keys = *words++;
    const std::int64_t depth = *words++;
    const std::int64_t width = *words++;
    first_.causal = *words++ != 0;
    const bool has_scale = *words++ != 0;
    const auto scale = std::bit_cast<double>(*words++);
    first_.scale = has_scale ? scale : 1 / std::sqrt(std::max<std::int64_t>(depth, 1));
    const std::array rows{queries, keys, keys, queries, queries};
    const std::array columns{depth, depth, width, keys, width};
    for (std::size_t each = 0; each < matrices.size(); ++each, words += 4) {
      first_.*matrices[each] = {std::bit_cast<std::byte*>(words[0]),
                                static_cast<DType>(words[1]),
                                rows[each],
                                columns[each],
                                words[2],
                                words[3]};
    }
    batch_rank_ = *words++;
    batch_ = words;
    group_lone_queries();
    blocks_ = width == 0 ? 0 : (first_.queries.rows + queries_per_item - 1) / queries_per_item;
  }

  std::int64_t items() const {
    std::int64_t count = blocks_;
    for (std::int64_t dim = 0; dim < batch_rank_; ++dim) {
      count = saturating_product(count, dimension(dim)[0]);
    }
    return count;
  }

  // A unit's time does about four multiply-adds.
  std::int64_t work_per_item() const {
    const std::int64_t per_score =
        first_.keys.columns / 4 + first_.values.columns / 4 + exponential_work;
    const std::int64_t queries = std::min(first_.queries.rows, queries_per_item) + reading_queries;
    return saturating_product(saturating_product(per_score, queries),
                              std::max<std::int64_t>(first_.keys_seen(first_.queries.rows), 1));
  }

  // A head's blocks are taken from both ends in turn, since under `causal` the later ones cost
  // more.
  Head item(std::int64_t index) const {
    const std::int64_t turn = index % blocks_;
    const std::int64_t block = turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2;
    Head head = first_;
    index /= blocks_;
    for (std::int64_t dim = batch_rank_; dim-- > 0;) {
      const std::int64_t* words = dimension(dim);
      const std::int64_t position = index % words[0];
      index /= words[0];
      for (Strided Head::* const each : matrices) {
        (head.*each).data += position * *++words * bytes_of((head.*each).dtype);
      }
    }
    return head.some_queries(block * queries_per_item, queries_per_item);
  }

 private:
  // As `kernel::Attention` does where it knows that there is one query.
  void group_lone_queries() {
    const std::int64_t* last = batch_rank_ > 0 ? dimension(batch_rank_ - 1) : nullptr;
    if (first_.queries.rows != 1 || first_.causal || last == nullptr || last[2] != 0 ||
        last[3] != 0) {
      return;
    }
    --batch_rank_;
    for (const std::size_t each : {0U, 3U, 4U}) {
      (first_.*matrices[each]).rows = last[0];
      (first_.*matrices[each]).row_stride = last[1 + each];
    }
  }

  const std::int64_t* dimension(std::int64_t dim) const {
    return batch_ + dim * (1 + std::ssize(matrices));
  }

  Head first_;
  std::int64_t batch_rank_ = 0;
  const std::int64_t* batch_ = nullptr;
  std::int64_t blocks_ = 0;
};

}  // namespace
}  // namespace attention

void hostjit_attention(Context* context, const std::int64_t* arguments) {
  const attention::Problem problem(arguments);
  const auto attend = routines_for(isa()).attend;
  parallel_for(*context, problem.items(), problem.work_per_item(),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t item = begin; item < end; ++item) {
                   attend(problem.item(item));
                 }
                 return 0;
               });
}

}  // namespace hostjit::runtime
