#include "kernel/gpu_schedule.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "kernel/gpu_passes.hpp"

namespace hostjit::kernel {
namespace {

using ir::Size;
using Kind = GpuSchedule::Kind;

// Leaves 32-bit indices room for a grid that overshoots.
constexpr std::int64_t narrow_limit = std::int64_t{1} << 30;

constexpr int small_block = 128;
constexpr int usual_block = 256;
constexpr int large_block = 512;
// About what the largest devices run at once.
constexpr std::int64_t device_threads = std::int64_t{1} << 18;

// For data. A large block's threads have 128 in all, and the others' 255.
constexpr int usual_registers = 64;
constexpr int warp_registers = 96;
constexpr int max_lanes = 8;
constexpr int max_column_lanes = 4;
// Independent loads that a thread needs to keep memory busy.
constexpr int usual_slots = 4;

constexpr std::size_t max_tiles = 4;
constexpr std::int64_t least_tiled_extent = 8;

// A further launch pays only if it saves many trips to memory.
constexpr std::int64_t least_parts = 4;
constexpr std::int64_t least_trips_of_part = 4;
constexpr std::int64_t max_parts = 1024;
constexpr std::int64_t max_parts_of_thread = 128;

Size ceil_div(Size size, std::int64_t divisor) {
  return ir::floor_div(size + (divisor - 1), divisor);
}

// The least power of two, up to `most`, of threads that cover `count` things. Below `least` they
// take one each, and from there on `slots`.
Size threads_for(Size count, int slots, int least, int most) {
  Size threads = 1;
  for (std::int64_t step = 1; step < most; step *= 2) {
    const std::int64_t covered = step < least ? step : step * slots;
    threads = threads + ir::min(ir::max(count - covered, 0), 1) * step;
  }
  return threads;
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, std::int64_t scratch_bytes)
      : kernel_(kernel),
        passes_(kernel),
        scratch_bytes_(scratch_bytes),
        in_hand_(elements_in_hand(kernel, usual_registers)) {}

  // The last option is mostly there for huge sizes and odd addresses, and then gets one slot.
  std::vector<GpuOption> run() && {
    if (items(1) == 0) {
      return {GpuOption{}};
    }
    if (kernel_.reduced_axes() == 0) {
      offer_pointwise();
      return std::move(options_);
    }
    try {
      offer_reducing();
    } catch (const ir::SizeError&) {
      // The extents are expressions too long to work a team out of.
      options_ = {
          team_option({}, looping_schedule(1, true), kernel_.rows_are_contiguous ? warp_size : 1)};
    }
    return std::move(options_);
  }

 private:
  // The number of points in some axes, where the vector axis counts vectors.
  Size count(Axis first, Axis end, int lanes) const {
    std::vector<Size> extents = kernel_.extents;
    Size& extent = extents[vector_axis(kernel_)];
    extent = lanes == 1 ? extent : ir::floor_div(extent, lanes);
    return ir::product(std::span(extents).subspan(first, end - first));
  }
  Size items(int lanes) const { return count(0, kernel_.kept_count, lanes); }
  Size length(int lanes) const { return count(kernel_.kept_count, kernel_.extents.size(), lanes); }

  void offer(GpuOption option) {
    const int lanes = option.schedule.vectors.lanes;
    const bool possible =
        option.schedule.wide ||
        (option.conditions.require(items(lanes), narrow_limit) &&
         (option.schedule.resident || option.conditions.require(length(lanes), narrow_limit)));
    if (possible && (options_.empty() || !options_.back().conditions.empty())) {
      options_.push_back(std::move(option));
    }
  }

  void offer_pointwise() {
    const bool tiled = kernel_.transposes && offer_tiles();
    const GpuVectorChoice choice = choose_vectors(kernel_, std::min(max_lanes, in_hand_));
    const int lanes = choice.vectors.lanes;
    if (!tiled) {
      offer_elements(choice, std::min(lanes > 1 ? 2 : usual_slots, in_hand_ / lanes), false);
    }
    const bool is_likely = options_.empty() || (!tiled && choice.often_fails);
    offer_elements({}, is_likely ? std::min(usual_slots, in_hand_) : 1, true);
    options_.back().is_rare = options_.back().schedule.wide && !is_likely && !tiled;
  }

  // Small work is spread over as many threads as it has items, which leaves the later slots idle.
  void offer_elements(const GpuVectorChoice& choice, int slots, bool wide) {
    const Size count = items(choice.vectors.lanes);
    const int threads =
        count.constant().value_or(device_threads) < device_threads / 4 ? small_block : usual_block;
    slots = ir::provably_at_most(count, device_threads) ? 1 : slots;
    Size blocks = ceil_div(count, threads);
    if (slots > 1) {
      blocks = ir::max(ceil_div(count, std::int64_t{threads} * slots),
                       ir::min(blocks, device_threads / threads));
    }
    offer({{.vectors = choice.vectors, .threads = threads, .slots = slots, .wide = wide},
           choice.conditions,
           {{blocks, threads}}});
  }

