#include "runtime/comm/nccl.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "runtime/comm/waiting.hpp"
#include "runtime/cuda/gpu.hpp"

namespace hostjit {
namespace {

namespace cuda = runtime::cuda;
using cuda::driver;
using cuda::Handle;
using cuda::nccl;
using Clock = std::chrono::steady_clock;
using Kind = Collective::Kind;

constexpr std::chrono::milliseconds watch_period{20};
constexpr const char* too_late =
    "NCCL has not finished within rank_timeout, and a rank may have died";

int number_of(const cuda::Function<Handle, int*>& question, Handle comm) {
  int number = 0;
  question(comm, &number);
  return number;
}

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * size_of(tensor.dtype()));
}

// Calls a function that may go on in the background.
template <typename Function, typename... Arguments>
void begin(const Function& function, Arguments... arguments) {
  const int status = function.unchecked()(arguments...);
  function.check(status == cuda::nccl_in_progress ? 0 : status);
}

// Whether no call is under way in the background. Throws if NCCL has met an error.
bool is_idle(Handle comm) {
  const int state = number_of(nccl().state, comm);
  if (state != 0 && state != cuda::nccl_in_progress) {
    throw Error("NCCL reports: " + nccl().library.describe(state));
  }
  return state == 0;
}

void await_idle(Handle comm, Clock::time_point deadline) {
  if (!ask_until(deadline, [&] { return is_idle(comm); })) {
    throw Error(too_late);
  }
}

// NCCL gathers and scatters only equal parts. Others are a group with one call for each.
void issue_uneven(const Collective& collective, void* input, void* output, Handle comm,
                  Stream stream) {
  const DType dtype = collective.input.dtype();
  const int type = cuda::nccl_types.at(static_cast<std::size_t>(dtype));
  const bool gathers = collective.kind == Kind::all_gather;
  auto* part = static_cast<std::byte*>(gathers ? output : input);
  nccl().begin_group();
  try {
    for (int root = 0; root < std::ssize(collective.counts); ++root) {
      const std::int64_t count = collective.counts[static_cast<std::size_t>(root)];
      const auto size = static_cast<std::size_t>(count);
      if (count > 0 && gathers) {
        begin(nccl().broadcast, input, part, size, type, root, comm, stream);
      } else if (count > 0) {
        begin(nccl().reduce, part, output, size, type, static_cast<int>(collective.reduction), root,
              comm, stream);
      }
      part += count * size_of(dtype);
    }
  } catch (const Error&) {
    nccl().end_group.unchecked()();
    throw;
  }
  begin(nccl().end_group);
}

void issue(const Collective& collective, void* input, void* output, Handle comm, Stream stream) {
  if (std::ranges::adjacent_find(collective.counts, std::not_equal_to()) !=
      collective.counts.end()) {
    return issue_uneven(collective, input, output, comm, stream);
  }
  const auto count = static_cast<std::size_t>(
      std::min(collective.input.element_count(), collective.output.element_count()));
  const int type = cuda::nccl_types.at(static_cast<std::size_t>(collective.input.dtype()));
  const auto reduction = static_cast<int>(collective.reduction);
  switch (collective.kind) {
    case Kind::all_reduce:
      return begin(nccl().all_reduce, input, output, count, type, reduction, comm, stream);
    case Kind::all_gather:
      return begin(nccl().all_gather, input, output, count, type, comm, stream);
    case Kind::reduce_scatter:
      return begin(nccl().reduce_scatter, input, output, count, type, reduction, comm, stream);
    case Kind::broadcast:
      return begin(nccl().broadcast, input, output, count, type, collective.root, comm, stream);
  }
}

