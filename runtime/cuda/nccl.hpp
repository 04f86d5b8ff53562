// The part of NCCL that hostjit uses, as of version 2.14. It is declared here so that NCCL is not
// needed to build; tests/cuda/headers compares it with NVIDIA's header.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "runtime/cuda/driver.hpp"

namespace hostjit::runtime::cuda {

inline constexpr int nccl_in_progress = 7;
// In the order of `DType`. Reductions are numbered as in `Collective::Reduction`.
inline constexpr std::array nccl_types{7, 8, 6, 9, 0, 1, 2, 4, 1};

struct NcclId {
  std::array<char, 128> bytes{};
};

// NCCL reads `size` bytes of it, and only the fields that `version` had.
struct NcclConfig {
  std::size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = 0;
  int cluster_size = std::numeric_limits<int>::min();  // not set
};

struct Nccl {
  using Size = std::size_t;

  const Library& library;

  Function<NcclId*> new_id{library, "ncclGetUniqueId"};
  Function<Handle*, int, NcclId, int, NcclConfig*> init{library, "ncclCommInitRankConfig"};
  Function<Handle> abort{library, "ncclCommAbort"};
  Function<Handle, int*> state{library, "ncclCommGetAsyncError"};
  Function<Handle, int*> rank{library, "ncclCommUserRank"};
  Function<Handle, int*> size{library, "ncclCommCount"};
  Function<Handle, int*> device{library, "ncclCommCuDevice"};
  Function<> begin_group{library, "ncclGroupStart"};
  Function<> end_group{library, "ncclGroupEnd"};
  Function<const void*, void*, Size, int, int, Handle, Handle> all_reduce{library, "ncclAllReduce"};
  Function<const void*, void*, Size, int, Handle, Handle> all_gather{library, "ncclAllGather"};
  Function<const void*, void*, Size, int, int, Handle, Handle> reduce_scatter{library,
                                                                              "ncclReduceScatter"};
  Function<const void*, void*, Size, int, int, Handle, Handle> broadcast{library, "ncclBroadcast"};
  Function<const void*, void*, Size, int, int, int, Handle, Handle> reduce{library, "ncclReduce"};
};

// Opens it on first use. Throws an `Error` that says why there is none.
const Nccl& nccl();

}  // namespace hostjit::runtime::cuda
