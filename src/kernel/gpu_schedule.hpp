// How a GPU's threads share out a kernel's axes, and which of several ways suits which sizes.
//
// An item is one point of the kept axes, or one vector of them if the lanes run along a kept axis.
// With reduced axes, a team of threads takes each item.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernel/gpu_vectors.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::kernel {

inline constexpr int warp_size = 32;
inline constexpr int tile_side = 32;

// All that decides a kernel's code, beside its `Signature`.
struct GpuSchedule {
  enum class Kind : std::uint8_t {
    elements,  // no reduced axis
    tiles,     // likewise, but the `tiled` loads are transposed in shared memory
    rows,      // a team is neighbouring threads
    columns,   // neighbouring threads are in different teams
  };

  Kind kind = Kind::elements;
  GpuVectors vectors = {};
  std::vector<NodeId> tiled = {};
  int threads = 1;  // of a block; with a team that is a word, the most
  int slots = 1;    // the vectors that a thread loads before it uses any
  int team = 1;     // a power of two, or 0 if it is a word
  // Indices have 64 bits, and the grid strides over the work. Offsets always have 64.
  bool wide = false;
  // The slots of a team cover the whole row, which stays in registers between the walks.
  bool resident = false;
  // Blocks may share a row. Each launch then makes one walk, and hands on through the scratch.
  bool splits = false;

  std::string key() const;
};

// The stage of a kernel that `splits`, in a launch that does everything. Otherwise the stages are
// the `GpuPasses::rounds`, then the element stores, then the item stores.
inline constexpr std::int64_t every_stage = -1;
// Each partial result has this much of the scratch.
inline constexpr std::int64_t partial_bytes = 8;

struct GpuGrid {
  ir::Size blocks;
  int threads = 0;
  // After the signature's: the team, if it is a word; then, if the kernel `splits`, the number of
  // blocks that share a row, and the stage.
  std::vector<ir::Size> words = {};
};

struct GpuOption {
  GpuSchedule schedule;
  GpuConditions conditions;
  std::vector<GpuGrid> launches;
  bool is_rare = false;  // only huge sizes and odd addresses need it
};

// Best first. The last has no condition.
std::vector<GpuOption> schedule_for_gpu(const Kernel& kernel, std::int64_t scratch_bytes);

}  // namespace hostjit::kernel
