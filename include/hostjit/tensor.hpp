// The data that goes into and comes out of a call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "hostjit/export.hpp"

namespace hostjit {

enum class DType : std::uint8_t { f32, f64, f16, bf16, i8, u8, i32, i64, boolean };

namespace detail {

struct DTypeInfo {
  std::string_view name;
  std::int64_t bytes;
  std::uint8_t dlpack_code;
  std::string_view safetensors_name;
};

// In the order of `DType`.
inline constexpr std::array<DTypeInfo, 9> dtypes{{{"f32", 4, 2, "F32"},
                                                  {"f64", 8, 2, "F64"},
                                                  {"f16", 2, 2, "F16"},
                                                  {"bf16", 2, 4, "BF16"},
                                                  {"i8", 1, 0, "I8"},
                                                  {"u8", 1, 1, "U8"},
                                                  {"i32", 4, 0, "I32"},
                                                  {"i64", 8, 0, "I64"},
                                                  {"bool", 1, 6, "BOOL"}}};

constexpr const DTypeInfo& info(DType dtype) { return dtypes[static_cast<std::size_t>(dtype)]; }

template <typename Predicate>
constexpr std::optional<DType> find_dtype(const Predicate& matches) {
  for (std::size_t number = 0; number < dtypes.size(); ++number) {
    if (matches(dtypes[number])) {
      return static_cast<DType>(number);
    }
  }
  return std::nullopt;
}

}  // namespace detail

// The dtype's name in IR text, such as "f32" or "bool".
HOSTJIT_API std::string_view name_of(DType dtype);
HOSTJIT_API std::optional<DType> dtype_named(std::string_view name);
// Bytes per element.
HOSTJIT_API std::int64_t size_of(DType dtype);

inline constexpr std::size_t max_rank = 12;

// Where memory lies, and where code runs.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  bool is_cpu() const { return kind == Kind::cpu; }
  friend bool operator==(const Device&, const Device&) = default;
};

// "cpu" or "cuda:1".
HOSTJIT_API std::string name_of(Device device);

// A `CUstream`, of the device's primary context. Null is the legacy default stream.
using Stream = void*;

// A strided view of memory. Copies share the memory. Strides count elements, and may be zero
// or negative.
class HOSTJIT_API Tensor {
 public:
  // Views `data`; empty `strides` mean row-major. `owner`, if given, keeps the memory alive.
  Tensor(DType dtype, void* data, std::span<const std::int64_t> shape,
         std::span<const std::int64_t> strides = {}, std::shared_ptr<void> owner = {},
         Device device = {});

  // A row-major tensor with new, uninitialised host memory.
  static Tensor empty(DType dtype, std::span<const std::int64_t> shape);

  DType dtype() const { return dtype_; }
  std::size_t rank() const { return rank_; }
  std::span<const std::int64_t> shape() const { return {shape_.data(), rank_}; }
  std::span<const std::int64_t> strides() const { return {strides_.data(), rank_}; }
  void* data() const { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  Device device() const { return device_; }
  std::int64_t element_count() const;

  // Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;
  // A row-major copy of a host tensor, in new memory.
  Tensor clone() const;

 private:
  DType dtype_;
  std::size_t rank_;
  void* data_;
  std::array<std::int64_t, max_rank> shape_{};
  std::array<std::int64_t, max_rank> strides_{};
  std::shared_ptr<void> owner_;
  Device device_;
};

// An argument or a result: a tensor, or one of the scalars `i64`, `f64` and `bool`.
using Datum = std::variant<Tensor, std::int64_t, double, bool>;

}  // namespace hostjit
