// The time that each operation of a compiled function has taken.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <vector>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"
#include "runtime/caller.hpp"

namespace hostjit {

// For all the calls of one executable, on any threads.
class Profile {
 public:
  // Watches one call of a variant whose function is `lowered`.
  class Stopwatch final : public runtime::Observer {
   public:
    Stopwatch(Profile& profile, const ir::Function& lowered)
        : profile_(profile), lowered_(lowered) {}

    void start(runtime::Context& context, std::uint32_t operation) override;
    void end(runtime::Context& context, std::uint32_t operation,
             const std::int64_t* words) override;

   private:
    Profile& profile_;
    const ir::Function& lowered_;
    std::uint32_t first_ = 0;
    std::chrono::steady_clock::time_point start_;
  };

  // The slowest first.
  std::vector<OperationTime> times() const;

 private:
  mutable std::mutex mutex_;
  std::vector<OperationTime> times_;
  std::map<const ir::Operation*, std::size_t> positions_;
};

}  // namespace hostjit
