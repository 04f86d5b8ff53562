#include "random/on_gpu.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/strides.hpp"
#include "cuda/census.hpp"
#include "hostjit/hostjit.hpp"
#include "random/dice.hpp"

namespace hostjit::testing {
namespace {

// A segment runs plainly, is captured, and is replayed; the last round moves the arguments.
constexpr int rounds_with_graphs = 4;

struct Way {
  Options options;
  bool has_own_stream;
  bool has_host_arguments;
};

Way choose_way(std::uint64_t seed, Device device) {
  Dice dice(~seed);
  Way way{{.device = name_of(device)}, dice.percent(50), dice.percent(15)};
  way.options.cuda = {.graphs = dice.percent(65), .checked = dice.percent(50)};
  way.options.split = seed % 4 == 0 ? 3 : 0;
  way.options.streams = static_cast<int>(seed % 3);
  if (dice.percent(25)) {
    way.options.skip_passes = {"reuse-buffers", "promote-allocas", "plan-memory"};
  }
  if (dice.percent(20)) {
    const std::vector<std::string> optional = optional_pass_names();
    way.options.skip_passes.push_back(optional[dice.below(optional.size())]);
  }
  return way;
}

std::string describe(const Way& way) {
  return fmt::format(
      "{} (graphs: {}, checked: {}, own stream: {}, host arguments: {}, without: {})",
      way.options.device, way.options.cuda.graphs, way.options.cuda.checked, way.has_own_stream,
      way.has_host_arguments, fmt::join(way.options.skip_passes, " "));
}

std::shared_ptr<void> new_stream(Device device) {
  const test::CurrentContext context(device.index);
  Stream stream = nullptr;
  test::cu("cuStreamCreate", &stream, 1);
  return {stream, [device](Stream made) {
            const test::CurrentContext again(device.index);
            test::cu("cuStreamDestroy", made);
          }};
}

// Replaces device tensors by host tensors that overlap in the same way, and have the same owners.
// Returns the memory of those.
std::vector<Tensor> mirror_on_host(std::vector<Tensor*> tensors, Stream stream) {
  std::erase_if(tensors, [](const Tensor* tensor) {
    return tensor->device().is_cpu() || tensor->element_count() == 0;
  });
  std::vector<Tensor> mirrors;
  for (const auto& [range, members] : clusters_of(std::move(tensors))) {
    const Tensor bytes(DType::u8, std::bit_cast<void*>(range.begin),
                       std::array{static_cast<std::int64_t>(range.bytes())}, {}, {},
                       members.front()->device());
    void* start = mirrors.emplace_back(copy_to(bytes, {}, stream)).data();
    for (Tensor* tensor : members) {
      *tensor = relocated(*tensor, range, start, tensor->owner(), {});
    }
  }
  return mirrors;
}

class Trial {
 public:
  Trial(const Reference& reference, const Way& way)
      : reference_(reference),
        way_(way),
        executable_(compile(parse(reference.sample().text), way.options)),
        stream_(way.has_own_stream ? new_stream(executable_.device()) : nullptr) {}

  // Throws at the first difference. Returns the number of kernels.
  std::int64_t run() {
    const int rounds = way_.options.cuda.graphs ? rounds_with_graphs : 1;
    for (std::size_t number = 0; number < reference_.outcomes().size(); ++number) {
      for (int round = 1; round <= rounds; ++round) {
        const Outcome actual = observe(reference_.sample().calls[number], round + 1 == rounds);
        if (const auto found = difference(reference_.outcomes()[number], actual)) {
          throw std::runtime_error(fmt::format("call {}, round {}: {}", number, round, *found));
        }
      }
    }
    return executable_.stats().kernels;
  }

 private:
  Outcome observe(const Call& call, bool keeps_addresses_taken) {
    std::vector<Tensor> storages;
    storages.reserve(call.storages.size());
    for (const Tensor& storage : call.storages) {
      storages.push_back(way_.has_host_arguments
                             ? storage.clone()
                             : copy_to(storage, executable_.device(), stream_.get()));
    }
    Outcome outcome;
    std::vector<Datum> results;
    try {
      results = executable_.call(make_arguments(call, storages), {.stream = stream_.get()});
      executable_.check_calls();
    } catch (const Error& error) {
      outcome.error = error.what();
      if (outcome.error->find("CUDA_ERROR") != std::string::npos ||
          outcome.error->find("CUBLAS_STATUS") != std::string::npos) {
        outcome.fault = outcome.error;
      }
    }
    if (keeps_addresses_taken) {
      kept_.insert(kept_.end(), storages.begin(), storages.end());
      kept_.insert(kept_.end(), results.begin(), results.end());
    }
    if (!outcome.error) {
      read_back(outcome, results, storages);
    }
    if (executable_.stats().live_bytes != 0) {
      outcome.fault = fmt::format("{} bytes are still live", executable_.stats().live_bytes);
    }
    return outcome;
  }

  void read_back(Outcome& outcome, std::vector<Datum>& results,
                 std::vector<Tensor>& storages) const {
    std::vector<Tensor*> tensors(storages.size());
    std::ranges::transform(storages, tensors.begin(), [](Tensor& storage) { return &storage; });
    for (Datum& result : results) {
      if (auto* tensor = std::get_if<Tensor>(&result)) {
        tensors.push_back(tensor);
      }
    }
    const std::vector<Tensor> mirrors = mirror_on_host(tensors, stream_.get());
    record(outcome, reference_.sample(), results, storages);
  }

  const Reference& reference_;
  const Way& way_;
  Executable executable_;
  std::shared_ptr<void> stream_;
  std::vector<Datum> kept_;
};

}  // namespace

std::optional<Finding> check_seed_on_gpu(std::uint64_t seed, Device device, Tally& tally) {
  const Way way = choose_way(seed, device);
  Finding place{describe(way), "", ""};
  try {
    const Reference reference(generate(seed));
    tally.add(reference);
    std::int64_t kernels = 0;
    const std::string leaks = test::leaks_of([&] { kernels = Trial(reference, way).run(); });
    tally.kernels += kernels;
    if (leaks.empty()) {
      return std::nullopt;
    }
    place.message = "it leaves " + leaks;
  } catch (const std::exception& error) {
    place.message = error.what();
  }
  // A fault is sticky, and would fail every later seed.
  if (void* reset = test::driver_symbol("stand_in_reset")) {
    reinterpret_cast<decltype(&stand_in_reset)>(reset)();
  }
  return place;
}

}  // namespace hostjit::testing
