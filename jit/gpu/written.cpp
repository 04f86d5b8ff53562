#include "jit/gpu/written.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace hostjit::jit::gpu {

void Words::add(ir::Size size) {
  const auto known = size.constant();
  key += known ? fmt::format(" {}", *known) : fmt::format(" w{}", slot(size));
}

void Words::add(const ir::Value* tensor) {
  key +=
      tensor != nullptr ? fmt::format("; {} w{}", name_of(tensor->type.dtype), slot(tensor)) : ";";
}

void Words::add(std::span<const ir::Size> sizes) {
  key += ',';
  std::ranges::for_each(sizes, [&](ir::Size size) { add(size); });
}

std::size_t Words::slot(const kernel::Argument& argument) {
  const auto position = std::ranges::find(arguments, argument) - arguments.begin();
  if (position == std::ssize(arguments)) {
    arguments.push_back(argument);
  }
  return static_cast<std::size_t>(position);
}

llvm::Value* Words::value_of(Thread& thread, const kernel::Argument& argument) const {
  const auto* size = std::get_if<ir::Size>(&argument);
  if (const auto known = size != nullptr ? size->constant() : std::nullopt) {
    return thread.index(*known);
  }
  const auto position =
      static_cast<std::size_t>(std::ranges::find(arguments, argument) - arguments.begin());
  if (position == arguments.size()) {
    throw std::logic_error("a GPU kernel uses what is not among its words");
  }
  return size != nullptr ? thread.word(position) : thread.address(position);
}

Carried Words::values_of(Thread& thread, std::span<const ir::Size> sizes) const {
  Carried values;
  for (const ir::Size size : sizes) {
    values.push_back(value_of(thread, size));
  }
  return values;
}

}  // namespace hostjit::jit::gpu
