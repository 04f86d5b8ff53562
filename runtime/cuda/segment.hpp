// Launches and matmuls that have been recorded but not issued: a segment of a call in which the
// host reads nothing from the device.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "runtime/cuda/gemm.hpp"
#include "runtime/cuda/module.hpp"

namespace hostjit::runtime::cuda {

struct KernelLaunch {
  const Kernel* kernel;
  unsigned blocks;
  unsigned threads;
  std::size_t first_word;

  friend bool operator==(const KernelLaunch&, const KernelLaunch&) = default;
};

class Segment {
 public:
  using Command = std::variant<KernelLaunch, Gemm>;

  // `counter` is for chains.
  explicit Segment(const void* counter) : counter_(counter) {}

  // It joins the last launch if a chain can run both.
  void add(const Kernel& kernel, unsigned blocks, unsigned threads, const std::int64_t* words);
  void add(const Gemm& gemm);
  void clear();

  std::size_t size() const { return commands_.size(); }
  Command& operator[](std::size_t position) { return commands_[position]; }
  std::span<std::int64_t> words_of(const KernelLaunch& launch) {
    return std::span(words_).subspan(launch.first_word, launch.kernel->words);
  }

  // The *outline* is the kernels, their grids and the shapes of the matmuls: all but the words and
  // the addresses.
  std::uint64_t outline_hash() const;
  bool has_outline_of(const Segment& other) const;

  // `blas` may be null if the command is a launch.
  void issue(std::size_t position, Stream stream, Blas* blas);

 private:
  bool joins(const Kernel& kernel, unsigned blocks, unsigned threads) const;

  const void* counter_;
  std::vector<Command> commands_;
  std::vector<std::int64_t> words_;
  const Kernel* latest_ = nullptr;  // if the last command is a launch, what it runs last
};

}  // namespace hostjit::runtime::cuda
