// What the attention kernels have in common: one block's share of the work, and the online softmax.
#pragma once

#include <span>
#include <vector>

#include "jit/common/math/real.hpp"
#include "jit/gpu/written.hpp"
#include "kernel/attention.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::jit::gpu::attention {

using math::Real;

struct Layout {
  kernel::Attention operation;
  Words words;
  std::vector<ir::Size> grid;     // the batch, the groups of queries, and the groups of columns
  std::int64_t queries;           // of a block
  std::int64_t columns;           // of the result, for a block; a multiple of the warp's size
  std::optional<ir::Size> parts;  // so many blocks share the keys
};

// Some rows and columns of a matrix in device memory. Offsets within it are `i32`.
class Window {
 public:
  Window(Thread& thread, DType dtype, llvm::Value* address, const Carried& extents,
         const Carried& strides);

  // From this row or column on, which is an index.
  Window from_row(llvm::Value* row) const { return from(0, row); }
  Window from_column(llvm::Value* column) const { return from(1, column); }

  // The window is not empty. A `bool` is read as what it adds to a score.
  // Beyond an edge, this reads the element at the edge, which needs no branch.
  Real nearest(DType arithmetic, llvm::Value* row, llvm::Value* column) const;
  Real or_zero(DType arithmetic, llvm::Value* row, llvm::Value* column) const;
  // Does nothing beyond an edge.
  void write(DType arithmetic, llvm::Value* row, llvm::Value* column, Real value) const;

 private:
  Window from(std::size_t axis, llvm::Value* first) const;
  llvm::Value* last(std::size_t axis) const;
  llvm::Value* contains(llvm::Value* row, llvm::Value* column) const;
  llvm::Value* address_of(llvm::Value* row, llvm::Value* column) const;

  Thread* thread_;
  DType dtype_;
  llvm::Value* address_;
  Carried extents_;
  Carried strides_;
};

// Some queries of one head, and some columns of their results. The windows start there.
class Share {
 public:
  Share(Thread& thread, const Layout& layout, llvm::Value* block);

  Window queries() const;
  Window keys() const;
  Window values() const;
  Window result() const;

  Real constant(double number) const;
  Real scale() const;
  // What is added to the score of `query` and `first_key + key`; -infinity if the key is hidden.
  Real bias(llvm::Value* query, llvm::Value* first_key, llvm::Value* key) const;
  // The score, unless `causal` or the end of the keys hides the key. Then it may be anything.
  Real masked(Real score, llvm::Value* query, llvm::Value* first_key, llvm::Value* key) const;
  // The sum or the greatest over each run of so many lanes.
  Real sum_across(Real value, int lanes) const;
  Real greatest_across(Real value, int lanes) const;

  // An `i32`, and an element of an array in shared memory.
  llvm::Value* offset(llvm::Value* base, std::int64_t times, std::int64_t plus = 0) const;
  llvm::Value* shared_at(llvm::Value* array, llvm::Value* offset) const;
  Real load(llvm::Value* address) const;
  void store(llvm::Value* address, Real value) const;
  // A variable that is set here.
  llvm::Value* variable(double initial) const;

  Thread& thread;
  llvm::IRBuilder<>& builder;
  const Layout& layout;
  const DType arithmetic;
  llvm::Value* depth;
  llvm::Value* keys_seen = nullptr;  // by any of the queries

 private:
  llvm::Value* size(ir::Size size) const { return layout.words.value_of(thread, size); }
  Window window(const kernel::Attention::Matrices& matrices, ir::Size rows, ir::Size columns) const;

  Carried batch_;
  llvm::Value* first_query_ = nullptr;
  llvm::Value* first_column_ = nullptr;
};

// One query's softmax over the keys so far, and a thread's columns of its weighted values.
class Softmax {
 public:
  Softmax(const Share& share, std::int64_t columns);

  // Turns the scores of some more keys into weights. So many lanes have keys of the query.
  std::vector<Real> weigh(std::vector<Real> scores, int lanes) const;
  // Makes the weights so far relative to this score, and gives what to subtract from others.
  Real raise_to(Real greatest) const;
  void add(std::size_t column, Real weight, Real value) const;

  Real greatest() const { return share_->load(greatest_); }
  Real total() const { return share_->load(total_); }  // of this thread's weights
  Real sum(std::size_t column) const { return share_->load(sums_[column]); }

 private:
  const Share* share_;
  llvm::Value* greatest_;
  llvm::Value* total_;
  std::vector<llvm::Value*> sums_;
};

// A NaN in `other` loses. It reaches the result through its exponential.
Real greater_of(Real so_far, Real other);
// Zero if every key was hidden.
Real mean(Real sum, Real total);

struct Schedule {
  const char* name;
  int threads;
  std::int64_t queries;  // of a block
  void (*emit)(Thread&, const Layout&, llvm::Value* block);
};

extern const Schedule by_rows;
// As `by_rows`, but each block leaves its softmax in the scratch, for `joining_parts`.
extern const Schedule by_parts;
extern const Schedule joining_parts;
extern const Schedule by_tiles;

}  // namespace hostjit::jit::gpu::attention
