// Turns a matmul of any strides into cuBLAS calls, copying only a matrix that cuBLAS cannot take.
#include <algorithm>
#include <bit>
#include <climits>
#include <optional>
#include <span>

#include "runtime/abi.hpp"
#include "runtime/cuda/strided_copy.hpp"

namespace hostjit::runtime::cuda {
namespace {

// cuBLAS's reference forbids a batch stride of zero. Such a batch is a loop of single matmuls,
// unless there are many, and copies of the repeated matrix are small.
constexpr std::int64_t few_matmuls = 8;
constexpr std::int64_t max_repeated_bytes = std::int64_t{64} << 20;

struct Matrix {
  std::byte* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t batch_stride = 0;

  Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride, batch_stride};
  }
  Triple strides() const { return {batch_stride, row_stride, column_stride}; }

  // The leading dimension, if it is column-major. The stride of a dimension of 1 means nothing.
  std::optional<int> leading() const {
    const std::int64_t step = columns == 1 ? rows : column_stride;
    const bool fits = (rows == 1 || row_stride == 1) && step >= rows && step <= INT_MAX;
    return fits ? std::optional(static_cast<int>(step)) : std::nullopt;
  }
  bool suits(std::int64_t count) const {
    return (count == 1 || batch_stride > 0) && (leading() || transposed().leading());
  }
};

using Matrices = std::array<Matrix, 3>;

struct BatchDimension {
  std::int64_t size;
  Triple strides;  // in A, B and C
};

class Matmul {
 public:
  Matmul(Context& context, const std::int64_t* words)
      : queue_(*context.gpu.queue),
        workspace_(*context.workspace),
        dtype_(static_cast<DType>(words[0])),
        epilogue_(static_cast<std::uint8_t>(words[1])),
        bias_(std::bit_cast<void*>(words[2])) {
    const auto matrix = [&](int which, std::int64_t rows, std::int64_t columns) {
      return Matrix{std::bit_cast<std::byte*>(words[3 + which]), rows, columns,
                    words[9 + 2 * which], words[10 + 2 * which]};
    };
    const std::int64_t m = words[6];
    const std::int64_t n = words[7];
    const std::int64_t k = words[8];
    matrices_ = {matrix(0, m, k), matrix(1, k, n), matrix(2, m, n)};
    is_empty_ = m == 0 || n == 0;
    for (const std::int64_t* dim = words + 16; dim < words + 16 + 4 * words[15]; dim += 4) {
      add_batch_dimension({dim[0], {dim[1], dim[2], dim[3]}});
    }
  }

  MatmulOutcome run() {
    if (is_empty_) {
      return matmul_only;
    }
    fold_batch_into_rows();
    const BatchDimension inner = take_inner_batch();
    if (std::max({matrices_[2].rows, matrices_[2].columns, matrices_[0].columns}) > INT_MAX) {
      throw RunError("cuBLAS takes no matrix with more than 2147483647 rows or columns");
    }
    for (std::size_t which = 0; which < matrices_.size(); ++which) {
      matrices_[which].batch_stride = inner.strides[which];
    }
    if (rank_ > 0 || inner.size > 1) {
      epilogue_ = 0;
    }
    walk(0, matrices_, inner.size);
    return fused_ ? with_epilogue : matmul_only;
  }

