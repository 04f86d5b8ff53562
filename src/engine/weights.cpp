#include "engine/weights.hpp"

#include <fmt/format.h>

#include "base/strides.hpp"
#include "engine/gpu_function.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"
#include "hostjit/weights.hpp"
#include "runtime/fork.hpp"

namespace hostjit {

void WeightBytes::add(const ir::Weight& weight) {
  const runtime::ForkDelay delay;
  for (const Tensor& form : weight.forms()) {
    add(form.data(), form);
  }
}

void WeightBytes::add(const void* address, const Tensor& tensor) {
  if (tensor.element_count() > 0 && seen_.insert(address).second) {
    total_ += static_cast<std::int64_t>(byte_range(tensor).bytes());
  }
}

void Weights::add(const std::string& name, const Tensor& tensor) {
  if (tensor.device().is_cpu()) {
    entries_[name] = {std::make_shared<ir::Weight>(tensor.clone(), "", name)};
  } else if (tensor.is_dense() && tensor.element_count() > 0) {
    entries_[name] = {weight_on_gpu(tensor, name)};
  } else {
    add(name, copy_to(tensor, {}));
  }
}

void Weights::share(const std::string& name, const Weights& other, std::string_view other_name) {
  const auto found = other.entries_.find(other_name);
  if (found == other.entries_.end()) {
    throw ProgramError(fmt::format("there is no weight \"{}\" to share", other_name));
  }
  entries_[name] = {found->second.weight};
}

void Weights::borrow(const std::string& name, const Tensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  if (!tensor.device().is_cpu() || !tensor.is_dense() ||
      address % static_cast<std::uintptr_t>(size_of(tensor.dtype())) != 0) {
    return add(name, tensor);
  }
  const Tensor unowned(tensor.dtype(), tensor.data(), tensor.shape());
  entries_[name] = {std::make_shared<ir::Weight>(unowned, "", name), true};
  loans_.push_back(entries_[name].weight);
}

void Weights::end_loans() {
  const runtime::ForkDelay delay;
  std::erase_if(entries_, [](const auto& entry) {
    return entry.second.is_lent && entry.second.weight.use_count() == 1;
  });
  for (const std::weak_ptr<const ir::Weight>& loan : loans_) {
    if (const auto weight = loan.lock()) {
      weight->end_loan();
    }
  }
  loans_.clear();
  for (auto& [name, entry] : entries_) {
    entry.is_lent = false;
  }
}

std::int64_t Weights::bytes() const {
  WeightBytes bytes;
  for (const auto& [name, entry] : entries_) {
    bytes.add(*entry.weight);
  }
  return bytes.total();
}

}  // namespace hostjit
