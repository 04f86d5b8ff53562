// GPU kernels with reduced axes: a team of threads walks each item's row, once for each round of
// reductions and once more to store.
#pragma once

#include "jit/gpu/points.hpp"

namespace hostjit::jit::gpu {

// `next_word` is the position of the first word after the signature's.
void emit_rows(Points& points, std::size_t next_word);

// Has one thread do all of a kernel, with or without reduced axes, whose extents are constants.
void emit_serially(Thread& thread, const kernel::Kernel& kernel, Points::Arguments arguments);

// A loop, or its body written out if the count is small.
void repeat(Thread& thread, std::int64_t count, llvm::function_ref<void(llvm::Value*)> body);

}  // namespace hostjit::jit::gpu
