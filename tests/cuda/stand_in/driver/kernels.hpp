// A kernel launch, checked and with its arguments copied, for a stream or a graph.
#pragma once

#include "driver/machine.hpp"

namespace stand_in {

// `CUDA_KERNEL_NODE_PARAMS_v2`.
struct LaunchRequest {
  Handle function;
  ptx::Extents grid;
  ptx::Extents block;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  Handle library_kernel;
  Handle context;
};

Action launch_action(const LaunchRequest& request, const Context& context);

}  // namespace stand_in
