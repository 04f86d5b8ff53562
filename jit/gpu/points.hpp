// The nodes and the stores of a kernel, at the points of its axes that a thread has in hand.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "jit/gpu/thread.hpp"
#include "kernel/gpu_schedule.hpp"

namespace hostjit::jit::gpu {

// A value in each lane of a vector, or one value for them all.
using Lanes = Carried;

inline llvm::Value* in_lane(const Lanes& lanes, std::size_t lane) {
  return lanes[lanes.size() == 1 ? 0 : lane];
}

// Some axes with their indices, and the nodes that have been computed there.
struct Point {
  const Point* outer = nullptr;  // it has the values that vary along its own axes only
  kernel::AxisSet bound = 0;
  Carried indices;                // of 64 bits; along the vector axis, the first lane's
  llvm::Value* active = nullptr;  // whether it lies within the extents
  std::vector<Lanes> values;      // by node; empty if not computed

  const Lanes& operator[](kernel::NodeId id) const {
    return values[id].empty() && outer != nullptr ? (*outer)[id] : values[id];
  }
};

class Points {
 public:
  // Gives a tensor's address, or any other argument as an `i64`.
  using Arguments = std::function<llvm::Value*(const kernel::Argument&)>;

  Points(Thread& thread, const kernel::Kernel& kernel, const kernel::GpuSchedule& schedule,
         Arguments arguments);

  Thread& thread;
  const kernel::Kernel& kernel;
  const kernel::GpuSchedule& schedule;

  // As indices. The vector axis counts vectors.
  Carried extents(kernel::Axis first, kernel::Axis end);
  llvm::Value* count(kernel::Axis first, kernel::Axis end);

  // The point with no axis, with what is the same everywhere.
  Point origin();
  // Binds the axes from `first` on to these coordinates, which count as `extents` do.
  Point at(const Point& outer, kernel::Axis first, const Carried& coordinates, llvm::Value* active);

  // Computes those of the nodes that have their axes and their operands, but no reduction or scan.
  // Where the point is not active, nothing is read and nothing fails.
  void compute(Point& point, std::span<const kernel::NodeId> nodes);
  void compute_all(Point& point);
  // Runs the body only if the point is active. What it computes there can be used afterwards.
  void within(Point& point, llvm::function_ref<void()> body);
  // Issues the loads among the nodes for all the points, so that they are in flight together.
  void preload(std::span<Point> points, std::span<const kernel::NodeId> nodes);
  // Computes all that the stores need before it makes any: they may overwrite operands.
  void store(Point& point, std::span<const std::size_t> stores);

 private:
  llvm::Value* size(ir::Size size);
  std::size_t lanes_along(kernel::AxisSet axes) const;
  llvm::Value* offset(const Point& point, const kernel::Access& access, std::size_t lane);
  Lanes evaluate(const Point& point, kernel::NodeId id);
  llvm::Value* evaluate_lane(const Point& point, const kernel::Node& node, std::size_t lane);

  struct Place {
    llvm::Value* address;
    llvm::Value* usable;  // the point is active, and its indices are in range
  };
  Place locate(const Point& point, const kernel::Access& access,
               std::span<const kernel::Lookup> lookups, std::span<const kernel::NodeId> indices,
               std::size_t lane);
  Lanes load(const Point& point, const kernel::Node& node, std::size_t first, std::size_t count);
  void write(const Point& point, const kernel::Store& store, std::size_t first, std::size_t count);

  llvm::IRBuilder<>& builder_;
  Arguments arguments_;
  kernel::Axis vector_axis_;
};

}  // namespace hostjit::jit::gpu
