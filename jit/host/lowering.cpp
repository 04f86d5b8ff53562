#include "jit/host/lowering.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "analysis/streams.hpp"
#include "ir/ranks.hpp"
#include "jit/host/attention.hpp"
#include "jit/host/calls.hpp"
#include "jit/host/control_flow.hpp"
#include "jit/host/external_calls.hpp"
#include "jit/host/launches.hpp"
#include "jit/host/observation.hpp"
#include "jit/host/sort.hpp"
#include "jit/host/unrolling.hpp"
#include "jit/scalar_code.hpp"

namespace hostjit::jit {
namespace host {
namespace {

using ir::Opcode;
using Operations = std::span<const ir::Operation* const>;

// Code generation is linear only in functions of bounded length, so longer blocks are split.
constexpr std::uint32_t operations_per_part = 256;
constexpr int max_tuned_launches = 512;

// A message as a format that stands for itself.
std::string literal(std::string_view text) {
  std::string format;
  for (const char c : text) {
    format.append(c == '{' || c == '}' ? 2 : 1, c);
  }
  return format;
}

// Whether the text bounds the loop to so few trips that its speed cannot matter.
bool is_short(const ir::Operation& loop) {
  constexpr std::int64_t few = 64;
  const auto is_small = [](const ir::Value* bound) {
    const auto* size = bound->immediate ? std::get_if<ir::Size>(&*bound->immediate) : nullptr;
    return size != nullptr && provably_at_most(-few, *size) && provably_at_most(*size, few);
  };
  return loop.opcode == Opcode::for_ && is_small(loop.operands[0]) && is_small(loop.operands[1]);
}

// Thousands of the other kernels take a few milliseconds, and a poll would show in their time.
bool may_be_long(const ir::Operation& operation) {
  constexpr std::int64_t few_elements = 1024;
  const auto is_large = [](const ir::Value* value) {
    return value->type.element_count().constant().value_or(few_elements + 1) > few_elements;
  };
  return std::ranges::any_of(operation.members(), [&](const ir::Operation* member) {
    return std::ranges::any_of(member->operands, is_large) ||
           std::ranges::any_of(member->outs, is_large);
  });
}

class Lowering {
 public:
  Lowering(const ir::Function& function, AllocaLowering alloca_lowering, llvm::Module& module,
           Kernels kernels, Interface& interface)
      : function_(function),
        kernels_(kernels),
        interface_(interface),
        emitter_(function, module, interface),
        buffers_(emitter_),
        unroller_(emitter_),
        stack_(emitter_, buffers_, alloca_lowering),
        control_(emitter_, stack_, [this](const ir::Block& block) { lower(block); }) {
    interface.kernel_names.resize(function.operations().size());
    if (GpuKernels* const* gpu = std::get_if<GpuKernels*>(&kernels)) {
      gpu_.emplace(emitter_, **gpu, interface);
    }
  }

  Effort run() {
    read_arguments();
    for (const ir::Requirement* requirement : entry_requirements(function_)) {
      emitter_.require(*requirement, Failure::Kind::arguments);
    }
    if (gpu_) {
      emitter_.mark_entry();
    }
    buffers_.reserve();
    stack_.scope(function_.body(), [&] {
      lower(function_.body());
      write_results();
    });
    builder().CreateRet(builder().getInt32(0));
    interface_.hoisted_bytes = stack_.hoisted_bytes();
    // Here the host does little else, and the kernels take far longer to generate.
    if (gpu_ && tensor_operations_ <= max_tuned_launches) {
      return Effort::full;
    }
    if (scalar_loops_ == 0 && !stack_.needs_shared_slots()) {
      return Effort::quick;
    }
    for (llvm::Function* part : plain_parts_) {
      part->addFnAttr(llvm::Attribute::OptimizeNone);
    }
    return Effort::full;
  }

 private:
  llvm::IRBuilder<>& builder() { return emitter_.builder(); }

