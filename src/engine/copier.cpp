#include "engine/copier.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <mutex>

#include "interp/layout.hpp"

namespace hostjit {

Copier::Copier(const Options& options) {
  options_.device = options.device;
  options_.allocator = options.allocator;
  options_.cuda.graphs = false;
}

void Copier::copy(const Tensor& from, const Tensor& to, Stream stream) {
  if (from.element_count() == 0) {
    return;
  }
  if (!from.device().is_cpu() || !to.device().is_cpu()) {
    program_for(from, true).call(std::array<Datum, 2>{from, to}, {.stream = stream});
  } else if (to.is_dense()) {
    std::memcpy(to.data(), (from.is_dense() ? from : from.clone()).data(),
                static_cast<std::size_t>(to.element_count() * size_of(to.dtype())));
  } else {
    interp::copy_elements(from, to);
  }
}

Tensor Copier::duplicate(const Tensor& tensor, Stream stream) {
  if (tensor.device().is_cpu()) {
    return tensor.clone();
  }
  return std::get<Tensor>(
      program_for(tensor, false).call(std::array<Datum, 1>{tensor}, {.stream = stream}).front());
}

Executable Copier::program_for(const Tensor& tensor, bool with_destination) {
  const std::scoped_lock lock(turns_);
  const std::tuple key(tensor.dtype(), tensor.rank(), with_destination);
  if (const auto found = programs_.find(key); found != programs_.end()) {
    return found->second;
  }
  std::string sizes;
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    sizes += fmt::format("N{},", dim);
  }
  const std::string type = fmt::format("{}[{}]", name_of(tensor.dtype()), sizes);
  const std::string text =
      with_destination
          ? fmt::format("func @copy(%x: {0}, inout %y: {0}) {{ copy(%x, out=%y) }}", type)
          : fmt::format("func @copy(%x: {}) {{ %y = copy(%x) return %y }}", type);
  return programs_.emplace(key, compile(parse(text), options_)).first->second;
}

}  // namespace hostjit
