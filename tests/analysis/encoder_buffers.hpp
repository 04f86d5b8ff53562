// The buffers of a transformer encoder shaped like MiniLM, as input for the offset planner.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "analysis/offsets.hpp"

namespace hostjit::testing {

struct EncoderVariant {
  int layers;
  bool residual_in_place;
  bool softmax_in_place;
  bool transposed_heads;  // Whether q, k and v are each copied before use.
  std::int64_t mask_element_bytes;
};

class EncoderBuffers {
 public:
  explicit EncoderBuffers(const EncoderVariant& variant) : variant_(variant) {
    const std::size_t mask = compute({0, variant.mask_element_bytes}, {});
    std::size_t x = compute(state, {});
    for (int layer = 0; layer < variant.layers; ++layer) {
      x = add_residual(x, attend(x, mask));
      x = add_residual(x, compute(state, {compute(hidden, {x})}));
    }
  }

  const std::vector<analysis::Lifetime>& lifetimes() const { return lifetimes_; }

  analysis::SizeSample sizes(std::int64_t batch, std::int64_t length) const {
    analysis::SizeSample result;
    for (const Bytes& bytes : bytes_) {
      result.push_back(batch * length * (bytes.per_token + bytes.per_pair * length));
    }
    return result;
  }

 private:
  struct Bytes {
    std::int64_t per_token;
    std::int64_t per_pair;
  };
  static constexpr Bytes state{1536, 0};
  static constexpr Bytes hidden{6144, 0};
  static constexpr Bytes scores{0, 48};

  void read(std::initializer_list<std::size_t> inputs) {
    ++time_;
    for (const std::size_t input : inputs) {
      lifetimes_[input].end = time_;
    }
  }

  std::size_t compute(Bytes bytes, std::initializer_list<std::size_t> inputs) {
    read(inputs);
    lifetimes_.push_back({time_ - 1, time_});
    bytes_.push_back(bytes);
    return bytes_.size() - 1;
  }

  std::size_t project(std::size_t x) {
    const std::size_t heads = compute(state, {x});
    return variant_.transposed_heads ? compute(state, {heads}) : heads;
  }

  std::size_t attend(std::size_t x, std::size_t mask) {
    const std::size_t q = project(x);
    const std::size_t k = project(x);
    const std::size_t v = project(x);
    std::size_t weights = compute(scores, {q, k});
    if (variant_.softmax_in_place) {
      read({weights, mask});
    } else {
      weights = compute(scores, {weights, mask});
    }
    const std::size_t context = compute(state, {weights, v});
    return compute(state, {compute(state, {context})});
  }

  std::size_t add_residual(std::size_t x, std::size_t update) {
    if (!variant_.residual_in_place) {
      return compute(state, {x, update});
    }
    read({x, update});
    return x;
  }

  EncoderVariant variant_;
  std::int64_t time_ = 0;
  std::vector<analysis::Lifetime> lifetimes_;
  std::vector<Bytes> bytes_;
};

}  // namespace hostjit::testing