  void read_arguments() {
    llvm::Value* words = emitter_.function()->getArg(1);
    const auto read = [&](llvm::Type* type, std::size_t position) {
      return builder().CreateLoad(type, emitter_.word_at(words, position));
    };
    std::size_t position = 0;
    for (const ir::Parameter& parameter : function_.parameters()) {
      const ir::Value& value = *parameter.value;
      const std::size_t rank = value.type.shape.size();
      emitter_.locate(parameter.location, Failure::Kind::arguments);
      if (!value.is_tensor()) {
        emitter_.define_scalar(
            value, emitter_.from_word(value.type.dtype, read(builder().getInt64Ty(), position++)));
        continue;
      }
      emitter_.define_tensor(value, read(builder().getPtrTy(), position), emitter_.null());
      for (const ir::SymbolId id : function_.symbols_of(value)) {
        const ir::Symbol& symbol = function_.symbol(id);
        const std::size_t first =
            position + 1 + (symbol.kind == ir::Symbol::Kind::stride ? rank : 0);
        llvm::Value* word =
            read(builder().getInt64Ty(), first + static_cast<std::size_t>(symbol.dim));
        if (symbol.shift != 0 || symbol.scale != 1) {
          // A size for which this rounds the wrong way fails the signature's checks.
          word = builder().CreateSDiv(builder().CreateSub(word, emitter_.integer(symbol.shift)),
                                      emitter_.integer(symbol.scale));
        }
        emitter_.define_symbol(id, word);
      }
      position += 1 + 2 * rank;
    }
  }

  void write_results() {
    llvm::Value* words = emitter_.function()->getArg(2);
    Words results;
    for (const ir::Value* result : function_.body().terminator().operands) {
      if (result->is_tensor()) {
        results.push_back(emitter_.block(*result));
      }
      emitter_.append_words(*result, results);
    }
    for (std::size_t position = 0; position < results.size(); ++position) {
      builder().CreateStore(results[position], emitter_.word_at(words, position));
    }
  }

  void lower(const ir::Block& block) {
    Operations rest = std::span(block.operations).first(block.operations.size() - 1);
    // Registers cannot be passed from part to part.
    const bool is_unrolled = !gpu_ && unroller_.plan(block);
    scalar_loops_ += is_unrolled ? 1 : 0;
    const bool split = !is_unrolled && !rest.empty() &&
                       rest.back()->end_id - rest.front()->id > operations_per_part;
    while (!rest.empty()) {
      const auto end = std::ranges::find_if(rest, [&](const ir::Operation* each) {
        return !split || adds_to_scope(*each) ||
               each->end_id - rest.front()->id > operations_per_part;
      });
      const auto count = std::max<std::size_t>(static_cast<std::size_t>(end - rest.begin()), 1);
      count > 1 ? lower_as_part(rest.first(count)) : lower(*rest.front());
      rest = rest.subspan(count);
    }
    unroller_.settle(block.terminator());
    check(block.terminator());
  }

  void lower_as_part(Operations operations) {
    const int demands = scalar_loops_ + allocas_;
    llvm::Function* part = emitter_.outline([&] {
      std::ranges::for_each(operations, [&](const ir::Operation* each) { lower(*each); });
    });
    if (scalar_loops_ + allocas_ == demands) {
      plain_parts_.push_back(part);
    }
  }

  void check(const ir::Operation& operation) {
    for (const ir::Requirement& requirement : operation.requirements) {
      if (!is_checked_at_entry(function_, operation, requirement)) {
        emitter_.require(requirement, Failure::Kind::run);
      }
    }
    emitter_.locate(operation.location);
  }

  void lower(const ir::Operation& operation) {
    check(operation);
    if (!unroller_.takes(operation)) {
      unroller_.settle(operation);
    }
    if (!ordered_.empty() && &operation == ordered_.front()) {
      llvm::Value* status =
          emitter_.call("hostjit_await_turn", builder().getInt32Ty(), {emitter_.context()});
      emitter_.fail_if(builder().CreateIsNotNull(status), "an earlier iteration has failed");
    }
    if (interface_.is_observed && !(gpu_ && &operation == gpu_->epilogue())) {
      observe_start(emitter_, operation);
    }
    dispatch(operation);
    if (unroller_.takes(operation) && (interface_.is_observed || !ordered_.empty())) {
      unroller_.settle(operation);
    }
    if (interface_.is_observed &&
        !(gpu_ && gpu_->epilogue() != nullptr && operation.opcode == Opcode::matmul)) {
      observe_end(emitter_, operation);
    }
    if (!ordered_.empty() && &operation == ordered_.back()) {
      emitter_.call("hostjit_pass_turn", builder().getVoidTy(), {emitter_.context()});
    }
  }

