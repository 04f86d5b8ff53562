// For tests that steer the stand-in driver, and so cannot run on a GPU.
#pragma once

#include "cuda/oracle.hpp"

namespace hostjit::test {

// Each test starts, and leaves, with the default settings and no fault.
struct Steering {
  Steering() {
    REQUIRE_MESSAGE(is_on_stand_in(), "HOSTJIT_CUDA_DRIVER must name the stand-in");
    stand_in_reset();
  }
  Steering(const Steering&) = delete;
  Steering& operator=(const Steering&) = delete;
  ~Steering() { stand_in_reset(); }

  static void set(const char* setting, std::int64_t value) {
    REQUIRE(stand_in_set(setting, value) == 0);
  }

  // How much `work` adds to a count.
  template <typename Work>
  static std::int64_t added(const char* what, const Work& work) {
    const std::int64_t before = stand_in_count(what);
    REQUIRE(before >= 0);
    work();
    return stand_in_count(what) - before;
  }
};

}  // namespace hostjit::test
