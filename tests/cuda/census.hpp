// What the stand-in driver can count. On a real driver the counts are simply absent, so a test that
// checks them runs there too.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "cuda/driver.hpp"
#include "cuda/stand_in/control.h"
#include "hostjit/executable.hpp"

namespace hostjit::test {

inline bool is_on_stand_in() { return driver_symbol("stand_in_count") != nullptr; }

// 0 on a real driver.
inline std::int64_t counted(const char* what) {
  const auto count = reinterpret_cast<decltype(&stand_in_count)>(driver_symbol("stand_in_count"));
  return count == nullptr ? 0 : count(what);
}

// How much each of these counts grows from the moment that this is made.
class Census {
 public:
  Census() { counts_ = take(); }

  // Such as "allocations +2 graphs +1 ", or nothing. Calls that the driver rejected count too,
  // since a destructor cannot report one.
  std::string growth() const {
    std::string text;
    for (const auto& [what, count] : take()) {
      if (const std::int64_t more = count - counts_.at(what); more > 0) {
        text += what + " +" + std::to_string(more) + " ";
      }
    }
    return text;
  }

 private:
  static std::map<std::string, std::int64_t> take() {
    trim();
    std::map<std::string, std::int64_t> counts;
    for (const char* what :
         {"allocations", "pinned_allocations", "modules", "events", "streams", "pools", "graphs",
          "graph_instances", "captures", "blas_handles", "lt_handles", "lt_operations",
          "lt_layouts", "lt_preferences", "rejections", "faults"}) {
      counts[what] = counted(what);
    }
    return counts;
  }

  std::map<std::string, std::int64_t> counts_;
};

// What `work` leaves behind. The runtime makes a few things on first need and keeps them, so only
// what a second run leaves as well is a leak.
template <typename Work>
std::string leaks_of(const Work& work) {
  const Census before;
  work();
  std::string first = before.growth();
  if (first.empty() || first.find("rejections") != std::string::npos) {
    return first;
  }
  const Census between;
  work();
  return between.growth();
}

}  // namespace hostjit::test
