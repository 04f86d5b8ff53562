#include "hostjit/tensor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "hostjit/error.hpp"

namespace hostjit {
namespace {

constexpr std::size_t alignment = 64;

// One number at a time: GCC would clear the array with `rep stos`, which is slow to start.
std::array<std::int64_t, max_rank> padded(std::span<const std::int64_t> numbers) {
  std::array<std::int64_t, max_rank> result;
#pragma GCC unroll 12
  for (std::size_t dim = 0; dim < max_rank; ++dim) {
    result[dim] = dim < numbers.size() ? numbers[dim] : 0;
  }
  return result;
}

template <std::int64_t Bytes>
std::byte* gather_row(const std::byte* from, std::int64_t count, std::int64_t stride,
                      std::byte* to) {
  for (std::int64_t index = 0; index < count; ++index, to += Bytes) {
    std::memcpy(to, from + index * stride * Bytes, Bytes);
  }
  return to;
}

// Copies the elements under dimension `dim` in row-major order, and returns the end of the copy.
std::byte* gather(const Tensor& tensor, std::size_t dim, const std::byte* from, std::byte* to) {
  const std::int64_t element = size_of(tensor.dtype());
  if (dim + 1 == tensor.rank()) {
    const auto row = element == 8   ? gather_row<8>
                     : element == 4 ? gather_row<4>
                     : element == 2 ? gather_row<2>
                                    : gather_row<1>;
    return row(from, tensor.shape()[dim], tensor.strides()[dim], to);
  }
  for (std::int64_t index = 0; index < tensor.shape()[dim]; ++index) {
    to = gather(tensor, dim + 1, from + index * tensor.strides()[dim] * element, to);
  }
  return to;
}

}  // namespace

std::string_view name_of(DType dtype) { return detail::info(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  return detail::find_dtype([&](const auto& each) { return each.name == name; });
}

std::int64_t size_of(DType dtype) { return detail::info(dtype).bytes; }

std::string name_of(Device device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index);
}

Tensor::Tensor(DType dtype, void* data, std::span<const std::int64_t> shape,
               std::span<const std::int64_t> strides, std::shared_ptr<void> owner, Device device)
    : dtype_(dtype),
      rank_(shape.size()),
      data_(data),
      shape_(padded(shape)),
      strides_(padded(strides)),
      owner_(std::move(owner)),
      device_(device) {
  if (rank_ > max_rank) {
    throw ArgumentError(fmt::format("a tensor has rank {}, but the limit is {}", rank_, max_rank));
  }
  if (!strides.empty() && strides.size() != rank_) {
    throw ArgumentError(fmt::format("a tensor of rank {} has {} strides", rank_, strides.size()));
  }
  std::int64_t count = 1;
  for (std::size_t dim = rank_; dim-- > 0;) {
    strides_[dim] = strides.empty() ? count : strides[dim];
    if (shape[dim] < 0 || __builtin_mul_overflow(count, shape[dim], &count)) {
      throw ArgumentError(
          fmt::format("the shape [{}] is negative, or overflows 64 bits", fmt::join(shape, ", ")));
    }
  }
}

Tensor Tensor::empty(DType dtype, std::span<const std::int64_t> shape) {
  Tensor tensor(dtype, nullptr, shape);
  std::int64_t bytes = 0;
  if (!__builtin_mul_overflow(tensor.element_count(), size_of(dtype), &bytes)) {
    const std::size_t lines = static_cast<std::size_t>(bytes) / alignment + 1;
    tensor.data_ = std::aligned_alloc(alignment, lines * alignment);
  }
  if (tensor.data_ == nullptr) {
    throw RunError(fmt::format("out of memory for {}[{}]", name_of(dtype), fmt::join(shape, ", ")));
  }
  tensor.owner_ = std::shared_ptr<void>(tensor.data_, std::free);
  return tensor;
}

std::int64_t Tensor::element_count() const {
  // In the constructor's order, which has been checked for overflow.
  std::int64_t count = 1;
  for (std::size_t dim = rank_; dim-- > 0;) {
    count *= shape_[dim];
  }
  return count;
}

bool Tensor::is_dense() const {
  bool dense = true;
  std::int64_t count = 1;
  for (std::size_t dim = rank_; dim-- > 0;) {
    dense = dense && (shape_[dim] == 1 || strides_[dim] == count);
    count *= shape_[dim];
  }
  return dense || count == 0;
}

Tensor Tensor::clone() const {
  if (!device_.is_cpu()) {
    throw ArgumentError(fmt::format(
        "a tensor on {} is given where host memory is needed; copy it first", name_of(device_)));
  }
  Tensor copy = empty(dtype_, shape());
  if (element_count() == 0) {
    return copy;
  }
  if (is_dense()) {
    std::memcpy(copy.data_, data_, static_cast<std::size_t>(element_count() * size_of(dtype_)));
  } else {
    gather(*this, 0, static_cast<const std::byte*>(data_), static_cast<std::byte*>(copy.data_));
  }
  return copy;
}

}  // namespace hostjit
