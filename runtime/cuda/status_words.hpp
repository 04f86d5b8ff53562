// The words in which kernels report a bad index or a zero divisor. A call returns before its
// kernels have run, so each keeps a word of its own until they have, and a failure waits for its
// thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cuda/gpu.hpp"

namespace hostjit::runtime::cuda {

// For one compiled function. Any number of threads may use it, within a `Gpu::Scope`.
class StatusWords {
 public:
  // Pinned memory has one address on the host and on the device.
  struct Word {
    std::int32_t* code;
    Owned finished;
    std::uint64_t thread = 0;
  };

  explicit StatusWords(const Gpu& gpu) : gpu_(gpu) {}

  // One that holds zero, and that no kernel has the address of.
  Word take();
  // For a call that has waited for its kernels.
  void give_back(Word word);
  // For a call that has not. Its kernels are on `stream`. Takes the word unless it throws.
  void watch(Word& word, Stream stream);

  // The code of an earlier call of this thread that has failed, once; or zero.
  std::int32_t take_failure(bool wait);
  // The codes that no thread has taken, once all calls have finished.
  std::vector<std::int32_t> take_all_failures();

 private:
  void settle(Word word);

  const Gpu& gpu_;
  std::mutex mutex_;
  std::vector<Owned> pages_;
  std::size_t used_of_page_ = 0;
  std::vector<Word> idle_;
  std::deque<Word> watched_;
  std::map<std::uint64_t, std::int32_t> failures_;  // by thread
};

}  // namespace hostjit::runtime::cuda
