#include "analysis/arena.hpp"

#include <random>

#include "checks.hpp"

namespace hostjit::analysis {
namespace {

TEST_CASE("a symbolic plan is right for sizes that it was not made from") {
  std::mt19937 random(3);
  ir::Container container;
  const ir::Size a = container.symbol(0, true);
  const ir::Size b = container.symbol(1, true);
  const ir::Size shapes[] = {64, a, b, a * b, a * a, a + b, floor_div(a + 2, 3), min(a, b)};
  for (int round = 0; round < 40; ++round) {
    std::vector<ArenaBuffer> buffers;
    for (std::int64_t begin = 0; begin < 16; ++begin) {
      const auto upto = [&](unsigned most) {
        return 1 + static_cast<std::int64_t>(random() % most);
      };
      buffers.push_back({{begin, begin + upto(8)}, shapes[random() % 8] * upto(5)});
    }
    const std::vector<ir::Size> offsets = plan_arena(buffers);
    CHECK(is_sound_plan(buffers, offsets));
    const std::int64_t values[] = {static_cast<std::int64_t>(random() % 5000),
                                   static_cast<std::int64_t>(random() % 9)};
    const auto at = [&](ir::Size size) {
      return evaluate(size, [&](ir::SymbolId id) { return values[(id + round) % 2]; });
    };
    for (std::size_t late = 0; late < buffers.size(); ++late) {
      for (std::size_t early = 0; early < late; ++early) {
        const bool apart = at(offsets[early] + buffers[early].bytes) <= at(offsets[late]) ||
                           at(offsets[late] + buffers[late].bytes) <= at(offsets[early]);
        REQUIRE((apart || buffers[early].lifetime.end <= buffers[late].lifetime.begin));
      }
    }
  }
}

TEST_CASE("the check of a plan finds buffers that share bytes") {
  ir::Container container;
  const ir::Size n = container.symbol(0, true);
  const ArenaBuffer buffers[] = {{{0, 2}, n * 4}, {{1, 3}, 64}, {{2, 4}, n}};
  CHECK(is_sound_plan(buffers, std::vector<ir::Size>{64, 0, 64}));
  CHECK_FALSE(is_sound_plan(buffers, std::vector<ir::Size>{0, 256, 0}));
}

}  // namespace
}  // namespace hostjit::analysis
