// Compares the runtime's own declarations of CUDA and cuBLAS with NVIDIA's headers. It is built
// where the toolkit is present, and a difference fails the build.
#if __has_include(<cudaTypedefs.h>)
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <type_traits>

#include "runtime/cuda/cublas.hpp"
#include "runtime/cuda/nccl.hpp"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace hostjit::runtime::cuda {
namespace {

// Handles, enumerations and device addresses are declared by their representation. Where both sides
// point to a whole type, its size must agree too.
template <typename Ours, typename Theirs>
constexpr bool is_passed_alike() {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Pointee>) {
    return std::is_pointer_v<Theirs> && sizeof(Pointee) == sizeof(std::remove_pointer_t<Theirs>);
  } else if constexpr (std::is_class_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs> &&
           std::is_scalar_v<Theirs>;
  }
}

template <typename Ours, typename Theirs>
constexpr bool matches = false;
template <typename... Ours, typename Status, typename... Theirs>
constexpr bool matches<Function<Ours...>, Status (*)(Theirs...)> =
    sizeof(Status) == sizeof(int) && (is_passed_alike<Ours, Theirs>() && ...);

// The header overloads these two for C++, by the type of the last parameter but one.
template <typename... P>
using Call = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, P..., cublasComputeType_t, cublasGemmAlgo_t);
using Gemm = Call<const void*, cudaDataType, int, const void*, cudaDataType, int, const void*,
                  void*, cudaDataType, int>;
using BatchedGemm = Call<const void*, cudaDataType, int, long long, const void*, cudaDataType, int,
                         long long, const void*, void*, cudaDataType, int, long long, int>;

static_assert(matches<decltype(Driver::init), PFN_cuInit_v2000>);
static_assert(matches<decltype(Driver::version), PFN_cuDriverGetVersion_v2020>);
static_assert(matches<decltype(Driver::device_count), PFN_cuDeviceGetCount_v2000>);
static_assert(matches<decltype(Driver::device), PFN_cuDeviceGet_v2000>);
static_assert(matches<decltype(Driver::device_name), PFN_cuDeviceGetName_v2000>);
static_assert(matches<decltype(Driver::device_attribute), PFN_cuDeviceGetAttribute_v2000>);
static_assert(matches<decltype(Driver::device_memory), PFN_cuDeviceTotalMem_v3020>);
static_assert(matches<decltype(Driver::retain_context), PFN_cuDevicePrimaryCtxRetain_v7000>);
static_assert(matches<decltype(Driver::current_context), PFN_cuCtxGetCurrent_v4000>);
static_assert(matches<decltype(Driver::push_context), PFN_cuCtxPushCurrent_v4000>);
static_assert(matches<decltype(Driver::pop_context), PFN_cuCtxPopCurrent_v4000>);
static_assert(matches<decltype(Driver::create_stream), PFN_cuStreamCreate_v2000>);
static_assert(matches<decltype(Driver::destroy_stream), PFN_cuStreamDestroy_v4000>);
static_assert(matches<decltype(Driver::wait_for_stream), PFN_cuStreamSynchronize_v2000>);
static_assert(matches<decltype(Driver::order_after), PFN_cuStreamWaitEvent_v3020>);
static_assert(matches<decltype(Driver::stream_id), PFN_cuStreamGetId_v12000>);
static_assert(matches<decltype(Driver::create_event), PFN_cuEventCreate_v2000>);
static_assert(matches<decltype(Driver::destroy_event), PFN_cuEventDestroy_v4000>);
static_assert(matches<decltype(Driver::record_event), PFN_cuEventRecord_v2000>);
static_assert(matches<decltype(Driver::query_event), PFN_cuEventQuery_v2000>);
static_assert(matches<decltype(Driver::wait_for_event), PFN_cuEventSynchronize_v2000>);
static_assert(matches<decltype(Driver::create_pool), PFN_cuMemPoolCreate_v11020>);
static_assert(matches<decltype(Driver::set_pool_attribute), PFN_cuMemPoolSetAttribute_v11020>);
static_assert(matches<decltype(Driver::trim_pool), PFN_cuMemPoolTrimTo_v11020>);
static_assert(matches<decltype(Driver::allocate), PFN_cuMemAllocFromPoolAsync_v11020>);
static_assert(matches<decltype(Driver::free), PFN_cuMemFreeAsync_v11020>);
static_assert(matches<decltype(Driver::allocate_pinned), PFN_cuMemHostAlloc_v2020>);
static_assert(matches<decltype(Driver::free_pinned), PFN_cuMemFreeHost_v2000>);
static_assert(matches<decltype(Driver::upload), PFN_cuMemcpyHtoDAsync_v3020>);
static_assert(matches<decltype(Driver::download), PFN_cuMemcpyDtoHAsync_v3020>);
static_assert(matches<decltype(Driver::copy), PFN_cuMemcpyDtoDAsync_v3020>);
static_assert(matches<decltype(Driver::set_8), PFN_cuMemsetD8Async_v3020>);
static_assert(matches<decltype(Driver::set_16), PFN_cuMemsetD16Async_v3020>);
static_assert(matches<decltype(Driver::set_32), PFN_cuMemsetD32Async_v3020>);
static_assert(matches<decltype(Driver::load_module), PFN_cuModuleLoadDataEx_v2010>);
static_assert(matches<decltype(Driver::unload_module), PFN_cuModuleUnload_v2000>);
static_assert(matches<decltype(Driver::module_function), PFN_cuModuleGetFunction_v2000>);
static_assert(matches<decltype(Driver::set_function_attribute), PFN_cuFuncSetAttribute_v9000>);
static_assert(matches<decltype(Driver::launch), PFN_cuLaunchKernel_v4000>);
static_assert(matches<decltype(Driver::is_capturing), PFN_cuStreamIsCapturing_v10000>);
static_assert(matches<decltype(Driver::begin_capture), PFN_cuStreamBeginCapture_v10010>);
static_assert(matches<decltype(Driver::end_capture), PFN_cuStreamEndCapture_v10000>);
static_assert(matches<decltype(Driver::capture_info), PFN_cuStreamGetCaptureInfo_v11030>);
static_assert(matches<decltype(Driver::instantiate), PFN_cuGraphInstantiateWithFlags_v11040>);
static_assert(matches<decltype(Driver::launch_graph), PFN_cuGraphLaunch_v10000>);
static_assert(
    matches<decltype(Driver::set_kernel_node), PFN_cuGraphExecKernelNodeSetParams_v12000>);
