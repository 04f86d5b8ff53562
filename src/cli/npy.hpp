// NumPy's `.npy` files, of format versions 1 to 3.
#pragma once

#include <string>

#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit::cli {

// A dense tensor of the parameter's dtype. Refuses the file if converting would change any value.
Tensor read_npy(const std::string& path, const Parameter& parameter);

// `bf16`, which NumPy lacks, is widened to `f32`.
void write_npy(const std::string& path, const Tensor& tensor);
// Whether the file's header shows that `write_npy` wrote it.
bool is_written_here(const std::string& path);

}  // namespace hostjit::cli
