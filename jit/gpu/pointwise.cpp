#include "jit/gpu/pointwise.hpp"

#include "jit/common/elements.hpp"
#include "kernel/gpu_passes.hpp"
#include "kernel/gpu_shared.hpp"

namespace hostjit::jit::gpu {
namespace {

using kernel::NodeId;
using kernel::tile_side;
using llvm::Value;

void store_all(Points& points, std::span<Point> slots) {
  const std::vector<std::size_t> stores = kernel::GpuPasses(points.kernel).item_stores;
  points.preload(slots,
                 kernel::needed_by(points.kernel, kernel::inputs_of_stores(points.kernel, stores)));
  for (Point& point : slots) {
    points.store(point, stores);
  }
}

class Tiles {
 public:
  explicit Tiles(Points& points)
      : points_(points),
        thread_(points.thread),
        builder_(thread_.builder),
        origin_(points.origin()),
        extents_(points.extents(0, points.kernel.kept_count)),
        corner_(extents_) {
    for (Value*& extent : std::span(corner_).last(2)) {
      extent = thread_.divide_up(extent, thread_.index(tile_side));
    }
    corner_ = thread_.split(thread_.block_index(), corner_);
    analysis::SizeSample bytes;
    for (const NodeId id : points.schedule.tiled) {
      bytes.push_back(size_of(points.kernel.nodes[id].dtype) * tile_side * pitch);
    }
    plan_ = kernel::plan_shared(bytes);
    shared_ = thread_.claim_shared(plan_.bytes, Thread::Scope::block);
  }

  void emit() {
    const std::vector<NodeId>& tiled = points_.schedule.tiled;
    std::vector<Point> read = slots(true);
    points_.preload(read, tiled);
    for_each_cell(read, true, [&](Lanes& value, DType dtype, Value* cell) {
      builder_.CreateStore(to_memory(builder_, dtype, value.front()), cell);
    });
    thread_.barrier(Thread::Scope::block);
    std::vector<Point> written = slots(false);
    for_each_cell(written, false, [&](Lanes& value, DType dtype, Value* cell) {
      Value* stored = builder_.CreateLoad(memory_type(builder_.getContext(), dtype), cell);
      value = {from_memory(builder_, dtype, stored)};
    });
    store_all(points_, written);
  }

 private:
  // One more than the side, so that a column of a tile lies in different banks.
  static constexpr int pitch = tile_side + 1;

  // The row and the column of a slot within the tile.
  std::array<Value*, 2> cell_of(std::size_t slot, bool downwards) {
    Value* near = builder_.CreateURem(thread_.thread_index(), thread_.index(tile_side));
    Value* far = builder_.CreateUDiv(thread_.thread_index(), thread_.index(tile_side));
    far = builder_.CreateNUWAdd(
        far, thread_.index(static_cast<std::int64_t>(slot) * points_.schedule.threads / tile_side));
    return downwards ? std::array{near, far} : std::array{far, near};
  }

  std::vector<Point> slots(bool downwards) {
    std::vector<Point> result;
    while (std::ssize(result) < points_.schedule.slots) {
      Carried coordinates = corner_;
      Value* active = builder_.getTrue();
      std::size_t axis = coordinates.size() - 2;
      for (Value* within : cell_of(result.size(), downwards)) {
        coordinates[axis] = builder_.CreateNUWAdd(
            builder_.CreateNUWMul(corner_[axis], thread_.index(tile_side)), within);
        if (known_integer(extents_[axis]).value_or(1) % tile_side != 0) {
          active =
              builder_.CreateAnd(builder_.CreateICmpULT(coordinates[axis], extents_[axis]), active);
        }
        ++axis;
      }
      result.push_back(points_.at(origin_, 0, coordinates, active));
    }
    return result;
  }

  void for_each_cell(std::span<Point> slots, bool downwards,
                     llvm::function_ref<void(Lanes&, DType, Value*)> body) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const auto [row, column] = cell_of(slot, downwards);
      Value* cell = builder_.CreateNUWAdd(builder_.CreateNUWMul(row, thread_.index(pitch)), column);
      for (std::size_t tile = 0; tile < plan_.offsets.size(); ++tile) {
        const NodeId id = points_.schedule.tiled[tile];
        const DType dtype = points_.kernel.nodes[id].dtype;
        Value* start = builder_.CreatePtrAdd(shared_, thread_.index(plan_.offsets[tile]));
        body(slots[slot].values[id], dtype,
             builder_.CreateGEP(memory_type(builder_.getContext(), dtype), start, cell));
      }
    }
  }

  Points& points_;
  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  Point origin_;
  Carried extents_;
  Carried corner_;  // the last two count tiles
  kernel::SharedPlan plan_;
  Value* shared_ = nullptr;
};

}  // namespace

void emit_elements(Points& points) {
  Thread& thread = points.thread;
  llvm::IRBuilder<>& builder = thread.builder;
  const Point origin = points.origin();
  const Carried extents = points.extents(0, points.kernel.kept_count);
  Value* items = points.count(0, points.kernel.kept_count);
  Value* threads = thread.index(points.schedule.threads);
  Value* grid = builder.CreateNUWMul(thread.grid_size(), threads);
  const auto emit_slots = [&](Value* item) {
    std::vector<Point> slots;
    for (; std::ssize(slots) < points.schedule.slots; item = builder.CreateNUWAdd(item, grid)) {
      // In straight-line code the assembler would put later loads off until the first slot is done.
      Value* active = builder.CreateICmpULT(item, items);
      slots.push_back(points.at(origin, 0, thread.split(item, extents), active));
    }
    store_all(points, slots);
  };
  Value* first = builder.CreateNUWAdd(builder.CreateNUWMul(thread.block_index(), threads),
                                      thread.thread_index());
  if (points.schedule.wide) {
    thread.loop(first, items, builder.CreateNUWMul(grid, thread.index(points.schedule.slots)),
                emit_slots);
  } else {
    emit_slots(first);
  }
}

void emit_tiles(Points& points) { Tiles(points).emit(); }

}  // namespace hostjit::jit::gpu
