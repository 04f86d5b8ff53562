#include "api/options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hostjit/error.hpp"
#include "passes/pipeline.hpp"

namespace hostjit {
namespace {

constexpr int max_threads = 1024;

}  // namespace

void check_options(const Options& options) {
  std::string device = options.device;
  std::ranges::transform(device, device.begin(), [](unsigned char c) { return std::tolower(c); });
  if (device == "cuda" || device.starts_with("cuda:")) {
    throw ProgramError(fmt::format("device '{}' is not available: this build has no CUDA back end",
                                   options.device));
  }
  if (device != "cpu") {
    throw ProgramError(fmt::format("there is no device '{}'; use 'cpu'", options.device));
  }
  if (options.threads < 0 || options.threads > max_threads) {
    throw ProgramError(fmt::format("threads must be from 1 to {}, or 0 for the default, but is {}",
                                   max_threads, options.threads));
  }
  if (options.memory_limit.value_or(0) < 0) {
    throw ProgramError("memory_limit cannot be negative");
  }
}

std::unique_ptr<ir::Function> lower(const ir::Function& function, const Options& options) {
  check_options(options);
  return passes::run(function, passes::pipeline(options.skip_passes));
}

}  // namespace hostjit
