// cuBLAS: handles, and general matrix products.
#include "blas/product.hpp"
#include "driver/allocations.hpp"
#include "driver/streams.hpp"

namespace stand_in {

struct BlasHandle {
  Context* context;
  Handle stream = 0;
  int math_mode = 0;
  Address workspace = 0;
  std::size_t workspace_bytes = 0;
};

namespace {

constexpr int tf32_math = 3;
constexpr int no_reduced_precision_reduction = 16;
constexpr int default_algorithm = -1;
constexpr int default_tensor_algorithm = 99;

BlasHandle& handle_of(Handle handle) {
  BlasHandle& found = machine().blas_handles[handle];
  require(found.context == &current_context(), "the handle belongs to another context",
          Status::invalid_context);
  return found;
}

Matrix operand(Address address, DataType type, int operation, int rows, int columns, int leading,
               long long stride) {
  const bool flips = is_transposing(operation);
  return {address, type, flips ? columns : rows, flips ? rows : columns, leading, stride, flips};
}

void gemm(const BlasHandle& handle, Product product, const void* alpha, const void* beta,
          int algorithm) {
  Stream& stream = stream_of(handle.stream);
  require(algorithm == default_algorithm || algorithm == default_tensor_algorithm,
          "the stand-in has only the default algorithm", Status::not_supported);
  require(!stream.end.capture || handle.workspace != 0,
          "with no workspace, cuBLAS may add allocations to the capture", Status::not_supported);
  product.d = product.c;
  product.alpha = scale_at(alpha, product.compute);
  product.beta = scale_at(beta, product.compute);
  if (product.compute == ComputeType::f32 && (handle.math_mode & 15) == tf32_math) {
    product.compute = ComputeType::tf32;
  }
  product.may_reduce_in_result_type = (handle.math_mode & no_reduced_precision_reduction) == 0;
  product.workspace = handle.workspace;
  product.workspace_bytes = handle.workspace_bytes;
  submit_product(stream, product);
}

}  // namespace

STAND_IN_EXPORT BlasStatus cublasCreate_v2(Handle* handle) {
  return enter_blas(__func__, [&] {
    refuse_if_thread_is_restricted();
    give(handle,
         machine().blas_handles.add(std::make_shared<BlasHandle>(BlasHandle{&current_context()})));
  });
}

STAND_IN_EXPORT BlasStatus cublasDestroy_v2(Handle handle) {
  return enter_blas(__func__, [&] {
    // The real one waits for the whole device.
    for (const auto& stream : handle_of(handle).context->streams) {
      refuse_if_capturing(*stream);
    }
    machine().blas_handles.remove(handle);
  });
}

STAND_IN_EXPORT BlasStatus cublasSetStream_v2(Handle handle, Handle stream) {
  return enter_blas(__func__, [&] {
    BlasHandle& state = handle_of(handle);
    stream_of(stream);
    state = {state.context, stream, state.math_mode};
  });
}

STAND_IN_EXPORT BlasStatus cublasSetWorkspace_v2(Handle handle, Address workspace,
                                                 std::size_t size) {
  return enter_blas(__func__, [&] {
    BlasHandle& state = handle_of(handle);
    require(workspace % Memory::alignment == 0, "the workspace must be aligned to 256 bytes");
    if (size != 0) {
      check_range(stream_of(state.stream), workspace, size);
    }
    state.workspace = workspace;
    state.workspace_bytes = size;
  });
}

STAND_IN_EXPORT BlasStatus cublasSetMathMode(Handle handle, int mode) {
  return enter_blas(__func__, [&] {
    const int basic = mode & ~no_reduced_precision_reduction;
    require(basic >= 0 && basic <= tf32_math, "an unknown math mode");
    handle_of(handle).math_mode = mode;
  });
}

STAND_IN_EXPORT const char* cublasGetStatusName(BlasStatus status) {
  switch (status) {
    case BlasStatus::success:
      return "CUBLAS_STATUS_SUCCESS";
    case BlasStatus::not_initialized:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case BlasStatus::alloc_failed:
      return "CUBLAS_STATUS_ALLOC_FAILED";
    case BlasStatus::invalid_value:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case BlasStatus::execution_failed:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
    case BlasStatus::internal_error:
      return "CUBLAS_STATUS_INTERNAL_ERROR";
    case BlasStatus::not_supported:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
  }
  return "<unknown>";
}

STAND_IN_EXPORT BlasStatus cublasGemmEx(Handle handle, int a_operation, int b_operation, int m,
                                        int n, int k, const void* alpha, Address a, DataType a_type,
                                        int lda, Address b, DataType b_type, int ldb,
                                        const void* beta, Address c, DataType c_type, int ldc,
                                        ComputeType compute, int algorithm) {
  return enter_blas(__func__, [&] {
    gemm(handle_of(handle),
         {.a = operand(a, a_type, a_operation, m, k, lda, 0),
          .b = operand(b, b_type, b_operation, k, n, ldb, 0),
          .c = {c, c_type, m, n, ldc},
          .compute = compute},
         alpha, beta, algorithm);
  });
}

STAND_IN_EXPORT BlasStatus cublasGemmStridedBatchedEx(
    Handle handle, int a_operation, int b_operation, int m, int n, int k, const void* alpha,
    Address a, DataType a_type, int lda, long long a_stride, Address b, DataType b_type, int ldb,
    long long b_stride, const void* beta, Address c, DataType c_type, int ldc, long long c_stride,
    int batches, ComputeType compute, int algorithm) {
  return enter_blas(__func__, [&] {
    gemm(handle_of(handle),
         {.a = operand(a, a_type, a_operation, m, k, lda, a_stride),
          .b = operand(b, b_type, b_operation, k, n, ldb, b_stride),
          .c = {c, c_type, m, n, ldc, c_stride},
          .batches = batches,
          .compute = compute},
         alpha, beta, algorithm);
  });
}

}  // namespace stand_in
