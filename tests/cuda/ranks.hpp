// Ranks that are threads of one process, and what every collective must give among them.
#pragma once

#include <map>
#include <mutex>

#include "cuda/oracle.hpp"

namespace hostjit::test {

// An embedder's own communicator. A program on a GPU needs only its gather and its broadcast.
class ThreadRank final : public Communicator {
 public:
  static std::vector<std::shared_ptr<Communicator>> world(int size) {
    const auto board = std::make_shared<Board>();
    std::vector<std::shared_ptr<Communicator>> ranks;
    ranks.reserve(static_cast<std::size_t>(size));
    for (int rank = 0; rank < size; ++rank) {
      ranks.emplace_back(new ThreadRank(board, rank, size));
    }
    return ranks;
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transfer> start(const Collective& collective) override {
    const std::scoped_lock lock(board_->mutex);
    const bool sends = collective.kind == Collective::Kind::all_gather || collective.root == rank_;
    Round& round = board_->rounds[started_++];
    round[rank_].assign(static_cast<const char*>(collective.input.data()),
                        sends ? static_cast<std::size_t>(collective.input.element_count()) : 0);
    return std::make_unique<Pickup>(*this, round, collective.output.data());
  }

 private:
  using Round = std::map<int, std::string>;

  struct Board {
    std::mutex mutex;
    std::map<int, Round> rounds;
  };

  struct Pickup final : Transfer {
    Pickup(ThreadRank& rank, Round& posted, void* place)
        : owner(rank), round(posted), output(place) {}

    bool test() override {
      const std::scoped_lock lock(owner.board_->mutex);
      return std::ssize(round) == owner.size_;
    }

    void deliver(Stream /*stream*/) override {
      auto* next = static_cast<char*>(output);
      for (const auto& [rank, bytes] : round) {
        next = std::ranges::copy(bytes, next).out;
      }
    }

    ThreadRank& owner;
    Round& round;
    void* output;
  };

  ThreadRank(std::shared_ptr<Board> board, int rank, int size)
      : board_(std::move(board)), rank_(rank), size_(size) {}

  std::shared_ptr<Board> board_;
  int rank_;
  int size_;
  int started_ = 0;
};

// Rank r holds `x + r`. Each collective is followed by its meaning, worked out on one rank alone.
inline std::string collectives_beside_meanings(DType dtype) {
  return "func @f(%x: " + std::string(name_of(dtype)) + R"([R, C]) {
    %me = rank()
    %n = world_size()
    %own = add(%x, %me)
    %sum = all_reduce(%own)
    %most = all_reduce(%own, op="max")
    %last = broadcast(%own, root=%n - 1)
    %rows = reduce_scatter(%own, dim=0)
    %columns = reduce_scatter(%own, dim=1)
    %by_rows = all_gather(%rows, dim=0)
    %by_columns = all_gather(%columns, dim=1, size=C)
    %scaled = mul(%x, %n)
    %total = add(%scaled, %n * (%n - 1) / 2)
    %top = add(%x, %n - 1)
    %part = shard(%total, dim=1, index=%me, count=%n)
    return %sum, %total, %most, %top, %last, %top, %columns, %part, %by_rows, %total, %by_columns, %total
  })";
}

// The first pair of results that differ, or nothing.
inline std::string wrong_collective(const Executable& executable, DType dtype, const Shape& shape) {
  const std::vector<Datum> results =
      executable({copy_to(small_numbers(dtype, shape), executable.device())});
  for (std::size_t position = 0; position < results.size(); position += 2) {
    const std::string found =
        test::mismatch(doubles_of(results[position]), doubles_of(results[position + 1]), 0);
    if (!found.empty()) {
      return listed(shape) + ", result " + std::to_string(position) + ": " + found;
    }
  }
  return "";
}

}  // namespace hostjit::test
