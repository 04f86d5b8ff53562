#include "engine/rank_call.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "engine/active_call.hpp"
#include "hostjit/error.hpp"
#include "runtime/comm/mpi.hpp"
#include "runtime/comm/nccl.hpp"
#include "runtime/comm/waiting.hpp"
#include "runtime/cuda/driver.hpp"

namespace hostjit {

// What the executables that use one communicator have in common.
struct Communicator::Shared {
  std::recursive_mutex turn;
  std::optional<std::string> loss;  // why it was aborted
  std::shared_ptr<Communicator> nccl;
};

Communicator::Communicator() : shared_(std::make_unique<Shared>()) {}

Communicator::~Communicator() = default;

namespace {

using ir::Opcode;
using Kind = Collective::Kind;

Kind kind_of(Opcode opcode) {
  return opcode == Opcode::all_reduce       ? Kind::all_reduce
         : opcode == Opcode::all_gather     ? Kind::all_gather
         : opcode == Opcode::reduce_scatter ? Kind::reduce_scatter
                                            : Kind::broadcast;
}

Tensor flat(const Tensor& tensor) {
  return {tensor.dtype(), tensor.data(), std::array{tensor.element_count()}, {}, {},
          tensor.device()};
}

Tensor bytes_at(void* data, std::size_t count) {
  return {DType::u8, data, std::array{static_cast<std::int64_t>(count)}};
}

// Sums and products wrap, as those of `i64` do.
std::int64_t reduced(std::span<const Intent> intents, Collective::Reduction reduction) {
  using enum Collective::Reduction;
  std::int64_t total = intents.front().own;
  for (const Intent& intent : intents.subspan(1)) {
    const auto left = static_cast<std::uint64_t>(total);
    const auto right = static_cast<std::uint64_t>(intent.own);
    total = reduction == max ? std::max(total, intent.own)
            : reduction == min
                ? std::min(total, intent.own)
                : static_cast<std::int64_t>(reduction == sum ? left + right : left * right);
  }
  return total;
}

void copy_alone(const Tensor& from, const Tensor& to, Stream stream) {
  const auto bytes = static_cast<std::size_t>(from.element_count() * size_of(from.dtype()));
  if (from.device().is_cpu()) {
    std::memcpy(to.data(), from.data(), bytes);
  } else {
    runtime::cuda::driver().copy(to.data(), from.data(), bytes, stream);
  }
}

}  // namespace

std::optional<World> World::of(const ir::Function& function, const Options& options) {
  const auto first = std::ranges::find_if(function.operations(), ir::uses_ranks);
  if (first == function.operations().end()) {
    return std::nullopt;
  }
  try {
    return World{options.communicator != nullptr ? options.communicator : launched_world(),
                 std::chrono::duration<double>(options.rank_timeout),
                 std::ranges::any_of(function.operations(), ir::is_collective)};
  } catch (const Error& error) {
    function.fail(first->location, error.what());
  }
}

RankCall::RankCall(const World& world, const ir::Source& source, const CallOptions& options)
    : world_(world), communicator_(world.communicator.get()), source_(source), options_(options) {
  if (communicator_ == nullptr || !world.has_collectives) {
    return;
  }
  turn_ = std::unique_lock(communicator_->shared_->turn, std::defer_lock);
  const auto has_turn = [&] {
    if (!turn_.try_lock()) {
      check_not_cancelled(options_, source_);
    }
    return turn_.owns_lock();
  };
  if (!ask_until(deadline(), has_turn)) {
    refuse(fmt::format("another call has held the communicator for {} s (rank_timeout)",
                       world_.timeout.count()));
  }
  if (const std::optional<std::string>& loss = communicator_->shared_->loss) {
    refuse("the ranks lost contact in an earlier call: " + *loss);
  }
}

template <typename Work>
void RankCall::in_contact(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    lose_contact(is_asking_caller_ ? "it was stopped while it waited for them" : error.what());
    if (is_asking_caller_) {
      throw;
    }
    std::throw_with_nested(RunError(source_.render(
        location_, fmt::format("rank {} of {} has lost contact with the others: {}",
                               communicator_->rank(), communicator_->size(), error.what()))));
  } catch (...) {
    lose_contact("it was interrupted");
    throw;
  }
}

std::int64_t RankCall::perform(const interp::RankStep& step, Stream stream) {
  if (step.opcode == Opcode::rank) {
    return communicator_ != nullptr ? communicator_->rank() : 0;
  }
  if (step.opcode == Opcode::world_size) {
    return communicator_ != nullptr ? communicator_->size() : 1;
  }
  location_ = step.location;
  if (is_settled_) {
    refuse("an earlier collective has failed");
  }
  if (!step.tensors) {
    return reduced(agree(Intent::of(step)), step.reduction);
  }
  if (step.phase != ir::Phase::wait) {
    start(step, *step.tensors, stream);
  }
  if (step.phase != ir::Phase::start) {
    wait(*step.tensors, stream);
  }
  return 0;
}

std::vector<Intent> RankCall::agree(const Intent& intent) {
  std::vector intents(
      communicator_ != nullptr ? static_cast<std::size_t>(communicator_->size()) : 1, intent);
  if (communicator_ != nullptr) {
    Intent own = intent;
    in_contact([&] {
      run_on_host({Kind::all_gather, bytes_at(&own, sizeof(own)),
                   bytes_at(intents.data(), intents.size() * sizeof(own)),
                   std::vector<std::int64_t>(intents.size(), sizeof(own))});
    });
  }
  if (const std::optional<std::string> reason = disagreement(intents)) {
    is_settled_ = true;
    refuse(*reason);
  }
  return intents;
}

