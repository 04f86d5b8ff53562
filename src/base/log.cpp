#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>
#include <string>

namespace hostjit {
namespace {

// Not in spdlog's registry, which belongs to the embedder.
spdlog::logger make_logger() {
  const char* setting = std::getenv("HOSTJIT_LOG");
  std::string level = setting != nullptr ? setting : "off";
  std::ranges::transform(level, level.begin(), [](unsigned char c) { return std::tolower(c); });
  spdlog::logger logger("hostjit", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_level(spdlog::level::from_str(level));
  return logger;
}

// Never destroyed: other threads may still log while the process exits.
spdlog::logger& logger() {
  static spdlog::logger& instance = *new spdlog::logger(make_logger());
  return instance;
}

}  // namespace

void warn(std::string_view message) { fmt::print(stderr, "hostjit: warning: {}\n", message); }

void log_warning(std::string_view message) { logger().warn("{}", message); }

void log_time(std::string_view phase, std::chrono::duration<double, std::milli> time) {
  logger().debug("{}: {:.3f} ms", phase, time.count());
}

void PhaseTimer::lap(std::string_view phase) {
  const auto now = std::chrono::steady_clock::now();
  log_time(phase, now - start_);
  start_ = now;
}

}  // namespace hostjit
