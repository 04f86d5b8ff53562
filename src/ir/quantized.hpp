// The operations over quantised bytes.
#pragma once

#include "base/quantized.hpp"
#include "ir/function.hpp"

namespace hostjit::ir {

inline bool is_quantized(const Operation& operation) {
  return operation.opcode == Opcode::quantize || operation.opcode == Opcode::quantized_linear ||
         operation.opcode == Opcode::quantized_lookup ||
         operation.opcode == Opcode::quantized_convolution;
}

// What its attributes say. That of a `quantize` has no rows.
Quantized layout_of(const Operation& operation);
// That of one tap of a `quantized_convolution`, and so of a pixel of its image.
Quantized pixel_layout_of(const Operation& convolution);

}  // namespace hostjit::ir