  bool offer_tiles() {
    const Axis across = kernel_.kept_count - 1;
    const Axis down = across - 1;
    GpuOption option{
        {.kind = Kind::tiles, .threads = usual_block, .slots = tile_side * tile_side / usual_block},
        {},
        {}};
    std::vector<NodeId>& tiled = option.schedule.tiled;
    for (NodeId id = 0; id < kernel_.nodes.size() && tiled.size() < max_tiles; ++id) {
      const Node& node = kernel_.nodes[id];
      if (node.kind == Node::Kind::load && node.lookups.empty() && node.access.strides[down] != 0 &&
          node.access.strides[across] != 0 && node.access.strides[across] != 1) {
        tiled.push_back(id);
      }
    }
    if (tiled.empty() || in_hand_ < option.schedule.slots ||
        !option.conditions.require(least_tiled_extent, kernel_.extents[down]) ||
        !option.conditions.require(least_tiled_extent, kernel_.extents[across])) {
      return false;
    }
    option.launches = {{count(0, down, 1) * ceil_div(kernel_.extents[down], tile_side) *
                            ceil_div(kernel_.extents[across], tile_side),
                        usual_block}};
    offer(std::move(option));
    return true;
  }

  bool rereads() const {
    return !passes_.scan && passes_.rounds.size() + (passes_.element_stores.empty() ? 0 : 1) > 1;
  }

  void offer_reducing() {
    const bool by_rows = kernel_.rows_are_contiguous;
    const GpuVectorChoice choice =
        choose_vectors(kernel_, std::min(by_rows ? max_lanes : max_column_lanes, in_hand_));
    const bool can_reside = by_rows && !passes_.scan;
    if (can_reside && rereads() && !length(1).is_constant()) {
      offer_resident_rows(choice, {small_block, large_block});
      if (choice.often_fails) {
        offer_resident_rows({}, {usual_block});
      }
      offer_looping({}, slots_for(1), true);
      return;
    }
    if (!can_reside || !offer_static_rows(choice)) {
      offer_looping(choice, slots_for(choice.vectors.lanes), false);
    }
    const bool is_likely = choice.often_fails || options_.empty();
    offer_looping({}, is_likely ? slots_for(1) : 1, true);
    options_.back().is_rare = options_.back().schedule.wide && !is_likely;
  }

  // A team is wide enough to use whole cache lines before its threads take a second vector.
  static int least_team(int lanes) { return lanes > 1 ? 8 : warp_size; }

  int slots_for(int lanes) const {
    return std::min(usual_slots * (lanes > 1 ? 1 : 2), in_hand_ / lanes);
  }

  bool offer_static_rows(const GpuVectorChoice& choice) {
    const int lanes = choice.vectors.lanes;
    const std::int64_t vectors = length(lanes).constant().value_or(0);
    const auto team_with = [&](int slots, int most) {
      return threads_for(vectors, slots, least_team(lanes), most).constant().value_or(1);
    };
    const int slots = slots_for(lanes);
    // One warp needs no barrier, which is worth more registers.
    const bool fits_warp =
        vectors * lanes <= std::int64_t{warp_size} * elements_in_hand(kernel_, warp_registers);
    const std::int64_t team = team_with(slots, fits_warp ? warp_size : large_block);
    if (vectors == 0 || (!fits_warp && vectors * lanes > team * in_hand_)) {
      return false;
    }
    offer(team_option(choice,
                      {.kind = Kind::rows,
                       .threads = std::max(static_cast<int>(team), small_block),
                       .slots = static_cast<int>((vectors + team - 1) / team),
                       .resident = true},
                      team));
    return true;
  }

  // One kernel serves all the sizes of block.
  void offer_resident_rows(const GpuVectorChoice& choice, std::initializer_list<int> blocks) {
    const int lanes = choice.vectors.lanes;
    const int slots = slots_for(lanes);
    for (const int threads : blocks) {
      GpuOption option = team_option(
          choice, {.kind = Kind::rows, .threads = threads, .slots = slots, .resident = true},
          threads_for(length(lanes), slots, least_team(lanes), threads));
      option.schedule.threads = option.schedule.team == 0 ? std::max(blocks) : threads;
      if (option.conditions.require(length(lanes), std::int64_t{threads} * slots)) {
        offer(std::move(option));
      }
    }
  }

  // Few rows at a time, with many threads each, are still in the cache for the next walk.
  int looping_threads() const {
    const bool is_long = length(1).constant().value_or(0) > std::int64_t{large_block} * usual_slots;
    return kernel_.rows_are_contiguous && rereads() && is_long ? large_block : usual_block;
  }