 private:
  void add_batch_dimension(const BatchDimension& next) {
    is_empty_ = is_empty_ || next.size == 0;
    if (next.size <= 1) {
      return;
    }
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * next.size;
    };
    if (rank_ > 0 && std::ranges::equal(batch_[rank_ - 1].strides, next.strides, continues)) {
      batch_[rank_ - 1] = {batch_[rank_ - 1].size * next.size, next.strides};
    } else {
      batch_[rank_++] = next;
    }
  }

  // Many matrices times one are one taller matrix times it, where their rows follow on.
  void fold_batch_into_rows() {
    auto& [a, b, c] = matrices_;
    for (; rank_ > 0; --rank_) {
      const auto& [size, strides] = batch_[rank_ - 1];
      const std::int64_t a_step = a.rows == 1 ? strides[0] : a.row_stride;
      const std::int64_t c_step = c.rows == 1 ? strides[2] : c.row_stride;
      const Matrix tall_a{a.data, a.rows * size, a.columns, a_step, a.column_stride};
      const Matrix tall_c{c.data, c.rows * size, c.columns, c_step, c.column_stride};
      if (strides[1] != 0 || strides[0] != a.rows * a_step || strides[2] != c.rows * c_step ||
          tall_c.rows > INT_MAX) {
        return;
      }
      a = tall_a;
      c = tall_c;
    }
  }

  // The longest dimension that cuBLAS should walk itself.
  BatchDimension take_inner_batch() {
    const auto worth = [&](const BatchDimension& dim) -> std::int64_t {
      for (std::size_t which = 0; which < matrices_.size(); ++which) {
        const std::int64_t bytes =
            matrices_[which].rows * matrices_[which].columns * element_bytes(dtype_);
        if (dim.strides[which] <= 0 &&
            (dim.size <= few_matmuls || bytes > max_repeated_bytes / dim.size)) {
          return 0;
        }
      }
      return dim.size <= INT_MAX ? dim.size : 0;
    };
    const std::span dims(batch_.data(), rank_);
    const auto best = std::ranges::max_element(dims, {}, worth);
    if (best == dims.end() || worth(*best) == 0) {
      return {1, {}};
    }
    std::iter_swap(best, dims.end() - 1);
    return batch_[--rank_];
  }

  void walk(std::size_t dim, Matrices matrices, std::int64_t count) {
    if (dim == rank_) {
      return multiply(matrices, count);
    }
    for (std::int64_t index = 0; index < batch_[dim].size; ++index) {
      walk(dim + 1, matrices, count);
      for (std::size_t which = 0; which < matrices.size(); ++which) {
        matrices[which].data += batch_[dim].strides[which] * element_bytes(dtype_);
      }
    }
  }

  void copy(const Matrix& to, const Matrix& from, std::int64_t count) {
    copy_strided(queue_, element_bytes(dtype_), {count, to.rows, to.columns}, to.data, to.strides(),
                 from.data, from.strides());
  }

  // A block that a failure leaves is released with the call.
  void multiply(const Matrices& given, std::int64_t count) {
    if (given[0].columns == 0) {
      // cuBLAS may leave C as it was.
      return copy(given[2], {}, count);
    }
    Matrices used = given;
    std::array<Block*, 3> blocks{};
    for (std::size_t which = 0; which < used.size(); ++which) {
      if (!given[which].suits(count)) {
        blocks[which] = make_dense(used[which], count);
        if (which < 2) {
          copy(used[which], given[which], count);
        }
      }
    }
    issue(used, count);
    if (blocks[2] != nullptr) {
      copy(given[2], used[2], count);
    }
    for (Block* block : blocks) {
      if (block != nullptr) {
        workspace_.release(*block);
      }
    }
  }

  Block* make_dense(Matrix& matrix, std::int64_t count) {
    const std::int64_t elements = matrix.rows * matrix.columns;
    std::int64_t bytes = 0;
    Block* block = __builtin_mul_overflow(elements, count * element_bytes(dtype_), &bytes)
                       ? nullptr
                       : workspace_.allocate(bytes, true);
    if (block == nullptr) {
      throw RunError("out of memory for a copy of an operand");
    }
    matrix = {static_cast<std::byte*>(block->data),
              matrix.rows,
              matrix.columns,
              matrix.columns,
              1,
              elements};
    return block;
  }

  // A row-major C is the column-major transpose: that of B times that of A.
  void issue(Matrices matrices, std::int64_t count) {
    const bool swapped = matrices[2].transposed().leading().has_value();
    if (swapped) {
      matrices = {matrices[1].transposed(), matrices[0].transposed(), matrices[2].transposed()};
    }
    Gemm gemm{{.dtype = dtype_,
               .tf32 = queue_.allows_tf32(),
               .m = static_cast<int>(matrices[2].rows),
               .n = static_cast<int>(matrices[2].columns),
               .k = static_cast<int>(matrices[0].columns),
               .count = static_cast<int>(count)}};
    for (std::size_t which = 0; which < matrices.size(); ++which) {
      const Matrix& matrix = matrices[which];
      const std::optional<int> leading = matrix.leading();
      if (which < 2) {
        gemm.shape.transposed[which] = !leading;
      }
      gemm.shape.leading[which] = leading.value_or(matrix.transposed().leading().value_or(0));
      gemm.shape.batch_strides[which] = matrix.batch_stride;
      gemm.matrices[which] = matrix.data;
    }
    // cuBLASLt adds one element of the bias to each row.
    Gemm whole = gemm;
    whole.shape.epilogue = epilogue_;
    whole.bias = bias_;
    fused_ = epilogue_ != 0 && swapped && queue_.multiply_with_epilogue(whole);
    if (!fused_) {
      queue_.multiply(gemm);
    }
  }

  Queue& queue_;
  Workspace& workspace_;
  DType dtype_;
  std::uint8_t epilogue_;
  void* bias_;
  Matrices matrices_{};
  std::array<BatchDimension, max_rank> batch_;
  std::size_t rank_ = 0;
  bool is_empty_ = false;
  bool fused_ = false;
};

}  // namespace

std::int32_t hostjit_cuda_matmul(Context* context, const std::int64_t* arguments) {
  MatmulOutcome outcome = matmul_failed;
  const bool done =
      context->gpu.queue->attempt([&] { outcome = Matmul(*context, arguments).run(); });
  return done ? outcome : matmul_failed;
}

}  // namespace hostjit::runtime::cuda
