#include "jit/host/sort.hpp"

#include <limits>

#include "base/element.hpp"

namespace hostjit::jit::host {

// The words are those of `runtime::SortArguments`.
void call_argsort(Emitter& emitter, const ir::Operation& operation) {
  const ir::Value& operand = *operation.operands.front();
  const ir::Value& out = *operation.outs.front();
  const DType dtype = operand.type.dtype;
  const auto dim = static_cast<std::size_t>(operation.dims.front());
  std::int64_t infinity = 0;
  if (is_float(dtype)) {
    write_element(dtype, &infinity, std::numeric_limits<double>::infinity());
  }
  std::vector<ir::Size> sizes{size_of(dtype),
                              dtype != DType::u8 && dtype != DType::boolean ? 1 : 0,
                              dtype == DType::boolean ? 1 : 0,
                              infinity,
                              operation.get<bool>("descending") ? 1 : 0,
                              operand.type.shape[dim],
                              out.type.shape[dim],
                              operand.type.strides[dim],
                              out.type.strides[dim],
                              out.type.rank() - 1};
  for (std::size_t other = 0; other < out.type.shape.size(); ++other) {
    if (other != dim) {
      sizes.insert(sizes.end(),
                   {out.type.shape[other], operand.type.strides[other], out.type.strides[other]});
    }
  }
  Words words{emitter.data(operand), emitter.data(out)};
  for (const ir::Size size : sizes) {
    words.push_back(emitter.size(size));
  }
  llvm::Value* status = emitter.call("hostjit_argsort", emitter.builder().getInt32Ty(),
                                     {emitter.context(), emitter.argument_block(words)});
  emitter.fail_if(emitter.builder().CreateIsNotNull(status),
                  "out of memory for the keys of argsort");
}

}  // namespace hostjit::jit::host
