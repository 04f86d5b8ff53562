// Collectives on GPUs, by NCCL.
#pragma once

#include <chrono>
#include <memory>

#include "hostjit/communicator.hpp"
#include "runtime/cuda/nccl.hpp"

namespace hostjit {

using runtime::cuda::NcclId;

// One rank makes it, and all join with it.
NcclId new_nccl_id();
std::shared_ptr<Communicator> join_nccl(const NcclId& id, int rank, int size, Device device,
                                        std::chrono::steady_clock::time_point deadline);

}  // namespace hostjit