  void dispatch(const ir::Operation& operation) {
    if (operation.callee != nullptr) {
      ++tensor_operations_;
      call_external(emitter_, operation);
    } else if (uses_ranks(operation)) {
      ++tensor_operations_;
      call_on_ranks(emitter_, operation);
    } else if (!operation.outs.empty() || operation.opcode == Opcode::scatter) {
      compute(operation);
    } else if (operation.category() == ir::Category::view) {
      view(operation);
    } else if (operation.category() == ir::Category::region) {
      region(operation);
    } else if (operation.results.empty() || operation.result()->is_tensor()) {
      manage(operation);
    } else {
      emitter_.define_scalar(*operation.result(), scalar(operation));
    }
  }

  [[noreturn]] static void unexpected(const ir::Operation& operation) {
    throw std::logic_error("the pipeline left a " + std::string(operation.info().name) +
                           " that host code cannot do");
  }

  void compute(const ir::Operation& operation) {
    ++tensor_operations_;
    for (const ir::Block* body : operation.blocks) {
      std::ranges::for_each(body->operations, [&](const ir::Operation* member) { check(*member); });
    }
    if (gpu_) {
      return gpu_->compute(operation);
    }
    if (unroller_.takes(operation)) {
      return unroller_.compute(operation);
    }
    if (std::exchange(may_have_worked_long_, may_be_long(operation))) {
      poll_after_long_work(emitter_, operation);
    }
    if (operation.opcode == Opcode::attention) {
      call_attention(emitter_, operation);
      return;
    }
    if (operation.opcode == Opcode::quantize || operation.opcode == Opcode::quantized_lookup) {
      return call_quantized_rows(emitter_, operation);
    }
    if (operation.opcode == Opcode::pack_filters) {
      return call_pack_filters(emitter_, operation);
    }
    if (is_lapack(operation.opcode)) {
      return call_lapack(emitter_, operation);
    }
    if (operation.opcode == Opcode::argsort) {
      call_argsort(emitter_, operation);
      return;
    }
    const KernelCall call = std::get<CpuKernels*>(kernels_)->add(function_, operation);
    interface_.kernel_names[operation.id] = call.symbol;
    call_kernel(emitter_, operation, call);
  }

  void view(const ir::Operation& operation) {
    if (operation.opcode == Opcode::pack) {
      return;
    }
    const ir::Value& base = *operation.operands.front();
    const ir::Value& result = *operation.result();
    emitter_.define_tensor(result, emitter_.element(base, operation.offset), emitter_.block(base));
    ViewStrides found;
    if (!operation.proved_view) {
      if (operation.opcode == Opcode::reshape) {
        unexpected(operation);
      }
      found = find_view_strides(emitter_, base.type, result.type.shape);
      emitter_.fail_if(builder().CreateNot(found.exist),
                       "the strides of %" + base.name + " allow no view of this shape");
    }
    for (const ir::SymbolId id : function_.symbols_of(result)) {
      const ir::Symbol& symbol = function_.symbol(id);
      emitter_.define_symbol(id, symbol.definition
                                     ? emitter_.size(*symbol.definition)
                                     : found.strides[static_cast<std::size_t>(symbol.dim)]);
    }
  }

  void region(const ir::Operation& operation) {
    const int tensor_operations = tensor_operations_;
    switch (operation.opcode) {
      case Opcode::if_:
        return control_.branch(operation);
      case Opcode::alloca_scope:
        return control_.scope(operation);
      case Opcode::for_:
        counted_loop(operation);
        break;
      case Opcode::while_:
        control_.conditional_loop(operation);
        break;
      default:
        unexpected(operation);
    }
    scalar_loops_ += tensor_operations_ == tensor_operations && !is_short(operation) ? 1 : 0;
  }

