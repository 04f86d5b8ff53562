// One call's dealings with the other ranks. They compare intents before each collective and once
// at the end, so the call fails on all of them or on none, and they stay in step for the next.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/agreement.hpp"
#include "hostjit/executable.hpp"

namespace hostjit {

// The ranks of one executable.
struct World {
  // Nothing if the function has no operation on ranks. Throws a `ProgramError`.
  static std::optional<World> of(const ir::Function& function, const Options& options);

  std::shared_ptr<Communicator> communicator;  // null for a world of one
  std::chrono::duration<double> timeout;
  bool has_collectives;
};

class RankCall {
 public:
  // Waits for other calls that use the communicator.
  RankCall(const World& world, const ir::Source& source, const CallOptions& options);

  // Gives the value of an operation that has a scalar one.
  std::int64_t perform(const interp::RankStep& step, Stream stream);
  // Before a failed call gives up its buffers: orders `stream` behind the collectives that use
  // them.
  void abandon(Stream stream) noexcept;

  // Every call ends in one of these. The first throws if another rank's call has failed.
  void finish();
  void fail(std::string_view reason) noexcept;

 private:
  struct Flight {
    std::unique_ptr<Transfer> transfer;
    const void* input;
    const void* output;
    bool on_gpu;
    bool is_delivered = false;
  };

  std::vector<Intent> agree(const Intent& intent);
  void start(const interp::RankStep& step, const interp::RankStep::Tensors& tensors, Stream stream);
  void wait(const interp::RankStep::Tensors& tensors, Stream stream);
  void close(const Intent& intent);

  Communicator& carrier_for(Device device);
  void run_on_host(Collective collective);
  void await(Transfer& transfer);
  std::chrono::steady_clock::time_point deadline() const;
  // Runs work that uses the communicator, and gives that up if the work throws.
  template <typename Work>
  void in_contact(const Work& work);
  void lose_contact(std::string_view reason) noexcept;
  [[noreturn]] void refuse(std::string_view message) const;

  const World& world_;
  Communicator* communicator_;
  const ir::Source& source_;
  const CallOptions& options_;
  std::unique_lock<std::recursive_mutex> turn_;
  std::vector<Flight> flights_;
  ir::Location location_;
  // Every rank knows that the call has failed, or cannot be told.
  bool is_settled_ = false;
  // What is thrown meanwhile is a cancellation, and passes out as it is.
  bool is_asking_caller_ = false;
};

}  // namespace hostjit
