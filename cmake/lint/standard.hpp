// What most sources include. clang-tidy spends most of its time parsing it, unless it is precompiled.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

// So that formatting is instantiated here, and not in every source.
inline std::string precompiled_format() {
  return fmt::format("{} {} {} {} {}", 1, 1L, 1.0, std::string(), std::string_view());
}
