#include "hostjit/executable.hpp"

#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_map>

#include "debug/check_mode.hpp"
#include "debug/profile.hpp"
#include "engine/active_call.hpp"
#include "engine/arguments.hpp"
#include "engine/copier.hpp"
#include "engine/native.hpp"
#include "engine/options.hpp"
#include "engine/owned_state.hpp"
#include "engine/program_access.hpp"
#include "engine/rank_call.hpp"
#include "engine/result_buffers.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"
#include "interp/interpreter.hpp"
#include "passes/pipeline.hpp"
#include "runtime/cuda/queues.hpp"
#include "runtime/fork.hpp"
#include "runtime/idle_workspaces.hpp"

namespace hostjit {
namespace {

// This thread's last call of each executable. A weak pointer tells when one is gone, and keeps its
// address from being used again.
class LastCalls {
 public:
  template <typename Owner>
  Stats& of(const std::shared_ptr<Owner>& owner) {
    if (latest_ == nullptr || latest_->first != owner.get()) {
      latest_ = &entry_of(owner);
    }
    return latest_->second.stats;
  }

 private:
  struct Entry {
    std::weak_ptr<const void> owner;
    Stats stats;
  };
  using Entries = std::unordered_map<const void*, Entry>;

  template <typename Owner>
  Entries::value_type& entry_of(const std::shared_ptr<Owner>& owner) {
    if (const auto found = entries_.find(owner.get()); found != entries_.end()) {
      return *found;
    }
    latest_ = nullptr;
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.owner.expired(); });
      sweep_at_ = 2 * entries_.size() + 16;
    }
    return *entries_.emplace(owner.get(), Entry{owner, {}}).first;
  }

  Entries entries_;
  Entries::value_type* latest_ = nullptr;
  std::size_t sweep_at_ = 16;
};

LastCalls& last_calls() {
  thread_local LastCalls calls;
  return calls;
}

}  // namespace

class Executable::State {
 public:
  State(const Program& program, Options options)
      : options_(for_inspection(std::move(options), ProgramAccess::body(program))),
        device_(device_named(options_.device)),
        externals_(ProgramAccess::body(program), options_),
        copier_(options_) {
    const runtime::ForkDelay delay;
    const auto start = std::chrono::steady_clock::now();
    program_ = at_precision(program, options_);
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

  // Apart from compiling, since it may wait for other processes.
  void join_world() { world_ = World::of(function(), options_); }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    const runtime::ForkDelay delay;
    dense_.reset();
    general_.reset();
  }

  std::vector<Datum> call(std::span<const Datum> arguments, const CallOptions& options,
                          Stats& stats) {
    if (!world_) {
      return check_and_run(arguments, options, stats, nullptr);
    }
    RankCall ranks(*world_, *function().source(), options);
    std::vector<Datum> results;
    try {
      results = check_and_run(arguments, options, stats, &ranks);
    } catch (const std::exception& error) {
      ranks.fail(error.what());
      throw;
    } catch (...) {
      ranks.fail("it was interrupted");
      throw;
    }
    ranks.finish();
    return results;
  }

  void check_calls(bool wait) {
    for (const NativeFunction* variant : {dense_.get(), has_general_ ? general_.get() : nullptr}) {
      if (variant != nullptr) {
        variant->check_calls(wait);
      }
    }
  }

  const Program& program() const { return program_; }
  const ir::Function& function() const { return ProgramAccess::body(program_); }
  Device device() const { return device_; }
  const Profile& profile() const { return profile_; }
  std::shared_ptr<Communicator> communicator() const {
    return world_ ? world_->communicator : nullptr;
  }
  Copier& copier() { return copier_; }

  Stats with_totals(Stats stats) const {
    stats.compile_seconds = compile_seconds_;
    stats.weight_bytes = weight_bytes();
    stats.kernels = dense_ != nullptr ? dense_->kernel_count() : 0;
    return stats;
  }

 private:
  std::int64_t weight_bytes() const {
    WeightBytes bytes;
    for (const ir::Operation& operation : function().operations()) {
      if (operation.weight != nullptr) {
        bytes.add(*operation.weight);
      }
    }
    for (const NativeFunction* variant : {dense_.get(), has_general_ ? general_.get() : nullptr}) {
      if (variant != nullptr) {
        variant->count_weights(bytes);
      }
    }
    return bytes.total();
  }

  std::vector<Datum> check_and_run(std::span<const Datum> arguments, const CallOptions& options,
                                   Stats& stats, RankCall* ranks) {
    check_arguments(function(), arguments, device_);
    check_not_cancelled(options, *function().source());
    try {
      if (options.results.empty()) {
        return run(arguments, options, stats, ranks);
      }
      check_result_buffers(function(), arguments, options, device());
      std::vector<Datum> results = run(arguments, options, stats, ranks);
      deliver_results(function(), results, options, copier_);
      return results;
    } catch (const ArgumentError&) {
      const runtime::ForkDelay delay;
      if (const auto message = interp::failed_precondition(function(), arguments)) {
        throw ArgumentError(*message);
      }
      throw;
    }
  }