static_assert(matches<decltype(Driver::destroy_instance), PFN_cuGraphExecDestroy_v10000>);
static_assert(matches<decltype(Driver::destroy_graph), PFN_cuGraphDestroy_v10000>);

static_assert(matches<decltype(Cublas::create), decltype(&cublasCreate_v2)>);
static_assert(matches<decltype(Cublas::destroy), decltype(&cublasDestroy_v2)>);
static_assert(matches<decltype(Cublas::set_stream), decltype(&cublasSetStream_v2)>);
static_assert(matches<decltype(Cublas::set_workspace), decltype(&cublasSetWorkspace_v2)>);
static_assert(matches<decltype(Cublas::set_math_mode), decltype(&cublasSetMathMode)>);
static_assert(matches<decltype(Cublas::gemm), decltype(Gemm{cublasGemmEx})>);
static_assert(
    matches<decltype(Cublas::batched_gemm), decltype(BatchedGemm{cublasGemmStridedBatchedEx})>);
static_assert(matches<decltype(Cublas::create_lt), decltype(&cublasLtCreate)>);
static_assert(matches<decltype(Cublas::destroy_lt), decltype(&cublasLtDestroy)>);
static_assert(matches<decltype(Cublas::create_matmul), decltype(&cublasLtMatmulDescCreate)>);
static_assert(matches<decltype(Cublas::destroy_matmul), decltype(&cublasLtMatmulDescDestroy)>);
static_assert(matches<decltype(Cublas::set_matmul), decltype(&cublasLtMatmulDescSetAttribute)>);
static_assert(matches<decltype(Cublas::create_layout), decltype(&cublasLtMatrixLayoutCreate)>);
static_assert(matches<decltype(Cublas::destroy_layout), decltype(&cublasLtMatrixLayoutDestroy)>);
static_assert(
    matches<decltype(Cublas::create_preference), decltype(&cublasLtMatmulPreferenceCreate)>);
static_assert(
    matches<decltype(Cublas::destroy_preference), decltype(&cublasLtMatmulPreferenceDestroy)>);
static_assert(
    matches<decltype(Cublas::set_preference), decltype(&cublasLtMatmulPreferenceSetAttribute)>);
static_assert(matches<decltype(Cublas::heuristic), decltype(&cublasLtMatmulAlgoGetHeuristic)>);
static_assert(matches<decltype(Cublas::matmul), decltype(&cublasLtMatmul)>);

