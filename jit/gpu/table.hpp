// The table by which host code names a kernel: an entry for each launch in the text, and one for
// each chain. See `runtime::cuda::Kernel`.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace hostjit::jit {

struct GpuEntry {
  std::string name;
  std::size_t words = 0;
  std::optional<std::size_t> chain = {};
  std::size_t place = 0;
  bool is_head = false;
};

}  // namespace hostjit::jit
