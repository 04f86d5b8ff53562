// cuBLASLt: descriptors, the heuristic, and products with an epilogue. An algorithm remembers the
// problem and the preferences that it was chosen for, and refuses any other.
#include <bit>
#include <cstring>

#include "blas/product.hpp"
#include "driver/streams.hpp"

namespace stand_in {

struct LtHandle {
  Context* context;
};

struct LtOperation {
  ComputeType compute;
  std::int32_t a_operation = 0;
  std::int32_t b_operation = 0;
  std::uint32_t epilogue = 1;
  Address bias = 0;
};

struct LtLayout {
  Matrix matrix;
  std::int32_t batches = 1;
};

struct LtPreference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reduction_schemes = 7;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

namespace {

// Bits of `cublasLtEpilogue_t`.
constexpr std::uint32_t plain = 1;
constexpr std::uint32_t with_relu = 2;
constexpr std::uint32_t with_bias = 4;
constexpr std::uint32_t with_gelu = 32;

constexpr std::uint32_t reduces_in_compute_type = 2;

enum Heuristic : std::int64_t { finds_one, finds_none, refuses };

// `cublasLtMatmulAlgo_t`.
struct Algorithm {
  std::uint64_t problem;
  LtPreference preference;
  std::array<std::uint64_t, 3> unused;
};

// `cublasLtMatmulHeuristicResult_t`.
struct Suggestion {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  BlasStatus state;
  float waves;
  std::array<int, 4> reserved;
};
static_assert(sizeof(Algorithm) == 64 && sizeof(Suggestion) == 96);

struct Value {
  const void* bytes;
  std::size_t size;

