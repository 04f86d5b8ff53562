// What the stand-in's own tests share: a context, and small kernels around hand-written PTX.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/driver.hpp"
#include "cuda/stand_in/control.h"

namespace hostjit::test {

using Address = std::uint64_t;
using Words = std::vector<std::uint64_t>;

// The values of `CUresult`.
enum Result : int {
  invalid_value = 1,
  out_of_memory = 2,
  invalid_context = 201,
  invalid_ptx = 218,
  unsupported_ptx_version = 222,
  invalid_handle = 400,
  not_ready = 600,
  illegal_address = 700,
  illegal_instruction = 715,
  misaligned_address = 716,
  launch_failed = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_unjoined = 904,
  capture_isolation = 905,
  capture_implicit = 906,
  captured_event = 907,
  capture_wrong_thread = 908,
};

struct Bench {
  Bench() { restart(); }

  static void restart() {
    stand_in_reset();
    stand_in_set("quiet", 1);
  }

  template <typename T>
  static Address upload(const std::vector<T>& values) {
    Address address = 0;
    cu("cuMemAlloc", &address, values.size() * sizeof(T));
    cu("cuMemcpyHtoD", address, values.data(), values.size() * sizeof(T));
    cu("cuStreamSynchronize", 0);
    return address;
  }

  template <typename T = std::uint64_t>
  static std::vector<T> download(Address address, std::size_t count) {
    std::vector<T> values(count);
    cu("cuMemcpyDtoH", values.data(), address, count * sizeof(T));
    return values;
  }

  static void* made_by(const char* function, unsigned flags) {
    void* handle = nullptr;
    cu(function, &handle, flags);
    return handle;
  }

  // A kernel `k` in which `%t` is the thread's number, `%base` the argument and `%own` the address
  // of the thread's word there. `%d0` is stored to that word at the end.
  static std::string module_around(const std::string& body, const std::string& globals = "") {
    return ".version 8.0\n.target sm_80\n.address_size 64\n" + globals + R"(
      .visible .entry k(.param .u64 .ptr .align 8 out) {
        .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %t; .reg .b64 %d<4>, %base, %own;
        .shared .align 16 .b8 tile[256];
        ld.param.b64 %base, [out];
        mov.u32 %t, %tid.x;
        mad.wide.u32 %own, %t, 8, %base;
      )" + body +
           "\nst.global.b64 [%own], %d0;\n}";
  }

  static void* kernel_of(const std::string& text) {
    void* module = nullptr;
    void* kernel = nullptr;
    if (cu_status("cuModuleLoadData", &module, text.c_str()) != 0) {
      throw std::runtime_error(stand_in_last_message());
    }
    cu("cuModuleGetFunction", &kernel, module, "k");
    return kernel;
  }

  static int launch(void* kernel, Address argument, int threads = 1, void* stream = nullptr,
                    int blocks = 1) {
    void* parameters = &argument;
    return cu_status("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, &parameters,
                     nullptr);
  }

  static Words run(const std::string& body, int threads = 1, const std::string& globals = "") {
    const Address out = upload(Words(threads));
    REQUIRE(launch(kernel_of(module_around(body, globals)), out, threads) == 0);
    if (cu_status("cuCtxSynchronize") != 0) {
      throw std::runtime_error(stand_in_last_message());
    }
    return download(out, threads);
  }

  CurrentContext context;
};

}  // namespace hostjit::test
