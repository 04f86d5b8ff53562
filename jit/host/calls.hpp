// Host code for the operations that call out: kernels, and the runtime's rule for views.
#pragma once

#include "jit/cpu/cpu_kernels.hpp"
#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

llvm::Value* word_of(Emitter& emitter, const kernel::Argument& argument);
// How a kernel's status is reported, if the operation can give it.
std::optional<Failure> failure_for(const ir::Function& function, const ir::Operation& operation,
                                   runtime::KernelStatus status);

void call_kernel(Emitter& emitter, const ir::Operation& operation, const KernelCall& call);
// A `quantize` or a `quantized_lookup`.
void call_quantized_rows(Emitter& emitter, const ir::Operation& operation);
void call_pack_filters(Emitter& emitter, const ir::Operation& operation);
void call_lapack(Emitter& emitter, const ir::Operation& operation);

struct ViewStrides {
  llvm::Value* exist;
  Words strides;
};
ViewStrides find_view_strides(Emitter& emitter, const ir::Type& from,
                              std::span<const ir::Size> shape);

}  // namespace hostjit::jit::host
