// Which schedule the host takes for which sizes, with aligned tensors.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analysis/domain.hpp"
#include "jit/gpu/compiled.hpp"
#include "kernel/gpu_schedule.hpp"
#include "passes/pipeline.hpp"
#include "text/parser.hpp"

namespace hostjit::testing {
namespace {

constexpr std::int64_t scratch_bytes = std::int64_t{1} << 20;

// Of `%x: f32[M, N]`: the schedule, then the blocks, the threads and the words of each launch.
std::string chosen(const std::string& body, std::int64_t rows, std::int64_t columns) {
  const auto function = passes::run(*text::parse(program_of("%x: f32[M, N]", body), {}),
                                    passes::pipeline(), {}, {.gpu = true});
  const auto value = [&](ir::Size size) {
    return ir::evaluate(
        size, [&](ir::SymbolId id) { return function->symbol(id).name == "M" ? rows : columns; });
  };
  const ir::Operation& operation =
      *std::ranges::find_if(function->operations(), analysis::is_kernel_operation);
  const auto options = kernel::schedule_for_gpu(kernel::lower(*function, operation), scratch_bytes);
  CHECK(options.back().conditions.empty());
  const kernel::GpuOption& option = *std::ranges::find_if(options, [&](const auto& each) {
    return std::ranges::all_of(each.conditions.at_most, [&](const auto& pair) {
      return value(pair.first) <= value(pair.second);
    });
  });
  constexpr std::array kinds{"elements", "tiles", "rows", "columns"};
  const kernel::GpuSchedule& schedule = option.schedule;
  std::string text = fmt::format("{} x{}{}{}", kinds.at(static_cast<std::size_t>(schedule.kind)),
                                 schedule.vectors.lanes, schedule.resident ? " resident" : "",
                                 schedule.wide ? " wide" : "");
  for (const kernel::GpuGrid& launch : option.launches) {
    text += fmt::format("; {} {}", value(launch.blocks), launch.threads);
    for (const ir::Size word : launch.words) {
      text += fmt::format(" {}", value(word));
    }
  }
  return text;
}

TEST_CASE("element-wise work takes vectors and 32-bit indices where it can") {
  const std::string body = "%y = neg(%x)";
  CHECK(chosen(body, 0, 8) == "elements x4; 0 256");
  CHECK(chosen(body, 16, 384) == "elements x4; 6 256");
  CHECK(chosen(body, 4096, 4096) == "elements x4; 8192 256");
  CHECK(chosen(body, 3, 101) == "elements x1 wide; 2 256");
  CHECK(chosen(body, 1 << 17, 1 << 16) == "elements x1 wide; 8388608 256");
}

TEST_CASE("only a transposition with two long sides is tiled") {
  const std::string body = "%t = permute(%x, dims=[1, 0]); %y = copy(%t)";
  CHECK(chosen(body, 33, 70) == "tiles x1; 6 256");
  CHECK(chosen(body, 3, 70) == "elements x1 wide; 1 256");
}

TEST_CASE("a team grows with its row") {
  const std::string body = "%y = softmax(%x, dim=1)";
  CHECK(chosen(body, 192, 16) == "rows x4 resident; 6 128 4");
  CHECK(chosen(body, 192, 13) == "rows x1 resident; 12 256 16");
  CHECK(chosen(body, 192, 512) == "rows x4 resident; 48 128 32");
  CHECK(chosen(body, 192, 516) == "rows x4 resident; 96 128 64");
  CHECK(chosen(body, 192, 8192) == "rows x4 resident; 192 512 512");
  CHECK(chosen(body, 192, 9000) == "rows x1 wide; 192 256 256 1 -1");
}

TEST_CASE("few long rows are shared between blocks") {
  CHECK(chosen("%y = sum(%x, dims=[1])", 1, 1 << 26) ==
        "rows x4; 1024 256 256 1024 0; 1 256 256 1024 2");
  CHECK(chosen("%y = sum(%x, dims=[1])", 1000, 1 << 16) == "rows x4; 1000 256 256 1 -1");
  CHECK(chosen("%y = sum(%x, dims=[0])", 4096, 4096) ==
        "columns x4; 1024 256 8 32 0; 32 256 8 32 2");
  // A value and a position for each column and part fill the scratch.
  CHECK(chosen("%y = argmax(%x, dim=0)", 4096, 4096) ==
        "columns x2; 1024 256 8 16 0; 64 256 8 16 2");
}

}  // namespace
}  // namespace hostjit::testing
