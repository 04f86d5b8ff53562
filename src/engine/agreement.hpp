// What the ranks tell one another before each collective and at the end of each call, since
// neither MPI nor NCCL checks that they ask for the same thing.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "interp/ranks.hpp"

namespace hostjit {

// It travels as bytes.
struct Intent {
  enum class Kind : std::int64_t { tensors, scalar, returns, fails };

  // What must be equal on all ranks.
  struct Form {
    Kind kind = Kind::returns;
    std::int64_t opcode = 0;
    std::int64_t reduction = 0;
    std::int64_t root = 0;
    std::int64_t dtype = 0;
    std::int64_t on_gpu = 0;
    std::int64_t dim = 0;
    std::int64_t rank = 0;
    // Of the whole: a gather's result, and any other collective's operand.
    std::array<std::int64_t, max_rank> shape{};

    friend bool operator==(const Form&, const Form&) = default;
  };

  Form form;
  // The size of this rank's part along `dim`, or its scalar.
  std::int64_t own = 0;
  std::int64_t line = 0;
  std::array<char, 256> failure{};

  static Intent of(const interp::RankStep& step);
  static Intent failing(std::string_view reason);
};

// Why the call cannot go on, given every rank's intent. All ranks come to the same answer.
std::optional<std::string> disagreement(std::span<const Intent> intents);

}  // namespace hostjit
