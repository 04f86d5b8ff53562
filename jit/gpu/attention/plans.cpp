#include "jit/gpu/attention/plans.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "jit/gpu/attention/share.hpp"

namespace hostjit::jit::gpu {
namespace {

using attention::Schedule;
using ir::Size;

// Up to this many queries, a tile would be mostly idle, and too few blocks would walk all the keys.
constexpr std::int64_t few_queries = 8;

constexpr std::uint64_t least_columns = 32;
constexpr std::uint64_t usual_columns = 64;
constexpr std::uint64_t most_columns = 128;

std::int64_t choose_columns(Size width) {
  const auto known = static_cast<std::uint64_t>(width.constant().value_or(usual_columns));
  return static_cast<std::int64_t>(std::bit_ceil(std::clamp(known, least_columns, most_columns)));
}

// Constants become part of the code, and other sizes become words.
class Words {
 public:
  void add(Size size) {
    if (const auto known = size.constant()) {
      key += fmt::format(" {}", *known);
    } else {
      key += fmt::format(" w{}", slot(size));
    }
  }

  void add(const kernel::Attention::Matrices& matrices) {
    if (matrices.tensor != nullptr) {
      key += fmt::format("; {} w{}", name_of(matrices.tensor->type.dtype), slot(matrices.tensor));
      add(matrices.row_stride);
      add(matrices.column_stride);
      std::ranges::for_each(matrices.batch_strides, [&](Size stride) { add(stride); });
    }
  }

  std::vector<kernel::Argument> arguments;
  std::string key;

 private:
  std::size_t slot(const kernel::Argument& argument) {
    const auto position = std::ranges::find(arguments, argument) - arguments.begin();
    if (position == std::ssize(arguments)) {
      arguments.push_back(argument);
    }
    return static_cast<std::size_t>(position);
  }
};

AttentionPlan plan_for(const kernel::Attention& operation, const Schedule& schedule) {
  const std::int64_t columns = choose_columns(operation.width);
  std::vector<Size> grid = operation.batch;
  grid.push_back(ir::floor_div(operation.query_count + (schedule.queries - 1), schedule.queries));
  grid.push_back(ir::floor_div(operation.width + (columns - 1), columns));
  const Size blocks = ir::product(grid);

  Words words;
  for (const Size size :
       {blocks, operation.query_count, operation.key_count, operation.depth, operation.width}) {
    words.add(size);
  }
  std::ranges::for_each(grid, [&](Size size) { words.add(size); });
  for (const auto* matrices : {&operation.queries, &operation.keys, &operation.values,
                               &operation.mask, &operation.result}) {
    words.add(*matrices);
  }
  const std::string scale = operation.scale ? fmt::format("{:a}", *operation.scale) : "";
  const attention::Layout layout{operation, words.arguments, grid, schedule.queries, columns};
  return {{{}, {}, {{0, words.arguments, blocks, schedule.threads}}},
          fmt::format("{} {} {}{}", schedule.name, operation.causal, scale, words.key),
          schedule.name,
          [layout, blocks, emit = schedule.emit](Thread& thread) {
            thread.for_each_block(layout.value_of(thread, blocks), [&](llvm::Value* block) {
              emit(attention::Share(thread, layout, block));
            });
          }};
}

}  // namespace

std::vector<AttentionPlan> plan_attention(const ir::Operation& operation) {
  const kernel::Attention attention(operation);
  if (const auto count = attention.query_count.constant()) {
    return {plan_for(attention, *count <= few_queries ? attention::by_rows : attention::by_tiles)};
  }
  std::vector plans{plan_for(attention, attention::by_rows),
                    plan_for(attention, attention::by_tiles)};
  plans.front().plan.at_most.emplace_back(attention.query_count, few_queries);
  return plans;
}

}  // namespace hostjit::jit::gpu