  GpuSchedule looping_schedule(int slots, bool wide) const {
    const bool by_rows = kernel_.rows_are_contiguous;
    return {.kind = by_rows ? Kind::rows : Kind::columns,
            .threads = looping_threads(),
            .slots = by_rows && passes_.scan ? 1 : slots,
            .wide = wide};
  }

  Size looping_team(int lanes) const {
    if (kernel_.rows_are_contiguous) {
      return threads_for(length(lanes), usual_slots, least_team(lanes), looping_threads());
    }
    if (passes_.scan) {
      return 1;
    }
    const Size neighbours = threads_for(items(lanes), 1, 1, warp_size);
    return ir::min(ir::floor_div(usual_block, neighbours),
                   threads_for(length(lanes), usual_slots, 1, usual_block));
  }

  void offer_looping(const GpuVectorChoice& choice, int slots, bool wide) {
    const Size team = looping_team(choice.vectors.lanes);
    GpuOption whole = team_option(choice, looping_schedule(slots, wide), team);
    GpuOption split = whole;
    const Size parts = parts_of_row(choice.vectors.lanes, team);
    const bool is_likely = !wide || slots > 1;
    if (is_likely && split.conditions.require(least_parts, parts)) {
      whole.schedule.splits = split.schedule.splits = true;
      split.launches = stages(whole.launches.front(), parts);
      offer(std::move(split));
      std::vector<Size>& words = whole.launches.front().words;
      words.insert(words.end(), {1, every_stage});
    }
    offer(std::move(whole));
  }

  // Enough to fill the device, if the row is long enough and the scratch has room.
  Size parts_of_row(int lanes, Size team) const {
    std::int64_t partials = 0;
    for (const std::vector<NodeId>& round : passes_.rounds) {
      partials += std::ssize(inputs_of_reductions(kernel_, round));
    }
    const std::int64_t room = scratch_bytes_ / partial_bytes / std::max<std::int64_t>(partials, 1);
    // Rows that are worth splitting have their largest team.
    const Size threads = kernel_.rows_are_contiguous ? looping_threads() : ir::max(team, 1);
    const Size to_fill =
        ir::floor_div(ir::floor_div(device_threads, threads), ir::max(items(lanes), 1));
    const Size by_length =
        ir::floor_div(length(lanes), threads * (least_trips_of_part * usual_slots));
    const Size by_room = ir::floor_div(room, ir::max(items(1), 1));
    return ir::min(ir::min(ir::min(to_fill, by_length), by_room),
                   passes_.scan && !kernel_.rows_are_contiguous ? max_parts_of_thread : max_parts);
  }

  std::vector<GpuGrid> stages(const GpuGrid& whole, Size parts) const {
    std::vector<GpuGrid> launches;
    const auto add = [&](std::int64_t stage, Size blocks) {
      GpuGrid& launch = launches.emplace_back(GpuGrid{blocks, whole.threads, whole.words});
      launch.words.insert(launch.words.end(), {parts, stage});
    };
    const auto rounds = std::ssize(passes_.rounds);
    for (std::int64_t stage = 0; stage < rounds + (passes_.element_stores.empty() ? 0 : 1);
         ++stage) {
      add(stage, whole.blocks * parts);
    }
    if (!passes_.item_stores.empty()) {
      add(rounds + 1, whole.blocks);
    }
    return launches;
  }

  GpuOption team_option(const GpuVectorChoice& choice, GpuSchedule schedule, Size team) const {
    schedule.vectors = choice.vectors;
    schedule.team = static_cast<int>(team.constant().value_or(0));
    const Size teams = ir::floor_div(schedule.threads, team);
    GpuGrid grid{ir::floor_div(items(choice.vectors.lanes) - 1, teams) + 1, schedule.threads};
    if (schedule.team == 0) {
      grid.words.push_back(team);
    }
    return {std::move(schedule), choice.conditions, {std::move(grid)}};
  }

  const Kernel& kernel_;
  GpuPasses passes_;
  std::int64_t scratch_bytes_;
  int in_hand_;
  std::vector<GpuOption> options_;
};

}  // namespace

std::string GpuSchedule::key() const {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {};", static_cast<int>(kind), vectors.lanes,
                     std::vector<int>(vectors.whole_loads.begin(), vectors.whole_loads.end()),
                     std::vector<int>(vectors.whole_stores.begin(), vectors.whole_stores.end()),
                     tiled, threads, slots, team, wide, resident, splits);
}

std::vector<GpuOption> schedule_for_gpu(const Kernel& kernel, std::int64_t scratch_bytes) {
  return Scheduler(kernel, scratch_bytes).run();
}

}  // namespace hostjit::kernel
