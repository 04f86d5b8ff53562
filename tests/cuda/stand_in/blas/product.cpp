#include "blas/product.hpp"

#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "driver/streams.hpp"
#include "floats.hpp"

namespace stand_in {
namespace {

constexpr std::int64_t terms_in_partial_sum = 8;
constexpr std::size_t workspace_bytes_used = 4096;

Format format_of(DataType type) {
  switch (type) {
    case DataType::f32:
      return f32;
    case DataType::f64:
      return f64;
    case DataType::f16:
      return f16;
    case DataType::bf16:
      return bf16;
  }
  fail(Status::not_supported, "the stand-in does not know data type {}", static_cast<int>(type));
}

std::int64_t size_of(const Matrix& matrix) { return format_of(matrix.type).width() / 8; }
std::int64_t rows_used(const Matrix& m) { return m.is_transposed ? m.columns : m.rows; }
std::int64_t columns_used(const Matrix& m) { return m.is_transposed ? m.rows : m.columns; }
double rounded(double value, Format format) { return decode(encode(value, format), format); }

bool is_double(ComputeType compute) {
  return compute == ComputeType::f64 || compute == ComputeType::f64_pedantic;
}

// One matrix of a batch, in the device's memory.
class Elements {
 public:
  Elements(const Matrix& matrix, std::int64_t batch, int device)
      : format_(format_of(matrix.type)),
        size_(size_of(matrix)),
        row_step_(size_ * (matrix.is_transposed ? matrix.leading : 1)),
        column_step_(size_ * (matrix.is_transposed ? 1 : matrix.leading)),
        bytes_(machine().memory.bytes(matrix.address + batch * matrix.batch_stride * size_,
                                      ((matrix.columns - 1) * matrix.leading + matrix.rows) * size_,
                                      device)) {}

  double get(std::int64_t row, std::int64_t column) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes_ + row * row_step_ + column * column_step_, size_);
    return decode(bits, format_);
  }

  void set(std::int64_t row, std::int64_t column, double value) const {
    const std::uint64_t bits = encode(value, format_);
    std::memcpy(bytes_ + row * row_step_ + column * column_step_, &bits, size_);
  }

 private:
  Format format_;
  std::int64_t size_;
  std::int64_t row_step_;
  std::int64_t column_step_;
  std::byte* bytes_;
};

// The rows of op(matrix), one after another.
std::vector<double> rows_of(const Matrix& matrix, std::int64_t batch, int device, bool as_tf32) {
  const Elements elements(matrix, batch, device);
  std::vector<double> values;
  values.reserve(matrix.rows * matrix.columns);
  for (std::int64_t row = 0; row < rows_used(matrix); ++row) {
    for (std::int64_t column = 0; column < columns_used(matrix); ++column) {
      const double value = elements.get(row, column);
      values.push_back(as_tf32 ? rounded(value, tf32) : value);
    }
  }
  return values;
}

double dot(const Product& product, const double* left, const double* right, std::int64_t depth) {
  const Format format = format_of(product.d.type);
  if (!product.may_reduce_in_result_type || format.width() != 16) {
    return std::inner_product(left, left + depth, right, 0.0);
  }
  double sum = 0;
  for (std::int64_t first = 0; first < depth; first += terms_in_partial_sum) {
    const std::int64_t last = std::min(depth, first + terms_in_partial_sum);
    sum = rounded(std::inner_product(left + first, left + last, right + first, sum), format);
  }
  return sum;
}

// What ReLU does with NaN is not promised, so here it does what PyTorch does not.
double activated(Activation activation, double x) {
  if (activation == Activation::gelu) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return activation == Activation::relu && !(x > 0) ? 0 : x;
}

void multiply(const Product& product, std::int64_t batch, int device) {
  const bool as_tf32 = product.compute == ComputeType::tf32 && product.a.type == DataType::f32;
  Matrix flipped = product.b;
  flipped.is_transposed = !flipped.is_transposed;
  const std::vector<double> left = rows_of(product.a, batch, device, as_tf32);
  const std::vector<double> right = rows_of(flipped, batch, device, as_tf32);
  const std::int64_t rows = product.d.rows;
  const std::int64_t depth = columns_used(product.a);
  const std::vector<double> bias =
      product.bias == 0 ? std::vector<double>(rows)
                        : rows_of({product.bias, product.d.type, rows, 1, rows}, 0, device, false);
  const Elements result(product.d, batch, device);
  const Elements addend(product.beta == 0 ? product.d : product.c, batch, device);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < product.d.columns; ++column) {
      const double sum =
          product.alpha * dot(product, &left[row * depth], &right[column * depth], depth) +
          (product.beta == 0 ? 0 : product.beta * addend.get(row, column)) + bias[row];
      result.set(row, column, activated(product.activation, sum));
    }
  }
}