// Collectives run in order on a stream of its own. A kernel whose peer has died never ends, and the
// caller may be inside the driver waiting for it, so a thread watches the deadlines and aborts.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Handle comm, cuda::Gpu& gpu, bool is_owned)
      : comm_(comm),
        gpu_(gpu),
        is_owned_(is_owned),
        rank_(number_of(nccl().rank, comm)),
        size_(number_of(nccl().size, comm)),
        stream_(gpu.new_stream()),
        ready_(gpu.new_event()),
        watcher_([this] { watch(); }) {}

  ~NcclCommunicator() override {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    // Unlike `ncclCommDestroy`, this does not wait for the other ranks. No work is left.
    if (is_owned_) {
      give_up("the communicator is gone");
    }
    lock.unlock();
    changed_.notify_all();
    watcher_.join();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool takes_device_tensors() const override { return true; }

  std::unique_ptr<Transfer> start(const Collective& collective) override {
    const cuda::Gpu::Scope scope(gpu_);
    auto transfer = std::make_unique<Queued>(*this, collective.output);
    void* input = collective.input.data();
    void* output = collective.output.data();
    if (collective.input.device().is_cpu()) {
      const std::size_t sent = bytes_of(collective.input);
      transfer->staged = gpu_.allocate_shared(
          static_cast<std::int64_t>(sent + bytes_of(collective.output)), stream_.get());
      output = transfer->staged.get();
      input = static_cast<std::byte*>(output) + bytes_of(collective.output);
      if (sent > 0) {
        driver().upload(input, collective.input.data(), sent, stream_.get());
      }
    } else if (collective.input.device() == gpu_.device()) {
      driver().record_event(ready_.get(), collective.stream);
      driver().order_after(stream_.get(), ready_.get(), 0);
    } else {
      throw Error(fmt::format("the communicator is for {}, but the program runs on {}",
                              name_of(gpu_.device()), name_of(collective.input.device())));
    }
    const std::scoped_lock lock(mutex_);
    check_not_aborted();
    issue(collective, input, output, comm_, stream_.get());
    await_idle(comm_, collective.deadline);
    driver().record_event(transfer->ended->get(), stream_.get());
    watched_.push_back({transfer->ended, collective.deadline});
    changed_.notify_all();
    return transfer;
  }

  void abort() noexcept override {
    const std::scoped_lock lock(mutex_);
    give_up("the communicator has been aborted");
  }

 private:
  struct Queued final : Transfer {
    Queued(NcclCommunicator& communicator, Tensor destination)
        : owner(communicator),
          output(std::move(destination)),
          ended(std::make_shared<cuda::Owned>(owner.gpu_.new_event())) {}

    // An abort ends the kernel too, and leaves no result.
    bool test() override {
      const cuda::Gpu::Scope scope(owner.gpu_);
      const std::scoped_lock lock(owner.mutex_);
      owner.check_not_aborted();
      const bool has_ended = cuda::has_finished(*ended);
      return is_idle(owner.comm_) && has_ended;
    }

    void deliver(Stream stream) override {
      const cuda::Gpu::Scope scope(owner.gpu_);
      if (staged == nullptr) {
        driver().order_after(stream, ended->get(), 0);
      } else if (bytes_of(output) > 0) {
        driver().download(output.data(), staged.get(), bytes_of(output), owner.stream_.get());
        driver().wait_for_stream(owner.stream_.get());
      }
    }

    NcclCommunicator& owner;
    Tensor output;
    std::shared_ptr<cuda::Owned> ended;
    std::shared_ptr<void> staged;  // for host tensors: the output, then the input
  };

  struct Watched {
    std::shared_ptr<cuda::Owned> ended;
    Clock::time_point deadline;
  };

  void watch() noexcept {
    std::unique_lock lock(mutex_);
    while (!is_closing_) {
      changed_.wait(lock, [&] { return is_closing_ || !watched_.empty(); });
      changed_.wait_for(lock, watch_period, [&] { return is_closing_; });
      try {
        look();
      } catch (const std::exception& error) {
        give_up(error.what());
      }
    }
  }

  void look() {
    if (watched_.empty() || is_closing_) {
      return;
    }
    const cuda::Gpu::Scope scope(gpu_);
    while (!watched_.empty() && cuda::has_finished(*watched_.front().ended)) {
      watched_.pop_front();
    }
    if (!watched_.empty()) {
      is_idle(comm_);
      if (Clock::now() >= watched_.front().deadline) {
        throw Error(too_late);
      }
    }
  }

  // These two need the lock.
  void give_up(const char* reason) noexcept {
    if (loss_.empty()) {
      loss_ = reason;
      gpu_.clean_up([&] { nccl().abort(comm_); });
    }
    watched_.clear();
  }

  void check_not_aborted() const {
    if (!loss_.empty()) {
      throw Error(loss_);
    }
  }

  Handle comm_;
  cuda::Gpu& gpu_;
  bool is_owned_;
  int rank_;
  int size_;
  cuda::Owned stream_;
  cuda::Owned ready_;

  std::mutex mutex_;  // no other call of NCCL may be under way during an abort
  std::condition_variable changed_;
  std::deque<Watched> watched_;
  std::string loss_;
  bool is_closing_ = false;
  std::thread watcher_;
};

}  // namespace

NcclId new_nccl_id() {
  NcclId id;
  nccl().new_id(&id);
  return id;
}

std::shared_ptr<Communicator> join_nccl(const NcclId& id, int rank, int size, Device device,
                                        Clock::time_point deadline) {
  cuda::Gpu& gpu = cuda::Gpu::get(device.index);
  const cuda::Gpu::Scope scope(gpu);
  cuda::NcclConfig config;
  Handle comm = nullptr;
  try {
    begin(nccl().init, &comm, size, id, rank, &config);
    await_idle(comm, deadline);
    return std::make_shared<NcclCommunicator>(comm, gpu, true);
  } catch (const std::exception&) {
    if (comm != nullptr) {
      nccl().abort.unchecked()(comm);
    }
    throw;
  }
}

std::shared_ptr<Communicator> nccl_communicator(void* comm) {
  if (comm == nullptr) {
    throw Error("the NCCL communicator is null");
  }
  cuda::Gpu& gpu = cuda::Gpu::get(number_of(nccl().device, comm));
  const cuda::Gpu::Scope scope(gpu);
  return std::make_shared<NcclCommunicator>(comm, gpu, false);
}

}  // namespace hostjit
