#include "jit/gpu/attention/share.hpp"

#include <algorithm>
#include <stdexcept>

#include "jit/common/elements.hpp"
#include "jit/common/math/functions.hpp"

namespace hostjit::jit::gpu::attention {

using llvm::Value;

namespace {

constexpr double hidden = -math::infinity;
// More than any offset within a window.
constexpr std::int64_t far = 1 << 16;

Value* least(llvm::IRBuilder<>& builder, Value* left, Value* right) {
  return builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left, right);
}

// As an `i32` to compare offsets with.
Value* as_limit(llvm::IRBuilder<>& builder, Value* index) {
  Value* raised = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, index,
                                                builder.getInt64(static_cast<std::uint64_t>(-far)));
  return builder.CreateTrunc(least(builder, raised, builder.getInt64(far)), builder.getInt32Ty());
}

}  // namespace

Window::Window(Thread& thread, DType dtype, Value* address, const Carried& extents,
               const Carried& strides)
    : thread_(&thread), dtype_(dtype), address_(address), extents_(extents), strides_(strides) {}

Window Window::from(std::size_t axis, Value* first) const {
  llvm::IRBuilder<>& builder = thread_->builder;
  Window rest = *this;
  rest.address_ = builder.CreateGEP(memory_type(builder.getContext(), dtype_), address_,
                                    multiply_indices(builder, first, strides_[axis]));
  rest.extents_[axis] = builder.CreateSub(extents_[axis], first);
  return rest;
}

Value* Window::last(std::size_t axis) const {
  return as_limit(thread_->builder, thread_->builder.CreateSub(extents_[axis], thread_->index(1)));
}

Value* Window::contains(Value* row, Value* column) const {
  llvm::IRBuilder<>& builder = thread_->builder;
  Value* has_row = builder.CreateICmpSLE(row, last(0));
  return builder.CreateAnd(has_row, builder.CreateICmpSLE(column, last(1)));
}

Value* Window::address_of(Value* row, Value* column) const {
  return from_column(thread_->to_index(column)).from_row(thread_->to_index(row)).address_;
}

Real Window::nearest(DType arithmetic, Value* row, Value* column) const {
  llvm::IRBuilder<>& builder = thread_->builder;
  row = least(builder, row, last(0));
  Value* address = address_of(row, least(builder, column, last(1)));
  Value* element = from_memory(
      builder, dtype_, builder.CreateLoad(memory_type(builder.getContext(), dtype_), address));
  if (dtype_ == DType::boolean) {
    return unless(Real{builder, emit_constant(builder, arithmetic, hidden)}, element, 0);
  }
  return {builder, emit_cast(builder, element, dtype_, arithmetic)};
}

Real Window::or_zero(DType arithmetic, Value* row, Value* column) const {
  const Real element = nearest(arithmetic, row, column);
  return unless(element.constant(0), contains(row, column), element);
}

void Window::write(DType arithmetic, Value* row, Value* column, Real value) const {
  thread_->when(contains(row, column), [&] {
    Value* element = emit_cast(thread_->builder, value.value(), arithmetic, dtype_);
    thread_->builder.CreateStore(element, address_of(row, column));
  });
}

Share::Share(Thread& thread, const Layout& layout, Value* block)
    : thread(thread),
      builder(thread.builder),
      layout(layout),
      arithmetic(ir::arithmetic_dtype(layout.operation.queries.tensor->type.dtype)),
      depth(size(layout.operation.depth)) {
  Carried extents;
  for (const ir::Size extent : layout.grid) {
    extents.push_back(size(extent));
  }
  batch_ = thread.split(block, extents);
  first_column_ = multiply_indices(builder, batch_.pop_back_val(), thread.index(layout.columns));
  // Under `causal` the later queries take longest, so they start first.
  Value* last_group = builder.CreateSub(extents[extents.size() - 2], thread.index(1));
  first_query_ = multiply_indices(builder, builder.CreateSub(last_group, batch_.pop_back_val()),
                                  thread.index(layout.queries));
  keys_seen = size(layout.operation.key_count);
  if (layout.operation.causal) {
    keys_seen =
        least(builder, keys_seen, builder.CreateAdd(first_query_, thread.index(layout.queries)));
  }
}

Window Share::window(const kernel::Attention::Matrices& matrices, ir::Size rows,
                     ir::Size columns) const {
  Value* start = thread.index(0);
  for (std::size_t dim = 0; dim < batch_.size(); ++dim) {
    start = add_indices(builder, start,
                        multiply_indices(builder, batch_[dim], size(matrices.batch_strides[dim])));
  }
  const DType dtype = matrices.tensor->type.dtype;
  Value* address = builder.CreateGEP(memory_type(builder.getContext(), dtype),
                                     layout.words.value_of(thread, matrices.tensor), start);
  return {thread,
          dtype,
          address,
          {size(rows), size(columns)},
          {size(matrices.row_stride), size(matrices.column_stride)}};
}

