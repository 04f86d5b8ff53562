#include "engine/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "engine/program_access.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"
#include "passes/pipeline.hpp"
#include "passes/precision.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit {
namespace {

constexpr int max_threads = 1024;
constexpr int max_streams = 64;
constexpr double max_rank_timeout = 1e9;

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::optional<int> number_after(std::string_view text, std::string_view prefix) {
  if (!text.starts_with(prefix)) {
    return std::nullopt;
  }
  int number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + prefix.size(), last, number);
  return error == std::errc() && end == last && number >= 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

Device device_named(std::string_view name) {
  const std::string text = lower_case(name);
  if (text == "cpu" || text == "cuda") {
    return {text == "cpu" ? Device::Kind::cpu : Device::Kind::cuda};
  }
  const std::optional<int> index = number_after(text, "cuda:");
  if (!index) {
    throw ProgramError(
        fmt::format("there is no device '{}'; use 'cpu', 'cuda' or one like 'cuda:1'", name));
  }
  return {Device::Kind::cuda, *index};
}

int named_architecture(const Options& options) {
  std::string text = lower_case(options.cuda.architecture);
  // Code for the plain target also runs on these.
  if (text.ends_with('a') || text.ends_with('f')) {
    text.pop_back();
  }
  const std::optional<int> number = number_after(text, "sm_");
  if (number.value_or(0) == 0) {
    throw ProgramError(fmt::format("there is no GPU architecture '{}'; use one like 'sm_90'",
                                   options.cuda.architecture));
  }
  return number.value_or(0);
}

passes::Target target_of(const Options& options) {
  return {.gpu = !device_named(options.device).is_cpu(),
          .isa = runtime::isa(),
          .split = options.split,
          .has_thin_matmul = options.cuda.thin_rows > 0};
}

void check_options(const Options& options) {
  if (!device_named(options.device).is_cpu() && options.engine == Engine::interp) {
    throw ProgramError("the interpreter runs only on the CPU");
  }
  if (options.threads < 0 || options.threads > max_threads) {
    throw ProgramError(fmt::format("threads must be from 1 to {}, or 0 for the default, but is {}",
                                   max_threads, options.threads));
  }
  if (options.cuda.thin_rows < 0 || options.cuda.thin_rows > runtime::cuda::max_thin_rows) {
    throw ProgramError(fmt::format("thin_rows must be from 0 to {}, but is {}",
                                   runtime::cuda::max_thin_rows, options.cuda.thin_rows));
  }
  if (options.streams < 0 || options.streams > max_streams) {
    throw ProgramError(fmt::format("streams must be from 1 to {}, or 0 for the default, but is {}",
                                   max_streams, options.streams));
  }
  if (!(options.rank_timeout > 0 && options.rank_timeout <= max_rank_timeout)) {
    throw ProgramError(fmt::format("rank_timeout must be above 0 and at most {} seconds, but is {}",
                                   max_rank_timeout, options.rank_timeout));
  }
  if (options.split < 0) {
    throw ProgramError("split cannot be negative");
  }
  if (options.memory_limit.value_or(0) < 0) {
    throw ProgramError("memory_limit cannot be negative");
  }
}

Program at_precision(const Program& program, const Options& options) {
  auto lowered = passes::quantize(ProgramAccess::body(program), options.precision);
  return lowered != nullptr ? ProgramAccess::make(std::move(lowered)) : program;
}

std::unique_ptr<ir::Function> lower(const ir::Function& function, const Options& options) {
  check_options(options);
  return passes::run(function, passes::pipeline(options.skip_passes), {}, target_of(options));
}

}  // namespace hostjit
