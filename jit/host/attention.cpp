#include "jit/host/attention.hpp"

#include <array>
#include <bit>

#include "kernel/attention.hpp"

namespace hostjit::jit::host {

void call_attention(Emitter& emitter, const ir::Operation& operation) {
  const kernel::Attention attention(operation);
  const std::array all{&attention.queries, &attention.keys, &attention.values, &attention.mask,
                       &attention.result};
  Words words;
  const auto add = [&](std::initializer_list<ir::Size> sizes) {
    for (const ir::Size size : sizes) {
      words.push_back(emitter.size(size));
    }
  };
  add({attention.query_count, attention.key_count, attention.depth, attention.width,
       attention.causal ? 1 : 0, attention.scale ? 1 : 0});
  words.push_back(emitter.integer(std::bit_cast<std::int64_t>(attention.scale.value_or(0))));
  for (const kernel::Attention::Matrices* each : all) {
    words.push_back(each->tensor != nullptr ? emitter.data(*each->tensor) : emitter.integer(0));
    add({static_cast<std::int64_t>(each->tensor != nullptr ? each->tensor->type.dtype : DType::f32),
         each->row_stride, each->column_stride});
  }
  add({std::ssize(attention.batch)});
  for (std::size_t dim = 0; dim < attention.batch.size(); ++dim) {
    add({attention.batch[dim]});
    for (const kernel::Attention::Matrices* each : all) {
      add({each->batch_strides[dim]});
    }
  }
  emitter.call("hostjit_attention", emitter.builder().getVoidTy(),
               {emitter.context(), emitter.argument_block(words)});
}

}  // namespace hostjit::jit::host