  template <typename T>
  void store_in(T& attribute) const {
    if (bytes == nullptr || size != sizeof attribute) {
      fail(Status::invalid_value, "the attribute has {} bytes, not {}", sizeof attribute, size);
    }
    std::memcpy(&attribute, bytes, size);
  }
};

[[noreturn]] void refuse_attribute(int attribute) {
  fail(Status::not_supported, "the stand-in does not know attribute {}", attribute);
}

Product product_of(Handle handle, Handle operation_handle, const std::array<Handle, 4>& layouts) {
  require(machine().lt_handles[handle].context == &current_context(),
          "the handle belongs to another context", Status::invalid_context);
  const LtOperation& operation = machine().lt_operations[operation_handle];
  const auto& all = machine().lt_layouts;
  Product product{all[layouts[0]].matrix, all[layouts[1]].matrix,  all[layouts[2]].matrix,
                  all[layouts[3]].matrix, all[layouts[3]].batches, operation.compute};
  for (const Handle layout : layouts) {
    require(all[layout].batches == product.batches, "the batch counts differ");
  }
  product.a.is_transposed = is_transposing(operation.a_operation);
  product.b.is_transposed = is_transposing(operation.b_operation);
  const std::uint32_t activation = operation.epilogue & ~with_bias;
  require(operation.epilogue == plain || operation.epilogue == with_bias ||
              activation == with_relu || activation == with_gelu,
          "the stand-in does not know this epilogue", Status::not_supported);
  product.activation = activation == with_relu   ? Activation::relu
                       : activation == with_gelu ? Activation::gelu
                                                 : Activation::none;
  if ((operation.epilogue & with_bias) != 0) {
    require(operation.bias != 0, "the epilogue has a bias, but its pointer is not set");
    product.bias = operation.bias;
  }
  check_shapes(product);
  return product;
}

std::uint64_t fingerprint(const Product& product) {
  std::string text = fmt::format("{} {} {} {}", product.batches, static_cast<int>(product.compute),
                                 static_cast<int>(product.activation), product.bias != 0);
  for (const Matrix& matrix : {product.a, product.b, product.c, product.d}) {
    text += fmt::format(" {} {} {} {} {} {}", static_cast<int>(matrix.type), matrix.rows,
                        matrix.columns, matrix.leading, matrix.batch_stride, matrix.is_transposed);
  }
  return std::hash<std::string>()(text);
}

void apply(const LtPreference& preference, const std::array<Address, 4>& addresses,
           Product& product) {
  const std::array matrices{&product.a, &product.b, &product.c, &product.d};
  for (std::size_t index = 0; index < matrices.size(); ++index) {
    require(addresses[index] % preference.alignments[index] == 0,
            "a matrix is less aligned than the algorithm assumes", Status::not_supported);
    matrices[index]->address = addresses[index];
  }
  require(product.workspace % Memory::alignment == 0 &&
              product.workspace_bytes >= preference.workspace_bytes,
          "the workspace is misaligned, or smaller than the algorithm needs");
  product.may_reduce_in_result_type =
      (preference.reduction_schemes & ~reduces_in_compute_type) != 0;
}

}  // namespace

STAND_IN_EXPORT BlasStatus cublasLtCreate(Handle* handle) {
  return enter_blas(__func__, [&] {
    refuse_if_thread_is_restricted();
    give(handle,
         machine().lt_handles.add(std::make_shared<LtHandle>(LtHandle{&current_context()})));
  });
}

STAND_IN_EXPORT BlasStatus cublasLtDestroy(Handle handle) {
  return enter_blas(__func__, [&] { machine().lt_handles.remove(handle); });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulDescCreate(Handle* operation, ComputeType compute,
                                                    DataType scale) {
  return enter_blas(__func__, [&] {
    const bool is_double = compute == ComputeType::f64 || compute == ComputeType::f64_pedantic;
    require(scale == (is_double ? DataType::f64 : DataType::f32),
            "the scale type must be the compute type", Status::not_supported);
    give(operation,
         machine().lt_operations.add(std::make_shared<LtOperation>(LtOperation{compute})));
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulDescDestroy(Handle operation) {
  return enter_blas(__func__, [&] { machine().lt_operations.remove(operation); });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulDescSetAttribute(Handle handle, int attribute,
                                                          const void* bytes, std::size_t size) {
  return enter_blas(__func__, [&] {
    LtOperation& operation = machine().lt_operations[handle];
    const Value value{bytes, size};
    switch (attribute) {
      case 3:
        return value.store_in(operation.a_operation);
      case 4:
        return value.store_in(operation.b_operation);
      case 7:
        return value.store_in(operation.epilogue);
      case 8:
        return value.store_in(operation.bias);
      default:
        refuse_attribute(attribute);
    }
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatrixLayoutCreate(Handle* layout, DataType type,
                                                      std::int64_t rows, std::int64_t columns,
                                                      std::int64_t leading) {
  return enter_blas(__func__, [&] {
    give(layout, machine().lt_layouts.add(
                     std::make_shared<LtLayout>(LtLayout{{0, type, rows, columns, leading}})));
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatrixLayoutDestroy(Handle layout) {
  return enter_blas(__func__, [&] { machine().lt_layouts.remove(layout); });
}

STAND_IN_EXPORT BlasStatus cublasLtMatrixLayoutSetAttribute(Handle handle, int attribute,
                                                            const void* bytes, std::size_t size) {
  return enter_blas(__func__, [&] {
    LtLayout& layout = machine().lt_layouts[handle];
    const Value value{bytes, size};
    switch (attribute) {
      case 5:
        return value.store_in(layout.batches);
      case 6:
        return value.store_in(layout.matrix.batch_stride);
      default:
        refuse_attribute(attribute);
    }
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulPreferenceCreate(Handle* preference) {
  return enter_blas(__func__, [&] {
    give(preference, machine().lt_preferences.add(std::make_shared<LtPreference>()));
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulPreferenceDestroy(Handle preference) {
  return enter_blas(__func__, [&] { machine().lt_preferences.remove(preference); });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulPreferenceSetAttribute(Handle handle, int attribute,
                                                                const void* bytes,
                                                                std::size_t size) {
  return enter_blas(__func__, [&] {
    LtPreference& preference = machine().lt_preferences[handle];
    const Value value{bytes, size};
    if (attribute == 1) {
      value.store_in(preference.workspace_bytes);
    } else if (attribute == 3) {
      value.store_in(preference.reduction_schemes);
    } else if (attribute >= 5 && attribute <= 8) {
      std::uint32_t alignment = 0;
      value.store_in(alignment);
      require(std::has_single_bit(alignment), "an alignment must be a power of two");
      preference.alignments[attribute - 5] = alignment;
    } else {
      refuse_attribute(attribute);
    }
  });
}

STAND_IN_EXPORT BlasStatus cublasLtMatmulAlgoGetHeuristic(Handle handle, Handle operation, Handle a,
                                                          Handle b, Handle c, Handle d,
                                                          Handle preference, int wanted,
                                                          Suggestion* suggestions, int* count) {
  std::int64_t heuristic = finds_one;
  const BlasStatus status = enter_blas(__func__, [&] {
    const Product product = product_of(handle, operation, {a, b, c, d});
    const LtPreference& preferred = machine().lt_preferences[preference];
    require(wanted > 0 && suggestions != nullptr, "there is no room for a result");
    heuristic = machine().settings.heuristic;
    give(count, heuristic == finds_one);
    if (heuristic == finds_one) {
      *suggestions = {{fingerprint(product), preferred, {}},
                      preferred.workspace_bytes,
                      BlasStatus::success,
                      1,
                      {}};
    }
  });
  return heuristic == refuses ? BlasStatus::not_supported : status;
}

STAND_IN_EXPORT BlasStatus cublasLtMatmul(Handle handle, Handle operation, const void* alpha,
                                          Address a, Handle a_layout, Address b, Handle b_layout,
                                          const void* beta, Address c, Handle c_layout, Address d,
                                          Handle d_layout, const Algorithm* algorithm,
                                          Address workspace, std::size_t workspace_bytes,
                                          Handle stream) {
  return enter_blas(__func__, [&] {
    Product product = product_of(handle, operation, {a_layout, b_layout, c_layout, d_layout});
    require(algorithm == nullptr || algorithm->problem == fingerprint(product),
            "the algorithm was chosen for another problem", Status::not_supported);
    require(c != d || product.c == product.d, "C is D, but their layouts differ");
    product.alpha = scale_at(alpha, product.compute);
    product.beta = scale_at(beta, product.compute);
    product.workspace = workspace;
    product.workspace_bytes = workspace_bytes;
    apply(algorithm == nullptr ? LtPreference() : algorithm->preference, {a, b, c, d}, product);
    submit_product(stream_of(stream), product);
  });
}

}  // namespace stand_in