  std::vector<Datum> run(std::span<const Datum> arguments, const CallOptions& options, Stats& stats,
                         RankCall* ranks) {
    ActiveCall active(*function().source(), externals_, options, arguments, device(), ranks);
    if (as_written_ != nullptr) {
      return interp::run(*as_written_, arguments,
                         {.allocator = options_.allocator,
                          .memory_limit = options_.memory_limit,
                          .host = &active,
                          .threads = options_.threads,
                          .streams = options_.streams},
                         stats);
    }
    const NativeFunction& native = are_dense(function(), arguments) ? *dense_ : general();
    // A variant looks only at its own earlier calls.
    if (has_general_) {
      (&native == dense_.get() ? general_ : dense_)->check_calls(false);
    }
    const auto run_native = [&](runtime::Observer* observer) {
      active.observer = observer;
      try {
        return native.call(arguments, options, stats, &active);
      } catch (const RunError&) {
        std::rethrow_exception(active.failure ? active.failure : std::current_exception());
      }
    };
    if (options_.cross_check) {
      return run_checked({function(), native.lowered(), native.options(), arguments, options.stream,
                          [&](runtime::Observer& observer) { return run_native(&observer); }});
    }
    if (options_.profile) {
      Profile::Stopwatch stopwatch(profile_, native.lowered());
      return run_native(&stopwatch);
    }
    return run_native(nullptr);
  }

  // The code for arguments of any strides is compiled when the first such argument comes.
  const NativeFunction& general() {
    if (has_general_) {
      return *general_;
    }
    const runtime::ForkDelay delay;
    const std::scoped_lock lock(compiling_);
    if (general_ == nullptr) {
      Options options = options_;
      options.skip_passes.emplace_back("assume-dense-arguments");
      general_ = std::make_unique<NativeFunction>(*lower(function(), options), options);
      has_general_ = true;
    }
    return *general_;
  }

  Program program_;
  Options options_;
  Device device_;
  Externals externals_;
  Copier copier_;
  Profile profile_;
  std::optional<World> world_;
  double compile_seconds_ = 0;
  std::unique_ptr<const ir::Function> as_written_;
  std::unique_ptr<const NativeFunction> dense_;
  std::unique_ptr<const NativeFunction> general_;
  std::atomic<bool> has_general_ = false;
  std::mutex compiling_;
};

std::vector<Datum> Executable::operator()(std::span<const Datum> arguments) const {
  return call(arguments, {});
}

std::vector<Datum> Executable::call(std::span<const Datum> arguments,
                                    const CallOptions& options) const {
  Stats& stats = last_call();
  stats = {};
  if (owned_ == nullptr) {
    return state_->call(arguments, options, stats);
  }
  return owned_->call(arguments, options, state_->copier(), [&](std::span<const Datum> all) {
    return state_->call(all, options, stats);
  });
}

Stats& Executable::last_call() const {
  return owned_ != nullptr ? last_calls().of(owned_) : last_calls().of(state_);
}

Executable Executable::with_state(const std::map<std::string, Tensor, std::less<>>& initial) const {
  const ir::Function& function = state_->function();
  return Executable(
      state_, std::make_shared<OwnedState>(function, OwnedState::initial_values(function, initial),
                                           state_->device()));
}

Executable Executable::clone() const {
  return owned_ == nullptr
             ? *this
             : Executable(state_, std::make_shared<OwnedState>(
                                      state_->function(), owned_->initial(), state_->device()));
}

Tensor Executable::state(std::string_view name) const {
  if (owned_ == nullptr) {
    throw ArgumentError("this executable owns no state: see with_state");
  }
  return owned_->read(name);
}

void Executable::check_calls() const { state_->check_calls(true); }

const Program& Executable::program() const { return state_->program(); }

std::vector<OperationTime> Executable::profile() const { return state_->profile().times(); }

Device Executable::device() const { return state_->device(); }

std::shared_ptr<Communicator> Executable::communicator() const { return state_->communicator(); }

Stats Executable::stats() const { return state_->with_totals(last_call()); }

Executable compile(const Program& program, const Options& options) {
  // With `make_shared`, weak pointers keep the address taken.
  auto state = std::make_shared<Executable::State>(program, options);
  state->join_world();
  return Executable(std::move(state));
}

std::int64_t trim() { return runtime::release_workspaces() + runtime::cuda::release_queues(); }

}  // namespace hostjit
