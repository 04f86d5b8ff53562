// The part of the CUDA Driver API that hostjit uses, as of version 12.0. It is declared here so
// that no toolkit is needed to build; tests/cuda/headers compares it with NVIDIA's headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/cuda/function.hpp"

namespace hostjit::runtime::cuda {

// A context, stream, event, module, function, pool, graph or node, or a device address.
using Handle = void*;

inline constexpr int api_version = 12000;

inline constexpr int error_not_ready = 600;
inline constexpr int error_capture_invalidated = 901;
inline constexpr int attribute_capability_major = 75;
inline constexpr int attribute_capability_minor = 76;
inline constexpr int function_max_dynamic_shared_bytes = 8;
inline constexpr int pool_release_threshold = 4;
inline constexpr int jit_error_log = 5;
inline constexpr int jit_error_log_bytes = 6;
inline constexpr int capture_thread_local = 1;
inline constexpr int capture_relaxed = 2;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_without_timing = 2;
inline constexpr unsigned host_portable_and_mapped = 3;
inline constexpr std::uintptr_t per_thread_stream = 2;

struct PoolProperties {
  int allocation_type = 1;  // pinned
  int handle_types = 0;
  int location_type = 1;  // a device
  int device = 0;
  std::array<std::uint64_t, 9> reserved = {};
};

struct KernelNode {
  Handle function = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

struct Driver {
  using Size = std::size_t;

  const Library& library;

  Function<unsigned> init{library, "cuInit"};
  Function<int*> version{library, "cuDriverGetVersion"};
  Function<int*> device_count{library, "cuDeviceGetCount"};
  Function<int*, int> device{library, "cuDeviceGet"};
  Function<char*, int, int> device_name{library, "cuDeviceGetName"};
  Function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Function<Size*, int> device_memory{library, "cuDeviceTotalMem"};
  Function<Handle*, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<Handle*> current_context{library, "cuCtxGetCurrent"};
  Function<Handle> push_context{library, "cuCtxPushCurrent"};
  Function<Handle*> pop_context{library, "cuCtxPopCurrent"};

  Function<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Function<Handle> destroy_stream{library, "cuStreamDestroy"};
  Function<Handle> wait_for_stream{library, "cuStreamSynchronize"};
  Function<Handle, Handle, unsigned> order_after{library, "cuStreamWaitEvent"};
  Function<Handle, unsigned long long*> stream_id{library, "cuStreamGetId"};
  Function<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Function<Handle> destroy_event{library, "cuEventDestroy"};
  Function<Handle, Handle> record_event{library, "cuEventRecord"};
  Function<Handle> query_event{library, "cuEventQuery"};
  Function<Handle> wait_for_event{library, "cuEventSynchronize"};

  Function<Handle*, const PoolProperties*> create_pool{library, "cuMemPoolCreate"};
  Function<Handle, int, void*> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  Function<Handle, Size> trim_pool{library, "cuMemPoolTrimTo"};
  Function<Handle*, Size, Handle, Handle> allocate{library, "cuMemAllocFromPoolAsync"};
  Function<Handle, Handle> free{library, "cuMemFreeAsync"};
  Function<void**, Size, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void*> free_pinned{library, "cuMemFreeHost"};
  Function<Handle, const void*, Size, Handle> upload{library, "cuMemcpyHtoDAsync"};
  Function<void*, const void*, Size, Handle> download{library, "cuMemcpyDtoHAsync"};
  Function<Handle, const void*, Size, Handle> copy{library, "cuMemcpyDtoDAsync"};
  Function<Handle, unsigned char, Size, Handle> set_8{library, "cuMemsetD8Async"};
  Function<Handle, unsigned short, Size, Handle> set_16{library, "cuMemsetD16Async"};
  Function<Handle, unsigned, Size, Handle> set_32{library, "cuMemsetD32Async"};

  Function<Handle*, const void*, unsigned, int*, void**> load_module{library, "cuModuleLoadDataEx"};
  Function<Handle> unload_module{library, "cuModuleUnload"};
  Function<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction"};
  Function<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
           void**, void**>
      launch{library, "cuLaunchKernel"};

  Function<Handle, int*> is_capturing{library, "cuStreamIsCapturing"};
  Function<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Function<Handle, int> begin_capture{library, "cuStreamBeginCapture"};
  Function<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Function<Handle, int*, std::uint64_t*, Handle*, const Handle**, Size*> capture_info{
      library, "cuStreamGetCaptureInfo"};
  Function<Handle*, Handle, unsigned long long> instantiate{library, "cuGraphInstantiateWithFlags"};
  Function<Handle, Handle> launch_graph{library, "cuGraphLaunch"};
  Function<Handle, Handle, const KernelNode*> set_kernel_node{library,
                                                              "cuGraphExecKernelNodeSetParams"};
  Function<Handle> destroy_instance{library, "cuGraphExecDestroy"};
  Function<Handle> destroy_graph{library, "cuGraphDestroy"};
};

// Opens and initialises the driver on first use. Throws an `Error` that says why there is none.
const Driver& driver();

// Whether this process is a fork of one that had initialised the driver, and so must not call it.
bool is_forked() noexcept;

}  // namespace hostjit::runtime::cuda
