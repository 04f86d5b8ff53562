#include "jit/host/observation.hpp"

#include "analysis/aliases.hpp"

namespace hostjit::jit::host {
namespace {

void observe(Emitter& emitter, const ir::Operation& operation, llvm::Value* words) {
  llvm::Value* status = emitter.call("hostjit_observe", emitter.builder().getInt32Ty(),
                                     {emitter.context(), emitter.integer(operation.id), words});
  emitter.fail_if(emitter.builder().CreateIsNotNull(status), "the observer ended the call");
}

}  // namespace

void observe_start(Emitter& emitter, const ir::Operation& operation) {
  if (!analysis::observed_tensors(operation).empty()) {
    observe(emitter, operation, emitter.null());
  }
}

void observe_end(Emitter& emitter, const ir::Operation& operation) {
  Words words;
  for (const ir::Value* tensor : analysis::observed_tensors(operation)) {
    emitter.append_words(*tensor, words);
  }
  if (!words.empty()) {
    observe(emitter, operation, emitter.argument_block(words));
  }
}

}  // namespace hostjit::jit::host
