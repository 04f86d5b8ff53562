#include "ir/weight.hpp"

#include <array>

#include "base/element.hpp"
#include "base/panels.hpp"

namespace hostjit::ir {

Weight::Weight(const Tensor& dense, std::string file, std::string name)
    : type_(dense.dtype(), nullptr, dense.shape()),
      file_(std::move(file)),
      name_(std::move(name)),
      dense_(dense.data()),
      is_borrowed_(dense.owner() == nullptr),
      held_(dense.owner()),
      dense_owner_(held_) {}

Weight::Weight(const Tensor& panels, int dim, std::int64_t size, std::string file, std::string name)
    : type_(panels.dtype(), nullptr,
            dim == 0 ? std::array{size, panels.shape()[1]} : std::array{panels.shape()[1], size}),
      file_(std::move(file)),
      name_(std::move(name)),
      packed_{{dim, panels}} {}

Weight::Weight(const Tensor& resident, Download download, std::string name)
    : type_(resident.dtype(), nullptr, resident.shape()),
      name_(std::move(name)),
      resident_(resident),
      download_(download) {}

Tensor Weight::dense() const {
  const std::scoped_lock lock(mutex_);
  own();
  return row_major();
}

Tensor Weight::peek() const {
  const std::scoped_lock lock(mutex_);
  return row_major();
}

bool Weight::can_be_packed() const {
  return shape().size() == 2 && element_count() > 0 && is_float(dtype());
}

Tensor Weight::packed(int dim, PanelMemory& memory) const {
  const std::scoped_lock lock(mutex_);
  if (!packed_.contains(dim)) {
    packed_.emplace(dim, pack(row_major(), dim, memory));
    is_borrowed_ = false;
    held_.reset();
  }
  return packed_.at(dim);
}

bool Weight::is_packed(int dim) const {
  const std::scoped_lock lock(mutex_);
  return packed_.contains(dim);
}

void Weight::end_loan() const {
  const std::scoped_lock lock(mutex_);
  own();
}

std::vector<Tensor> Weight::forms() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Tensor> all;
  if (resident_) {
    all.push_back(*resident_);
  }
  if (std::shared_ptr<void> owner = dense_owner_.lock()) {
    all.push_back({dtype(), dense_, shape(), {}, std::move(owner)});
  }
  for (const auto& [dim, panels] : packed_) {
    all.push_back(panels);
  }
  return all;
}

Tensor Weight::row_major() const {
  if (std::shared_ptr<void> owner = dense_owner_.lock(); owner != nullptr || is_borrowed_) {
    return {dtype(), dense_, shape(), {}, std::move(owner)};
  }
  Tensor matrix = resident_ ? download_(*resident_) : Tensor::empty(dtype(), shape());
  if (!resident_) {
    unpack(packed_.begin()->second, packed_.begin()->first, matrix);
  }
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
