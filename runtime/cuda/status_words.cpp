#include "runtime/cuda/status_words.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace hostjit::runtime::cuda {
namespace {

constexpr std::size_t words_per_page = 1024;

// The system's own ids are used again.
std::uint64_t this_thread() {
  static std::atomic<std::uint64_t> count = 0;
  thread_local const std::uint64_t number = ++count;
  return number;
}

}  // namespace

StatusWords::Word StatusWords::take() {
  const std::scoped_lock lock(mutex_);
  if (!idle_.empty()) {
    Word word = std::move(idle_.back());
    idle_.pop_back();
    return word;
  }
  if (pages_.empty() || used_of_page_ == words_per_page) {
    void* page = nullptr;
    driver().allocate_pinned(&page, words_per_page * sizeof(std::int32_t),
                             host_portable_and_mapped);
    pages_.push_back(Owned(page, {&gpu_, &driver().free_pinned}));
    used_of_page_ = 0;
  }
  Word word{static_cast<std::int32_t*>(pages_.back().get()) + used_of_page_++, gpu_.new_event()};
  *word.code = 0;
  return word;
}

void StatusWords::give_back(Word word) {
  *word.code = 0;
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(word));
}

void StatusWords::watch(Word& word, Stream stream) {
  driver().record_event(word.finished.get(), stream);
  word.thread = this_thread();
  const std::scoped_lock lock(mutex_);
  watched_.push_back(std::move(word));
}

void StatusWords::settle(Word word) {
  if (const std::int32_t code = std::exchange(*word.code, 0)) {
    failures_.try_emplace(word.thread, code);
  }
  idle_.push_back(std::move(word));
}

std::int32_t StatusWords::take_failure(bool wait) {
  std::unique_lock lock(mutex_);
  // The oldest, whoever's it is, since its thread may never call again.
  while (!watched_.empty() && has_finished(watched_.front().finished)) {
    settle(std::move(watched_.front()));
    watched_.pop_front();
  }
  while (true) {
    const auto own = std::ranges::find(watched_, this_thread(), &Word::thread);
    if (own == watched_.end() ||
        (!wait && (own == watched_.begin() || !has_finished(own->finished)))) {
      break;
    }
    Word word = std::move(*own);
    watched_.erase(own);
    lock.unlock();
    driver().wait_for_event(word.finished.get());
    lock.lock();
    settle(std::move(word));
  }
  const auto failure = failures_.extract(this_thread());
  return failure ? failure.mapped() : 0;
}

std::vector<std::int32_t> StatusWords::take_all_failures() {
  const std::scoped_lock lock(mutex_);
  for (; !watched_.empty(); watched_.pop_front()) {
    settle(std::move(watched_.front()));
  }
  std::vector<std::int32_t> codes;
  codes.reserve(failures_.size());
  for (const auto& [thread, code] : std::exchange(failures_, {})) {
    codes.push_back(code);
  }
  return codes;
}

}  // namespace hostjit::runtime::cuda
