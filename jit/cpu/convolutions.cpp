#include "jit/cpu/convolutions.hpp"

#include <stdexcept>
#include <utility>

#include "ir/quantized.hpp"
#include "ir/windows.hpp"

namespace hostjit::jit {
namespace {

using ir::Opcode;
using ir::Size;

// The runtime always sees so many dimensions, of which the first may be made up.
constexpr std::size_t dims = 3;

void append(std::vector<kernel::Argument>& words, std::initializer_list<Size> sizes) {
  words.insert(words.end(), sizes.begin(), sizes.end());
}

}  // namespace

std::vector<kernel::Argument> filter_words(const ir::Operation& operation) {
  const ir::Windows windows = ir::windows_of(operation);
  // Where there are no filters to read, their place and strides mean nothing.
  const ir::Value* filters = operation.operands[operation.opcode == Opcode::convolution ? 1 : 0];
  const ir::Type& type = filters->type;
  Size groups = windows.groups;
  Size first = type.shape.front();
  Size last = type.shape.back();
  if (operation.opcode == Opcode::pool) {
    groups = first = std::exchange(last, 1);
  } else if (operation.opcode == Opcode::quantized_convolution) {
    const Quantized pixel = ir::pixel_layout_of(operation);
    first = pixel.n;
    last = pixel.k;
  }
  std::vector<kernel::Argument> words{filters, operation.opcode == Opcode::pack_filters
                                                   ? operation.outs.front()
                                                   : operation.operands.back()};
  append(words,
         {static_cast<std::int64_t>(type.dtype),
          static_cast<std::int64_t>(ir::window_method_of(operation).value_or(WindowMethod::direct)),
          windows.is_transposed ? 1 : 0, groups, first, type.strides.front(), last,
          type.strides.back()});
  for (std::size_t dim = windows.dims.size(); dim < dims; ++dim) {
    append(words, {1, 1, 1, 0});
  }
  for (std::size_t dim = 1; const ir::Window& each : windows.dims) {
    append(words, {each.size, each.stride, each.dilation, type.strides[dim++]});
  }
  return words;
}

std::vector<kernel::Argument> convolution_words(const ir::Operation& operation,
                                                Size epilogue_work) {
  const ir::Windows windows = ir::windows_of(operation);
  const ir::Type& image = operation.operands.front()->type;
  if (image.strides.back() != 1 && image.shape.back() != 1) {
    throw std::logic_error("a convolution's channels are not next to each other");
  }
  const Quantized layout = ir::is_quantized(operation) ? ir::layout_of(operation) : Quantized();
  const std::int64_t pooling = operation.opcode != Opcode::pool                ? 0
                               : operation.get<std::string>("reduce") == "sum" ? 1
                                                                               : 2;
  std::vector<kernel::Argument> words = filter_words(operation);
  words.emplace_back(operation.operands.front());
  append(words, {pooling, static_cast<std::int64_t>(layout.format), layout.group, epilogue_work,
                 image.shape.front(), image.strides.front()});
  for (std::size_t dim = windows.dims.size(); dim < dims; ++dim) {
    append(words, {1, 0, 1, 0});
  }
  for (std::size_t dim = 1; const ir::Window& each : windows.dims) {
    append(words,
           {image.shape[dim], image.strides[dim], operation.made_type().shape[dim], each.before});
    ++dim;
  }
  return words;
}

}  // namespace hostjit::jit
