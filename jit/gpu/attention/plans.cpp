#include "jit/gpu/attention/plans.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "jit/gpu/attention/share.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit::gpu {
namespace {

using attention::Schedule;
using ir::Size;

// Up to this many queries, a tile would be mostly idle, and too few blocks would walk all the keys.
constexpr std::int64_t few_queries = 8;

constexpr std::int64_t least_keys_of_part = 256;
constexpr std::int64_t most_parts = 32;
// Two for each multiprocessor of a large device.
constexpr std::int64_t device_blocks = 256;

constexpr std::uint64_t least_columns = 32;
constexpr std::uint64_t usual_columns = 64;
constexpr std::uint64_t most_columns = 128;
static_assert(device_blocks * (most_columns + 2) * sizeof(double) <= runtime::cuda::scratch_bytes);

std::int64_t choose_columns(Size width) {
  const auto known = static_cast<std::uint64_t>(width.constant().value_or(usual_columns));
  return static_cast<std::int64_t>(std::bit_ceil(std::clamp(known, least_columns, most_columns)));
}

std::vector<Size> grid_of(const kernel::Attention& operation, const Schedule& schedule) {
  const std::int64_t columns = choose_columns(operation.width);
  std::vector<Size> grid = operation.batch;
  grid.push_back(ir::floor_div(operation.query_count + (schedule.queries - 1), schedule.queries));
  grid.push_back(ir::floor_div(operation.width + (columns - 1), columns));
  return grid;
}

// `parts`, if it is given, is how many blocks share the keys of a query.
WrittenKernel kernel_for(const kernel::Attention& operation, const Schedule& schedule, Size blocks,
                         std::optional<Size> parts = {}) {
  const attention::Layout layout{operation,
                                 {},
                                 grid_of(operation, schedule),
                                 schedule.queries,
                                 choose_columns(operation.width),
                                 parts};
  Words words;
  words.add(std::array{blocks, operation.query_count, operation.key_count, operation.depth,
                       operation.width, parts.value_or(0)});
  words.add(layout.grid);
  for (const auto* each : {&operation.queries, &operation.keys, &operation.values, &operation.mask,
                           &operation.result}) {
    words.add(each->tensor);
    words.add(std::array{each->row_stride, each->column_stride});
    words.add(each->batch_strides);
  }
  const std::string scale = operation.scale ? fmt::format("{:a}", *operation.scale) : "";
  return {
      .summary = schedule.name,
      .settings = fmt::format("{} {}", operation.causal, scale),
      .words = words,
      .blocks = blocks,
      .threads = schedule.threads,
      .role = Role::none,
      .emit =
          [layout, emit = schedule.emit](Thread& thread, const Words& given, llvm::Value* block) {
            attention::Layout whole = layout;
            whole.words = given;
            emit(thread, whole, block);
          },
      .uses_scratch = parts.has_value()};
}

// Few queries leave most of the device idle, however many keys they have.
std::optional<WrittenPlan> split_plan(const kernel::Attention& operation) {
  const Size shares = ir::product(grid_of(operation, attention::by_rows));
  const Size parts = ir::min(ir::floor_div(operation.key_count, least_keys_of_part),
                             ir::min(ir::floor_div(device_blocks, ir::max(shares, 1)), most_parts));
  if (ir::provably_at_most(parts, 1)) {
    return std::nullopt;
  }
  const std::int64_t at_once = attention::joining_parts.threads / choose_columns(operation.width);
  WrittenPlan plan{{.at_most = {{operation.query_count, few_queries}, {2, parts}}},
                   {kernel_for(operation, attention::by_parts, shares * parts, parts),
                    kernel_for(operation, attention::joining_parts,
                               ir::floor_div(shares + (at_once - 1), at_once), parts)}};
  plan.kernels.front().role = Role::head;
  plan.kernels.back().role = Role::step;
  return plan;
}

}  // namespace

std::vector<WrittenPlan> plan_attention(const ir::Operation& operation) {
  const kernel::Attention attention(operation);
  const auto whole = [&](const Schedule& schedule) {
    return WrittenPlan{
        {}, {kernel_for(attention, schedule, ir::product(grid_of(attention, schedule)))}};
  };
  std::vector<WrittenPlan> plans;
  const auto count = attention.query_count.constant();
  if (count.value_or(0) <= few_queries) {
    if (std::optional<WrittenPlan> split = split_plan(attention)) {
      plans.push_back(*std::move(split));
    }
    plans.push_back(whole(attention::by_rows));
  }
  if (!count) {
    plans.back().conditions.at_most.emplace_back(attention.query_count, few_queries);
  }
  if (!count || *count > few_queries) {
    plans.push_back(whole(attention::by_tiles));
  }
  return plans;
}

}  // namespace hostjit::jit::gpu