// Whether two of the batch's results share an element.
bool overlaps_itself(const Matrix& matrix, std::int64_t batches) {
  for (std::int64_t apart = 1; apart < batches; ++apart) {
    const std::int64_t distance = apart * matrix.batch_stride;
    if (distance >= (matrix.columns - 1) * matrix.leading + matrix.rows) {
      return false;
    }
    const std::int64_t rows = distance % matrix.leading;
    if (rows < matrix.rows ||
        (matrix.leading - rows < matrix.rows && distance / matrix.leading + 1 < matrix.columns)) {
      return true;
    }
  }
  return false;
}

// Whether a column of the first result meets one of the operand's first matrix.
bool overlap(const Matrix& result, const Matrix& operand) {
  const std::int64_t size = size_of(operand);
  for (std::int64_t column = 0; column < result.columns; ++column) {
    const auto first = static_cast<std::int64_t>(result.address - operand.address) +
                       column * result.leading * size_of(result);
    const std::int64_t last = first + result.rows * size_of(result) - 1;
    const std::int64_t nearest = std::min(last / (operand.leading * size), operand.columns - 1);
    if (last >= 0 && first < (nearest * operand.leading + operand.rows) * size) {
      return true;
    }
  }
  return false;
}

void check_addresses(const Product& product) {
  for (const Matrix* matrix : {&product.a, &product.b, &product.d}) {
    require(matrix->address != 0 && matrix->address % size_of(*matrix) == 0,
            "a matrix is null, or not aligned to its elements");
  }
  require(!overlap(product.d, product.a) && !overlap(product.d, product.b),
          "the result overlaps an operand");
}

}  // namespace

BlasStatus enter_blas(std::string_view function, const std::function<void()>& body) {
  switch (enter(function, body)) {
    case Status::success:
      return BlasStatus::success;
    case Status::invalid_value:
      return BlasStatus::invalid_value;
    case Status::not_supported:
      return BlasStatus::not_supported;
    case Status::not_initialized:
    case Status::invalid_context:
      return BlasStatus::not_initialized;
    case Status::out_of_memory:
      return BlasStatus::alloc_failed;
    case Status::unknown:
      return BlasStatus::internal_error;
    default:
      return BlasStatus::execution_failed;
  }
}

bool is_transposing(int operation) {
  require(operation >= 0 && operation <= 2, "an unknown operation on a matrix");
  return operation != 0;
}

double scale_at(const void* scale, ComputeType compute) {
  require(scale != nullptr && !Memory::is_device_address(reinterpret_cast<Address>(scale)),
          "alpha and beta must point to host memory");
  return is_double(compute) ? *static_cast<const double*>(scale)
                            : *static_cast<const float*>(scale);
}

void check_shapes(const Product& product) {
  const auto& [a, b, c, d] = std::tie(product.a, product.b, product.c, product.d);
  for (const Matrix* matrix : {&a, &b, &c, &d}) {
    require(matrix->rows >= 0 && matrix->columns >= 0 && product.batches >= 0, "a negative size");
    if (matrix->leading < std::max<std::int64_t>(1, matrix->rows)) {
      fail(Status::invalid_value, "a leading dimension of {} for {} rows", matrix->leading,
           matrix->rows);
    }
    require(product.batches <= 1 || matrix->batch_stride >= 0, "a negative batch stride");
  }
  require(rows_used(a) == d.rows && columns_used(b) == d.columns &&
              columns_used(a) == rows_used(b) && c.rows == d.rows && c.columns == d.columns,
          "the sizes of the matrices do not agree");
  const bool is_single = product.compute == ComputeType::f32 ||
                         product.compute == ComputeType::f32_pedantic ||
                         product.compute == ComputeType::tf32;
  require(a.type == b.type && c.type == d.type &&
              (d.type == a.type || (d.type == DataType::f32 && size_of(a) == 2)) &&
              (size_of(a) == 8 ? is_double(product.compute) : is_single),
          "these types do not go together", Status::not_supported);
  require(a.type != DataType::bf16 || machine().settings.capability >= 80, "bf16 needs sm_80",
          Status::not_supported);
  require(d.rows == 0 || d.columns == 0 || !overlaps_itself(d, product.batches),
          "the results of a batch overlap");
}

void submit_product(Stream& stream, const Product& product) {
  check_shapes(product);
  // With no terms to add, a real batched product has left the result as it was.
  if (product.d.rows == 0 || product.d.columns == 0 || product.batches == 0 ||
      columns_used(product.a) == 0) {
    return;
  }
  check_addresses(product);
  submit(stream, {[product, device = stream.context->device] {
           require(product.bias % 16 == 0, "cuBLASLt's bias is aligned to less than 16 bytes",
                   Status::misaligned_address);
           if (product.workspace_bytes != 0) {
             fill_with_garbage(
                 {machine().memory.bytes(product.workspace, product.workspace_bytes, device),
                  std::min(product.workspace_bytes, workspace_bytes_used)});
           }
           for (std::int64_t batch = 0; batch < product.batches; ++batch) {
             multiply(product, batch, device);
           }
         }});
}

}  // namespace stand_in
