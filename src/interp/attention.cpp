// `attention`, one query at a time, in `double`.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

using Reals = std::vector<double>;

constexpr double hidden = -std::numeric_limits<double>::infinity();

// Reads the matrices of a tensor that broadcasts over a batch, in order. A `bool` is read as what
// it adds to a score.
class Reader {
 public:
  Reader(const Tensor& tensor, Shape batch, std::int64_t rows, std::int64_t columns)
      : tensor_(expanded(tensor, with(std::move(batch), rows, columns))), cursor_(tensor_) {}

  static Shape with(Shape batch, std::int64_t rows, std::int64_t columns) {
    batch.insert(batch.end(), {rows, columns});
    return batch;
  }

  Reals read(std::int64_t count) {
    Reals reals(static_cast<std::size_t>(count));
    for (double& real : reals) {
      const Number number = cursor_.read();
      const bool* takes_part = std::get_if<bool>(&number);
      real = takes_part == nullptr ? std::get<double>(number) : *takes_part ? 0 : hidden;
    }
    return reals;
  }

 private:
  Tensor tensor_;
  Cursor cursor_;
};

// The mean of the rows of `values` under the softmax of `scores`; zeros if every score is hidden.
Reals mix(const Reals& scores, const Reals& values, std::size_t width) {
  Reals mean(width);
  if (std::ranges::all_of(scores, [](double score) { return score == hidden; })) {
    return mean;
  }
  const double greatest = std::ranges::max(scores);
  double total = 0;
  for (std::size_t key = 0; key < scores.size(); ++key) {
    const double weight = std::exp(scores[key] - greatest);
    total += weight;
    for (std::size_t column = 0; column < width; ++column) {
      mean[column] += weight * values[key * width + column];
    }
  }
  std::ranges::for_each(mean, [&](double& sum) { sum /= total; });
  return mean;
}

}  // namespace

Tensor perform_attention(const Step& step) {
  const std::size_t batch_rank = step.tensor(0).rank() - 2;
  Shape batch;
  for (const std::size_t position : {0U, 1U, 2U}) {
    batch = broadcast(batch, step.tensor(position).shape().first(batch_rank));
  }
  const std::int64_t query_count = step.tensor(0).shape()[batch_rank];
  const std::int64_t key_count = step.tensor(1).shape()[batch_rank];
  const std::int64_t depth = step.tensor(0).shape().back();
  const std::int64_t width = step.tensor(2).shape().back();
  Tensor result = step.new_result(Reader::with(batch, query_count, width));
  if (result.element_count() == 0) {
    return result;
  }
  const double scale =
      step.operation.get<double>("scale", 1 / std::sqrt(std::max<std::int64_t>(depth, 1)));
  const bool causal = step.operation.get<bool>("causal");

  Reader queries(step.tensor(0), batch, query_count, depth);
  Reader all_keys(step.tensor(1), batch, key_count, depth);
  Reader all_values(step.tensor(2), batch, key_count, width);
  std::optional<Reader> mask;
  if (step.operands.size() > 3) {
    mask.emplace(step.tensor(3), batch, query_count, key_count);
  }
  Cursor output(result);
  for (std::int64_t left = count_of(batch); left > 0; --left) {
    const Reals keys = all_keys.read(count_of(Shape{key_count, depth}));
    const Reals values = all_values.read(count_of(Shape{key_count, width}));
    for (std::int64_t row = 0; row < query_count; ++row) {
      const Reals query = queries.read(depth);
      Reals scores = mask ? mask->read(key_count) : Reals(static_cast<std::size_t>(key_count));
      scores.resize(static_cast<std::size_t>(causal ? std::min(row + 1, key_count) : key_count));
      auto key = keys.begin();
      for (double& score : scores) {
        score += scale * std::inner_product(query.begin(), query.end(), key, 0.0);
        key += depth;
      }
      for (const double mean : mix(scores, values, static_cast<std::size_t>(width))) {
        output.write(mean);
      }
    }
  }
  return result;
}

}  // namespace hostjit::interp
