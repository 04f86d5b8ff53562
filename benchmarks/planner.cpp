// Runs the offset planner on a folder of CSV files in MiniMalloc's format (`id,lower,upper,size`),
// and prints each height over its lower bound, beside that of a largest-first greedy.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>

#include "analysis/offsets.hpp"

namespace {

using namespace hostjit::analysis;
using Places = std::vector<std::int64_t>;

struct Instance {
  std::string name;
  std::vector<Lifetime> lifetimes;
  SizeSample sizes;

  bool meet(std::size_t a, std::size_t b) const {
    return lifetimes[a].begin < lifetimes[b].end && lifetimes[b].begin < lifetimes[a].end;
  }
};

Instance read_instance(const std::filesystem::path& path) {
  const auto fault = [&](int line, std::string_view text) {
    return std::runtime_error(fmt::format("{}:{}: error: {}", path.string(), line, text));
  };
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) || line.find("id,lower,upper,size") == std::string::npos) {
    throw fault(1, "expected the header id,lower,upper,size");
  }
  Instance instance{.name = path.stem().string()};
  for (int number = 2; std::getline(file, line); ++number) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream fields(line);
    std::string id;
    if (!(fields >> id)) {
      continue;
    }
    Lifetime life{};
    std::int64_t size = 0;
    if (!(fields >> life.begin >> life.end >> size) || life.begin >= life.end || size < 0 ||
        fields >> id) {
      throw fault(number, "expected an id and three integers, with lower < upper and size >= 0");
    }
    instance.lifetimes.push_back(life);
    instance.sizes.push_back(size);
  }
  if (lower_bound(instance.lifetimes, instance.sizes) == 0) {
    throw fault(1, "there are no bytes to plan");
  }
  return instance;
}

std::vector<Instance> read_folder(const std::filesystem::path& folder) {
  std::vector<Instance> instances;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".csv") {
      instances.push_back(read_instance(entry.path()));
    }
  }
  if (instances.empty()) {
    throw std::runtime_error(fmt::format("error: {} holds no .csv file", folder.string()));
  }
  std::ranges::sort(instances, {}, &Instance::name);
  return instances;
}

// Largest first, each at the lowest offset where it fits.
Places greedy(const Instance& instance) {
  const SizeSample& sizes = instance.sizes;
  std::vector<std::size_t> by_size(sizes.size());
  std::iota(by_size.begin(), by_size.end(), std::size_t{0});
  std::ranges::stable_sort(by_size, {}, [&](std::size_t buffer) { return -sizes[buffer]; });
  Places places(sizes.size());
  const auto place_of = [&](std::size_t buffer) { return places[buffer]; };
  std::vector<std::size_t> by_place;
  for (const std::size_t buffer : by_size) {
    for (const std::size_t other : by_place) {
      if (instance.meet(buffer, other) && places[other] < places[buffer] + sizes[buffer]) {
        places[buffer] = std::max(places[buffer], places[other] + sizes[other]);
      }
    }
    by_place.insert(std::ranges::upper_bound(by_place, places[buffer], {}, place_of), buffer);
  }
  return places;
}

template <std::int64_t Steps>
Places planned(const Instance& instance) {
  const StackingOrder order = plan_order(instance.lifetimes, {&instance.sizes, 1}, Steps);
  return offsets(instance.lifetimes, instance.sizes, order);
}

// Throws if two buffers overlap: a wrong plan must not score.
double height_over_bound(const Instance& instance, const Places& places) {
  std::int64_t height = 0;
  for (std::size_t a = 0; a < places.size(); ++a) {
    const std::int64_t top = places[a] + instance.sizes[a];
    height = std::max(height, top);
    for (std::size_t b = 0; b < a; ++b) {
      if (instance.meet(a, b) &&
          std::max(places[a], places[b]) < std::min(top, places[b] + instance.sizes[b])) {
        throw std::runtime_error(
            fmt::format("error: buffers {} and {} of {} overlap", b, a, instance.name));
      }
    }
  }
  return static_cast<double>(height) /
         static_cast<double>(lower_bound(instance.lifetimes, instance.sizes));
}

struct Method {
  std::string_view name;
  Places (*place)(const Instance&);
  double mean_ratio = 0;
  double mean_milliseconds = 0;
};

void report(const std::vector<Instance>& instances) {
  std::array methods{Method{"greedy", greedy}, Method{"ordinary", planned<ordinary_step_budget>},
                     Method{"thorough", planned<thorough_step_budget>}};
  fmt::print("{:<16}{:>8}", "height / bound", "buffers");
  for (const Method& method : methods) {
    fmt::print("{:>12}{:>8}", method.name, "ms");
  }
  const auto count = static_cast<double>(instances.size());
  for (const Instance& instance : instances) {
    fmt::print("\n{:<16}{:>8}", instance.name, instance.sizes.size());
    for (Method& method : methods) {
      const auto start = std::chrono::steady_clock::now();
      const Places places = method.place(instance);
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      const double ratio = height_over_bound(instance, places);
      fmt::print("{:>12.3f}{:>8.1f}", ratio, time.count());
      method.mean_ratio += ratio / count;
      method.mean_milliseconds += time.count() / count;
    }
  }
  fmt::print("\n{:<24}", "mean");
  for (const Method& method : methods) {
    fmt::print("{:>12.3f}{:>8.1f}", method.mean_ratio, method.mean_milliseconds);
  }
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: bench_planner FOLDER_OF_CSV_FILES\n");
    return 2;
  }
  try {
    report(read_folder(argv[1]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
