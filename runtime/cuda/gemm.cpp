#include "runtime/cuda/gemm.hpp"

#include <bit>

#include "runtime/cuda/abi.hpp"

namespace hostjit::runtime::cuda {
namespace {

constexpr std::size_t max_plans = 1024;
// What cuBLASLt's heuristic assumes unless it is told less.
constexpr std::uintptr_t full_alignment = 256;
// A bias that is less aligned is known to fault.
constexpr std::uintptr_t bias_alignment = 16;

int type_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return type_f64;
    case DType::f16:
      return type_f16;
    case DType::bf16:
      return type_bf16;
    default:
      return type_f32;
  }
}

int compute_type_of(const Gemm::Shape& shape) {
  if (shape.dtype == DType::f64) {
    return compute_f64;
  }
  return shape.dtype == DType::f32 && shape.tf32 ? compute_tf32 : compute_f32;
}

// Alpha and beta have the compute type, whatever the matrices have.
const void* factor(DType dtype, std::size_t value) {
  static constexpr std::array<float, 2> floats{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  return dtype == DType::f64 ? static_cast<const void*>(&doubles[value]) : &floats[value];
}

template <typename Value>
void set(const Function<Handle, int, const void*, std::size_t>& setter, const Owned& object,
         int attribute, const Value& value) {
  setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(Value));
}

}  // namespace

template <typename... Parameters, typename... Arguments>
Owned Blas::make(const Function<Handle*, Parameters...>& create, const Function<Handle>& destroy,
                 Arguments... arguments) const {
  Handle handle = nullptr;
  create(&handle, static_cast<Parameters>(arguments)...);
  return {handle, {&gpu_, &destroy}};
}

// The sizes of the workspace are those that NVIDIA recommends.
Blas::Blas(Gpu& gpu)
    : gpu_(gpu),
      workspace_bytes_(std::size_t{gpu.architecture() >= 90 ? 32U : 4U} << 20),
      workspace_(gpu.allocate_lasting(static_cast<std::int64_t>(workspace_bytes_))) {
  const std::scoped_lock lock(gpu.capture_mutex());
  Owned handle = make(cublas().create, cublas().destroy);
  cublas().set_math_mode(handle.get(), math_with_wide_sums);
  lt_handle_ = make(cublas().create_lt, cublas().destroy_lt);
  handle_ = std::move(handle);
}

// Destroying a handle waits for the whole device.
Blas::~Blas() {
  const std::scoped_lock lock(gpu_.capture_mutex());
  lt_handle_.reset();
  handle_.reset();
}

Blas::Support Blas::support_for(const Gemm& gemm) {
  return std::bit_cast<std::uintptr_t>(gemm.bias) % bias_alignment == 0 ? plan_for(gemm).support
                                                                        : Support::none;
}

bool Blas::try_first(const Gemm& gemm, Stream stream) {
  const int status = multiply_by_plan(gemm, stream);
  if (status != status_not_supported) {
    cublas().matmul.check(status);
  }
  plan_for(gemm).support = status == 0 ? Support::proved : Support::none;
  return status == 0;
}

Blas::Plan& Blas::plan_for(const Gemm& gemm) {
  Alignments alignments{};
  alignments.back() =
      1U << std::countr_zero(std::bit_cast<std::uintptr_t>(gemm.bias) | full_alignment);
  for (std::size_t which = 0; which < gemm.matrices.size(); ++which) {
    const auto row_bytes =
        static_cast<std::uintptr_t>(gemm.shape.leading[which] * element_bytes(gemm.shape.dtype));
    alignments[which] = 1U << std::countr_zero(std::bit_cast<std::uintptr_t>(gemm.matrices[which]) |
                                               row_bytes | full_alignment);
  }
  const std::pair key(gemm.shape, alignments);
  if (const auto found = plans_.find(key); found != plans_.end()) {
    return found->second;
  }
  if (plans_.size() >= max_plans) {
    plans_.clear();
  }
  return plans_.emplace(key, make_plan(gemm, alignments)).first->second;
}