static_assert(error_capture_invalidated == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
static_assert(error_not_ready == CUDA_ERROR_NOT_READY);
static_assert(attribute_capability_major == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(attribute_capability_minor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(function_max_dynamic_shared_bytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(pool_release_threshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(jit_error_log == CU_JIT_ERROR_LOG_BUFFER);
static_assert(jit_error_log_bytes == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(
    matches<decltype(Driver::exchange_capture_mode), PFN_cuThreadExchangeStreamCaptureMode_v10010>);
static_assert(capture_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(capture_thread_local == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(stream_non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(event_without_timing == CU_EVENT_DISABLE_TIMING);
static_assert(host_portable_and_mapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(status_not_supported == CUBLAS_STATUS_NOT_SUPPORTED);
static_assert(type_f32 == CUDA_R_32F);
static_assert(type_f64 == CUDA_R_64F);
static_assert(type_f16 == CUDA_R_16F);
static_assert(type_bf16 == CUDA_R_16BF);
static_assert(compute_f32 == CUBLAS_COMPUTE_32F);
static_assert(compute_f64 == CUBLAS_COMPUTE_64F);
static_assert(compute_tf32 == CUBLAS_COMPUTE_32F_FAST_TF32);
static_assert(default_algorithm == CUBLAS_GEMM_DEFAULT);
static_assert(math_with_wide_sums == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
static_assert(matmul_transposes_a == CUBLASLT_MATMUL_DESC_TRANSA);
static_assert(matmul_transposes_b == CUBLASLT_MATMUL_DESC_TRANSB);
static_assert(matmul_epilogue == CUBLASLT_MATMUL_DESC_EPILOGUE);
static_assert(matmul_bias == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
static_assert(epilogue_bias == CUBLASLT_EPILOGUE_BIAS);
static_assert(epilogue_gelu == CUBLASLT_EPILOGUE_GELU);
static_assert(preference_workspace_bytes == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
static_assert(preference_reduction_schemes == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
static_assert(preference_alignment_of_a == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
static_assert(reduce_in_compute_type == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
static_assert(preference_alignment_of_a + 3 == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
static_assert((epilogue_bias | epilogue_gelu) == CUBLASLT_EPILOGUE_GELU_BIAS);
static_assert(int{false} == CUBLAS_OP_N && int{true} == CUBLAS_OP_T);

static_assert(PoolProperties().allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(PoolProperties().location_type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));
static_assert(offsetof(KernelNode, block) == offsetof(CUDA_KERNEL_NODE_PARAMS_v2, blockDimX));
static_assert(offsetof(KernelNode, parameters) ==
              offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
static_assert(offsetof(Heuristic, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));

#if __has_include(<nccl.h>)
static_assert(matches<decltype(Nccl::new_id), decltype(&ncclGetUniqueId)>);
static_assert(matches<decltype(Nccl::abort), decltype(&ncclCommAbort)>);
static_assert(matches<decltype(Nccl::state), decltype(&ncclCommGetAsyncError)>);
static_assert(matches<decltype(Nccl::rank), decltype(&ncclCommUserRank)>);
static_assert(matches<decltype(Nccl::size), decltype(&ncclCommCount)>);
static_assert(matches<decltype(Nccl::device), decltype(&ncclCommCuDevice)>);
static_assert(matches<decltype(Nccl::all_reduce), decltype(&ncclAllReduce)>);
static_assert(matches<decltype(Nccl::all_gather), decltype(&ncclAllGather)>);
static_assert(matches<decltype(Nccl::reduce_scatter), decltype(&ncclReduceScatter)>);
static_assert(matches<decltype(Nccl::broadcast), decltype(&ncclBroadcast)>);
static_assert(matches<decltype(Nccl::reduce), decltype(&ncclReduce)>);
static_assert(
    matches<Function<Handle*, int, NcclId, int, void*>, decltype(&ncclCommInitRankConfig)>);
static_assert(NcclConfig().magic == ncclConfig_t(NCCL_CONFIG_INITIALIZER).magic);
static_assert(NcclConfig().version == NCCL_VERSION(2, 14, 0));
static_assert(offsetof(NcclConfig, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(nccl_in_progress == ncclInProgress);
static_assert(nccl_types == std::array<int, 9>{ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16,
                                               ncclInt8, ncclUint8, ncclInt32, ncclInt64,
                                               ncclUint8});
static_assert(ncclSum == 0 && ncclProd == 1 && ncclMax == 2 && ncclMin == 3);
#endif

}  // namespace
}  // namespace hostjit::runtime::cuda
#endif
