#include "hostjit/executable.hpp"

#include <chrono>
#include <mutex>
#include <unordered_map>

#include "api/arguments.hpp"
#include "api/native.hpp"
#include "api/options.hpp"
#include "api/program_access.hpp"
#include "interp/interpreter.hpp"
#include "passes/pipeline.hpp"
#include "runtime/idle_workspaces.hpp"

namespace hostjit {
namespace {

// This thread's last call of each executable. A weak pointer tells when one is gone, and keeps its
// address from being used again.
class LastCalls {
 public:
  template <typename Owner>
  Stats& of(const std::shared_ptr<Owner>& owner) {
    if (const auto found = entries_.find(owner.get()); found != entries_.end()) {
      return found->second.stats;
    }
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.owner.expired(); });
      sweep_at_ = 2 * entries_.size() + 16;
    }
    return entries_.emplace(owner.get(), Entry{owner, {}}).first->second.stats;
  }

 private:
  struct Entry {
    std::weak_ptr<const void> owner;
    Stats stats;
  };

  std::unordered_map<const void*, Entry> entries_;
  std::size_t sweep_at_ = 16;
};

LastCalls& last_calls() {
  thread_local LastCalls calls;
  return calls;
}

}  // namespace

class Executable::State {
 public:
  State(const Program& program, Options options) : options_(std::move(options)) {
    const auto start = std::chrono::steady_clock::now();
    program_ = program;
    if (options_.engine == Engine::interp) {
      check_options(options_);
      static_cast<void>(passes::pipeline(options_.skip_passes));
      as_written_ = passes::run(function(), std::vector<std::string>{"forget-assumptions"});
    } else {
      dense_ = std::make_unique<NativeFunction>(*lower(function(), options_), options_);
    }
    compile_seconds_ =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<Datum> call(std::span<const Datum> arguments, const CallOptions& options,
                          Stats& stats) {
    stats = {};
    check_arguments(function(), arguments);
    if (as_written_ != nullptr) {
      return interp::run(*as_written_, arguments, {options_.allocator, options_.memory_limit},
                         stats);
    }
    return (are_dense(function(), arguments) ? *dense_ : general()).call(arguments, options, stats);
  }

  const Program& program() const { return program_; }

  Stats with_totals(Stats stats) const {
    stats.compile_seconds = compile_seconds_;
    stats.kernels = dense_ != nullptr ? dense_->kernel_count() : 0;
    return stats;
  }

 private:
  const ir::Function& function() const { return ProgramAccess::body(program_); }

  // The code for arguments of any strides is compiled when the first such argument comes.
  const NativeFunction& general() {
    const std::scoped_lock lock(compiling_);
    if (general_ == nullptr) {
      Options options = options_;
      options.skip_passes.emplace_back("assume-dense-arguments");
      general_ = std::make_unique<NativeFunction>(*lower(function(), options), options);
    }
    return *general_;
  }

  Program program_;
  Options options_;
  double compile_seconds_ = 0;
  std::unique_ptr<const ir::Function> as_written_;
  std::unique_ptr<const NativeFunction> dense_;
  std::unique_ptr<const NativeFunction> general_;
  std::mutex compiling_;
};

std::vector<Datum> Executable::operator()(std::span<const Datum> arguments) const {
  return call(arguments, {});
}

std::vector<Datum> Executable::call(std::span<const Datum> arguments,
                                    const CallOptions& options) const {
  return state_->call(arguments, options, last_calls().of(state_));
}

const Program& Executable::program() const { return state_->program(); }

Stats Executable::stats() const { return state_->with_totals(last_calls().of(state_)); }

Executable compile(const Program& program, const Options& options) {
  // With `make_shared`, weak pointers keep the address taken.
  return Executable(std::make_shared<Executable::State>(program, options));
}

std::int64_t trim() { return runtime::release_workspaces(); }

}  // namespace hostjit