Window Share::queries() const {
  const kernel::Attention& all = layout.operation;
  return window(all.queries, all.query_count, all.depth).from_row(first_query_);
}

Window Share::keys() const {
  return window(layout.operation.keys, layout.operation.key_count, layout.operation.depth);
}

Window Share::values() const {
  const kernel::Attention& all = layout.operation;
  return window(all.values, all.key_count, all.width).from_column(first_column_);
}

Window Share::result() const {
  const kernel::Attention& all = layout.operation;
  return window(all.result, all.query_count, all.width)
      .from_row(first_query_)
      .from_column(first_column_);
}

Real Share::constant(double number) const {
  return {builder, emit_constant(builder, arithmetic, number)};
}

Real Share::scale() const {
  if (layout.operation.scale) {
    return constant(*layout.operation.scale);
  }
  const Real root(
      builder, builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt,
                                            at_least(constant(0).from_integer(depth), 1).value()));
  return constant(1) / root;
}

Real Share::bias(Value* query, Value* first_key, Value* key) const {
  const kernel::Attention& all = layout.operation;
  if (all.mask.tensor == nullptr) {
    return constant(0);
  }
  return window(all.mask, all.query_count, all.key_count)
      .from_row(first_query_)
      .from_column(first_key)
      .nearest(arithmetic, query, key);
}

Real Share::masked(Real score, Value* query, Value* first_key, Value* key) const {
  Value* is_hidden =
      builder.CreateICmpSGE(key, as_limit(builder, builder.CreateSub(keys_seen, first_key)));
  if (layout.operation.causal) {
    Value* lead = as_limit(builder, builder.CreateSub(first_query_, first_key));
    is_hidden =
        builder.CreateOr(is_hidden, builder.CreateICmpSGT(builder.CreateSub(key, query), lead));
  }
  return unless(score, is_hidden, hidden);
}

Real Share::sum_across(Real value, int lanes) const {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = value + Real(builder, thread.shuffle(Thread::Shuffle::butterfly, value.value(),
                                                 thread.index(distance)));
  }
  return value;
}

Real Share::greatest_across(Real value, int lanes) const {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = greater_of(value, {builder, thread.shuffle(Thread::Shuffle::butterfly, value.value(),
                                                       thread.index(distance))});
  }
  return value;
}

Value* Share::offset(Value* base, std::int64_t times, std::int64_t plus) const {
  const auto number = [&](std::int64_t value) {
    return builder.getInt32(static_cast<std::uint32_t>(value));
  };
  Value* scaled =
      builder.CreateNSWMul(builder.CreateTrunc(base, builder.getInt32Ty()), number(times));
  return builder.CreateNSWAdd(scaled, number(plus));
}

Value* Share::shared_at(Value* array, Value* offset) const {
  return builder.CreateInBoundsGEP(memory_type(builder.getContext(), arithmetic), array, offset);
}

Real Share::load(Value* address) const {
  return {builder, builder.CreateLoad(memory_type(builder.getContext(), arithmetic), address)};
}

void Share::store(Value* address, Real value) const { builder.CreateStore(value.value(), address); }

Value* Share::variable(double initial) const {
  Value* address = thread.variable(memory_type(builder.getContext(), arithmetic));
  store(address, constant(initial));
  return address;
}

Softmax::Softmax(const Share& share, std::int64_t columns)
    : share_(&share),
      greatest_(share.variable(hidden)),
      total_(share.variable(0)),
      sums_(static_cast<std::size_t>(columns)) {
  std::ranges::generate(sums_, [&] { return share.variable(0); });
}

std::vector<Real> Softmax::weigh(std::vector<Real> scores, int lanes) const {
  Real most = greatest();
  for (const Real score : scores) {
    most = greater_of(most, score);
  }
  const Real origin = raise_to(share_->greatest_across(most, lanes));
  for (Real& score : scores) {
    score = exp(score - origin);
    share_->store(total_, total() + score);
  }
  return scores;
}

Real Softmax::raise_to(Real greatest) const {
  // Hidden scores must not become NaN.
  const Real origin = unless(greatest, equal(greatest, hidden), 0);
  const Real fade = exp(this->greatest() - origin);
  share_->store(greatest_, greatest);
  share_->store(total_, total() * fade);
  for (Value* sum : sums_) {
    share_->store(sum, share_->load(sum) * fade);
  }
  return origin;
}

void Softmax::add(std::size_t column, Real weight, Real value) const {
  share_->store(sums_[column], fma(weight, value, sum(column)));
}

Real greater_of(Real so_far, Real other) { return unless(so_far, greater(other, so_far), other); }

Real mean(Real sum, Real total) { return unless(sum / total, equal(total, 0), 0); }

}  // namespace hostjit::jit::gpu::attention
