#include "ir/weight.hpp"

#include <algorithm>

namespace hostjit::ir {
namespace {

// The rows of a panel that a transposition fills at a time, so that they stay in the L1 cache.
constexpr std::int64_t rows_at_once = 64;

// Calls `move(element of the matrix, element of the panels)` for each pair.
template <typename T, typename Move>
void pair_elements(const Tensor& dense, bool transposed, const Tensor& packed, const Move& move) {
  const std::int64_t columns = dense.shape()[transposed ? 0 : 1];
  const std::int64_t depth = packed.shape()[1];
  const std::int64_t width = packed.shape()[2];
  T* matrix = static_cast<T*>(dense.data());
  T* panel = static_cast<T*>(packed.data());
  for (std::int64_t first = 0; first < columns; first += width, panel += depth * width) {
    const std::int64_t used = std::min(width, columns - first);
    for (std::int64_t row = 0; !transposed && row < depth; ++row) {
      for (std::int64_t column = 0; column < used; ++column) {
        move(matrix[row * columns + first + column], panel[row * width + column]);
      }
    }
    for (std::int64_t top = 0; transposed && top < depth; top += rows_at_once) {
      const std::int64_t bottom = std::min(depth, top + rows_at_once);
      for (std::int64_t column = 0; column < used; ++column) {
        for (std::int64_t row = top; row < bottom; ++row) {
          move(matrix[(first + column) * depth + row], panel[row * width + column]);
        }
      }
    }
  }
}

template <typename Move>
void pair_bits(const Tensor& dense, bool transposed, const Tensor& packed, const Move& move) {
  switch (size_of(dense.dtype())) {
    case sizeof(std::uint16_t):
      return pair_elements<std::uint16_t>(dense, transposed, packed, move);
    case sizeof(float):
      return pair_elements<float>(dense, transposed, packed, move);
    default:
      return pair_elements<double>(dense, transposed, packed, move);
  }
}

}  // namespace

Weight::Weight(const Tensor& dense, std::string file, std::string name)
    : type_(dense.dtype(), nullptr, dense.shape()),
      file_(std::move(file)),
      name_(std::move(name)),
      dense_(dense.data()),
      is_borrowed_(dense.owner() == nullptr),
      held_(dense.owner()),
      dense_owner_(held_) {}

Tensor Weight::dense() const {
  const std::scoped_lock lock(mutex_);
  own();
  return row_major();
}

Tensor Weight::peek() const {
  const std::scoped_lock lock(mutex_);
  return row_major();
}

Tensor Weight::packed(Packing packing, const Allocate& allocate) const {
  const std::scoped_lock lock(mutex_);
  if (const auto known = packed_.find(packing); known != packed_.end()) {
    return known->second;
  }
  const std::int64_t depth = shape()[packing.transposed ? 1 : 0];
  const std::int64_t count = (shape()[packing.transposed ? 0 : 1] - 1) / packing.width + 1;
  const Tensor panels = allocate({count, depth, packing.width});
  const std::int64_t panel_bytes = depth * packing.width * size_of(dtype());
  std::fill_n(static_cast<std::byte*>(panels.data()) + (count - 1) * panel_bytes, panel_bytes,
              std::byte{});
  pair_bits(row_major(), packing.transposed, panels, [](auto from, auto& to) { to = from; });
  packed_.emplace(packing, panels);
  is_borrowed_ = false;
  held_.reset();
  return panels;
}

bool Weight::is_packed(Packing packing) const {
  const std::scoped_lock lock(mutex_);
  return packed_.contains(packing);
}

void Weight::end_loan() const {
  const std::scoped_lock lock(mutex_);
  own();
}

std::vector<Tensor> Weight::forms() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Tensor> all;
  if (std::shared_ptr<void> owner = dense_owner_.lock()) {
    all.push_back({dtype(), dense_, shape(), {}, std::move(owner)});
  }
  for (const auto& [packing, panels] : packed_) {
    all.push_back(panels);
  }
  return all;
}

Tensor Weight::row_major() const {
  if (std::shared_ptr<void> owner = dense_owner_.lock(); owner != nullptr || is_borrowed_) {
    return {dtype(), dense_, shape(), {}, std::move(owner)};
  }
  const auto& [packing, panels] = *packed_.begin();
  Tensor matrix = Tensor::empty(dtype(), shape());
  pair_bits(matrix, packing.transposed, panels, [](auto& to, auto from) { to = from; });
  dense_ = matrix.data();
  dense_owner_ = matrix.owner();
  return matrix;
}

void Weight::own() const {
  if (is_borrowed_) {
    const Tensor copy = row_major().clone();
    dense_ = copy.data();
    dense_owner_ = held_ = copy.owner();
    is_borrowed_ = false;
  }
}

}  // namespace hostjit::ir