  void counted_loop(const ir::Operation& loop) {
    if (!analysis::is_stream_loop(loop)) {
      return control_.counted_loop(loop);
    }
    if (!analysis::can_overlap(function_, aliases_ ? *aliases_ : aliases_.emplace(function_),
                               loop)) {
      return control_.counted_loop(loop);
    }
    ordered_ = analysis::ordered_part(function_, loop);
    control_.overlapped_loop(loop);
    ordered_ = {};
  }

  void manage(const ir::Operation& operation) {
    const ir::Values& operands = operation.operands;
    switch (operation.opcode) {
      case Opcode::constant:
        return;
      case Opcode::alloc:
        return buffers_.alloc(operation);
      case Opcode::alloca:
        ++allocas_;
        return stack_.allocate(operation);
      case Opcode::retain:
        return buffers_.retain(operation);
      case Opcode::dealloc:
        return buffers_.release(emitter_.block(*operands[0]));
      case Opcode::store:
        return store(operation);
      case Opcode::assert_:
        return emitter_.fail_if(
            builder().CreateNot(emitter_.scalar(*operands[0])),
            literal(operation.get<std::string>("message", "an assertion failed")));
      default:
        unexpected(operation);
    }
  }

  void store(const ir::Operation& operation) {
    const ir::Value& tensor = *operation.operands[0];
    const ir::Value& value = *operation.operands[1];
    llvm::Value* address = emitter_.element(tensor, operation.offset);
    const auto write_at = [&](llvm::Value* place) {
      emit_scalar_store(builder(), tensor.type.dtype, place, value.type.dtype,
                        emitter_.scalar(value));
    };
    if (gpu_ && is_on_device(tensor)) {
      gpu_->write(tensor.type.dtype, address, write_at);
    } else {
      write_at(address);
    }
  }

  llvm::Value* load(const ir::Operation& operation) {
    const ir::Value& tensor = *operation.operands[0];
    llvm::Value* address = emitter_.element(tensor, operation.offset);
    return emit_scalar_load(
        builder(), tensor.type.dtype,
        gpu_ && is_on_device(tensor) ? gpu_->read(tensor.type.dtype, address) : address);
  }

  llvm::Value* scalar(const ir::Operation& operation) {
    const ir::Value& first = *operation.operands.front();
    switch (operation.opcode) {
      case Opcode::size:
        return emitter_.size(first.type.shape[static_cast<std::size_t>(operation.dims.front())]);
      case Opcode::item:
      case Opcode::load:
        return load(operation);
      case Opcode::viewable:
        return find_view_strides(emitter_, first.type, operation.shape).exist;
      default:
        break;
    }
    Words operands;
    for (const ir::Value* operand : operation.operands) {
      operands.push_back(emitter_.scalar(*operand));
    }
    const ScalarResult result = emit_scalar_operation(builder(), operation, operands);
    if (result.failed != nullptr) {
      emitter_.fail_if(result.failed,
                       "integer division by zero in " + std::string(operation.info().name));
    }
    return result.value;
  }

  const ir::Function& function_;
  Kernels kernels_;
  Interface& interface_;
  Emitter emitter_;
  Buffers buffers_;
  Unroller unroller_;
  Stack stack_;
  ControlFlow control_;
  std::optional<Launches> gpu_;
  std::optional<analysis::Aliases> aliases_;  // made for the first `stream_for`
  Operations ordered_;                        // of the one that is being emitted
  bool may_have_worked_long_ = false;         // the last kernel that was emitted
  // Counts of what has been emitted so far.
  int tensor_operations_ = 0;
  int scalar_loops_ = 0;
  int allocas_ = 0;
  std::vector<llvm::Function*> plain_parts_;  // those that gain nothing from full effort
};

}  // namespace
}  // namespace host

Effort lower_host_function(const ir::Function& function, AllocaLowering alloca_lowering,
                           llvm::Module& module, Kernels kernels, Interface& interface) {
  try {
    return host::Lowering(function, alloca_lowering, module, kernels, interface).run();
  } catch (const ir::SizeError& error) {
    function.fail({}, error.what());
  }
}

}  // namespace hostjit::jit
