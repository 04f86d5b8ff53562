#include "runtime/cuda/module.hpp"

#include <array>
#include <bit>

#include "runtime/cuda/queues.hpp"

namespace hostjit::runtime::cuda {

Module::Module(Gpu& gpu, const std::string& ptx) : gpu_(gpu) {
  std::array<char, 4096> log{};
  std::array options{jit_error_log, jit_error_log_bytes};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
  const std::scoped_lock lock(gpu.capture_mutex());
  const int status = driver().load_module.unchecked()(&module_, ptx.c_str(), options.size(),
                                                      options.data(), values.data());
  if (status != 0) {
    throw RunError(driver().load_module.failure(status) + (log[0] != 0 ? "\n" : "") + log.data());
  }
}

Handle Module::function(const std::string& name) const {
  Handle function = nullptr;
  driver().module_function(&function, module_, name.c_str());
  return function;
}

Module::~Module() {
  gpu_.clean_up([&] {
    wait_for_queues(gpu_);
    const std::scoped_lock lock(gpu_.capture_mutex());
    driver().unload_module(module_);
  });
}

}  // namespace hostjit::runtime::cuda