void RankCall::start(const interp::RankStep& step, const interp::RankStep::Tensors& tensors,
                     Stream stream) {
  const std::vector<Intent> intents = agree(Intent::of(step));
  const Tensor& whole = step.opcode == Opcode::all_gather ? tensors.output : tensors.input;
  if (whole.element_count() == 0) {
    return;
  }
  if (communicator_ == nullptr) {
    return copy_alone(tensors.input, tensors.output, stream);
  }
  Collective collective{.kind = kind_of(step.opcode),
                        .input = flat(tensors.input),
                        .output = flat(tensors.output),
                        .reduction = step.reduction,
                        .root = static_cast<int>(step.value),
                        .stream = stream};
  if (collective.kind == Kind::all_gather || collective.kind == Kind::reduce_scatter) {
    const std::int64_t each =
        whole.element_count() / whole.shape()[static_cast<std::size_t>(step.dim)];
    collective.counts.resize(intents.size());
    std::ranges::transform(intents, collective.counts.begin(),
                           [&](const Intent& intent) { return intent.own * each; });
  }
  in_contact([&] {
    std::erase_if(flights_, [](const Flight& flight) {
      return flight.is_delivered && flight.transfer->test();
    });
    flights_.reserve(flights_.size() + 1);
    Communicator& carrier = carrier_for(whole.device());
    collective.deadline = deadline();
    flights_.push_back({carrier.start(collective), tensors.input.data(), tensors.output.data(),
                        !whole.device().is_cpu()});
  });
}

// On a GPU only the stream waits. Whether the collective succeeded shows at the end of the call.
void RankCall::wait(const interp::RankStep::Tensors& tensors, Stream stream) {
  for (Flight& flight : flights_) {
    if (flight.is_delivered || flight.input != tensors.input.data() ||
        flight.output != tensors.output.data()) {
      continue;
    }
    in_contact([&] {
      if (!flight.on_gpu) {
        await(*flight.transfer);
      }
      flight.transfer->deliver(stream);
    });
    flight.is_delivered = true;
  }
  std::erase_if(flights_,
                [](const Flight& flight) { return flight.is_delivered && !flight.on_gpu; });
}

void RankCall::abandon(Stream stream) noexcept {
  try {
    for (const Flight& flight : flights_) {
      if (flight.on_gpu && !flight.is_delivered) {
        flight.transfer->deliver(stream);
      }
    }
  } catch (const std::exception& error) {
    lose_contact(error.what());
  }
}

void RankCall::finish() { close({}); }

void RankCall::fail(std::string_view reason) noexcept {
  try {
    close(Intent::failing(reason));
  } catch (...) {
    // The call reports its own failure.
    return;
  }
}

void RankCall::close(const Intent& intent) {
  if (!turn_.owns_lock() || communicator_->shared_->loss) {
    return;
  }
  in_contact([&] {
    std::ranges::for_each(flights_, [&](const Flight& flight) { await(*flight.transfer); });
  });
  flights_.clear();
  location_ = {};
  if (!is_settled_) {
    agree(intent);
  }
}

Communicator& RankCall::carrier_for(Device device) {
  if (device.is_cpu() || communicator_->takes_device_tensors()) {
    return *communicator_;
  }
  std::shared_ptr<Communicator>& nccl = communicator_->shared_->nccl;
  if (nccl == nullptr) {
    NcclId own = communicator_->rank() == 0 ? new_nccl_id() : NcclId();
    NcclId id;
    run_on_host({Kind::broadcast, bytes_at(&own, sizeof(own)), bytes_at(&id, sizeof(id))});
    nccl = join_nccl(id, communicator_->rank(), communicator_->size(), device, deadline());
  }
  return *nccl;
}

void RankCall::run_on_host(Collective collective) {
  collective.deadline = deadline();
  const std::unique_ptr<Transfer> transfer = communicator_->start(collective);
  await(*transfer);
  transfer->deliver(nullptr);
}

void RankCall::await(Transfer& transfer) {
  const auto has_ended = [&] {
    if (transfer.test()) {
      return true;
    }
    is_asking_caller_ = true;
    check_not_cancelled(options_, source_, location_);
    is_asking_caller_ = false;
    return false;
  };
  if (!ask_until(deadline(), has_ended)) {
    throw Error(fmt::format("a rank has not answered within {} s (rank_timeout), and may have died",
                            world_.timeout.count()));
  }
}

std::chrono::steady_clock::time_point RankCall::deadline() const {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<std::chrono::steady_clock::duration>(world_.timeout);
}

void RankCall::lose_contact(std::string_view reason) noexcept {
  is_settled_ = true;
  Communicator::Shared& shared = *communicator_->shared_;
  if (!shared.loss) {
    shared.loss = reason.substr(0, reason.find('\n'));
    if (shared.nccl != nullptr) {
      shared.nccl->abort();
    }
    communicator_->abort();
  }
}

void RankCall::refuse(std::string_view message) const {
  throw RunError(source_.render(location_, message));
}

}  // namespace hostjit