Blas::Plan Blas::make_plan(const Gemm& gemm, const Alignments& alignments) const {
  const Cublas& api = cublas();
  const Gemm::Shape& shape = gemm.shape;
  Plan plan{make(api.create_matmul, api.destroy_matmul, compute_type_of(shape),
                 shape.dtype == DType::f64 ? type_f64 : type_f32)};
  set(api.set_matmul, plan.matmul, matmul_transposes_a, int{shape.transposed[0]});
  set(api.set_matmul, plan.matmul, matmul_transposes_b, int{shape.transposed[1]});
  set(api.set_matmul, plan.matmul, matmul_epilogue,
      ((shape.epilogue & add_bias) != 0 ? epilogue_bias : 0U) |
          ((shape.epilogue & tanh_gelu) != 0 ? epilogue_gelu : 0U));
  if (gemm.bias != nullptr) {
    set(api.set_matmul, plan.matmul, matmul_bias, gemm.bias);
  }
  const auto layout = [&](std::size_t which, int rows, int columns) {
    const bool swapped = which < 2 && shape.transposed[which];
    return make(api.create_layout, api.destroy_layout, type_of(shape.dtype),
                swapped ? columns : rows, swapped ? rows : columns, shape.leading[which]);
  };
  plan.layouts = {layout(0, shape.m, shape.k), layout(1, shape.k, shape.n),
                  layout(2, shape.m, shape.n)};

  const Owned preference = make(api.create_preference, api.destroy_preference);
  set(api.set_preference, preference, preference_workspace_bytes, std::uint64_t{workspace_bytes_});
  set(api.set_preference, preference, preference_reduction_schemes, reduce_in_compute_type);
  for (int which = 0; which < 4; ++which) {
    set(api.set_preference, preference, preference_alignment_of_a + which,
        alignments[static_cast<std::size_t>(std::min(which, 2))]);
  }
  int count = 0;
  const int status = api.heuristic.unchecked()(
      lt_handle_.get(), plan.matmul.get(), plan.layouts[0].get(), plan.layouts[1].get(),
      plan.layouts[2].get(), plan.layouts[2].get(), preference.get(), 1, &plan.found, &count);
  if (status != status_not_supported) {
    api.heuristic.check(status);
  }
  plan.support =
      status == 0 && count > 0 && plan.found.status == 0 ? Support::untried : Support::none;
  return plan;
}

void Blas::multiply(const Gemm& gemm, Stream stream) {
  if (gemm.shape.epilogue == 0) {
    return multiply_plainly(gemm, stream);
  }
  cublas().matmul.check(multiply_by_plan(gemm, stream));
}

int Blas::multiply_by_plan(const Gemm& gemm, Stream stream) {
  const Plan& plan = plan_for(gemm);
  if (gemm.bias != nullptr) {
    set(cublas().set_matmul, plan.matmul, matmul_bias, gemm.bias);
  }
  const auto& [a, b, c] = gemm.matrices;
  return cublas().matmul.unchecked()(
      lt_handle_.get(), plan.matmul.get(), factor(gemm.shape.dtype, 1), a, plan.layouts[0].get(), b,
      plan.layouts[1].get(), factor(gemm.shape.dtype, 0), c, plan.layouts[2].get(), c,
      plan.layouts[2].get(), plan.found.algorithm.data(), workspace_.get(), workspace_bytes_,
      stream);
}

void Blas::multiply_plainly(const Gemm& gemm, Stream stream) {
  const Cublas& api = cublas();
  if (stream_ != stream) {
    stream_.reset();
    // Setting the stream drops the workspace.
    api.set_stream(handle_.get(), stream);
    api.set_workspace(handle_.get(), workspace_.get(), workspace_bytes_);
    stream_ = stream;
  }
  const Gemm::Shape& shape = gemm.shape;
  const auto& [a, b, c] = gemm.matrices;
  const auto& [lda, ldb, ldc] = shape.leading;
  const int type = type_of(shape.dtype);
  const void* alpha = factor(shape.dtype, 1);
  const void* beta = factor(shape.dtype, 0);
  if (shape.count == 1) {
    api.gemm(handle_.get(), shape.transposed[0], shape.transposed[1], shape.m, shape.n, shape.k,
             alpha, a, type, lda, b, type, ldb, beta, c, type, ldc, compute_type_of(shape),
             default_algorithm);
  } else {
    api.batched_gemm(handle_.get(), shape.transposed[0], shape.transposed[1], shape.m, shape.n,
                     shape.k, alpha, a, type, lda, shape.batch_strides[0], b, type, ldb,
                     shape.batch_strides[1], beta, c, type, ldc, shape.batch_strides[2],
                     shape.count, compute_type_of(shape), default_algorithm);
  }
}

}  // namespace hostjit::runtime::cuda
