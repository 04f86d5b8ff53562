// Comparing what was computed with what the interpreter gives, allowing for rounding.
#pragma once

#include <optional>
#include <string>

#include "hostjit/tensor.hpp"

namespace hostjit {

double tolerance_of(DType dtype);

// The largest finite magnitude in a host tensor of floats; zero for other dtypes.
double magnitude_of(const Tensor& tensor);

// Where a host tensor first holds NaN, as in "[0, 3]".
std::optional<std::string> first_nan(const Tensor& tensor);

// Says where two host tensors first differ. Floats may do so by a fraction, which is that of their
// dtype or `tolerance`, of `scale` or of the largest magnitude in `wanted`.
std::optional<std::string> first_difference(const Tensor& got, const Tensor& wanted,
                                            double scale = 0, double tolerance = 0);

}  // namespace hostjit
