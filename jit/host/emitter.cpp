#include "jit/host/emitter.hpp"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <cstddef>
#include <stdexcept>

#include "jit/host/lowering.hpp"

namespace hostjit::jit::host {
namespace {

constexpr std::size_t undefined = -1;

bool is_weight(const ir::Value& tensor) {
  return tensor.is(ir::Opcode::constant) || tensor.is(ir::Opcode::pack);
}

llvm::FunctionType* type_of_call(llvm::Type* result, const Words& arguments) {
  std::vector<llvm::Type*> types;
  types.reserve(arguments.size());
  for (const llvm::Value* argument : arguments) {
    types.push_back(argument->getType());
  }
  return llvm::FunctionType::get(result, types, false);
}

}  // namespace

Emitter::Emitter(const ir::Function& source, llvm::Module& module, Interface& interface)
    : source_(source),
      module_(module),
      interface_(interface),
      builder_(module.getContext()),
      words_(source.value_count(), undefined),
      blocks_(source.value_count(), undefined),
      symbols_(source.symbols().size(), undefined) {
  begin_part(entry_symbol, 3);
}

void Emitter::begin_part(const std::string& name, unsigned parameters) {
  auto* type = llvm::FunctionType::get(
      builder_.getInt32Ty(), std::vector<llvm::Type*>(parameters, builder_.getPtrTy()), false);
  part_ = {llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_)};
  part_.function->setDoesNotThrow();
  // A large frame then meets the stack's guard page, rather than step over it.
  part_.function->addFnAttr("probe-stack", "inline-asm");
  builder_.SetInsertPoint(new_block("entry"));
  part_.arguments = builder_.CreateAlloca(builder_.getInt64Ty(), integer(1), "arguments");
  part_.frame = builder_.CreateLoad(builder_.getPtrTy(),
                                    context_field(offsetof(runtime::Context, frame)), "frame");
  part_.weights = builder_.CreateLoad(
      builder_.getPtrTy(), context_field(offsetof(runtime::Context, weights)), "weights");
  // Dynamic allocas must not be in the entry block, where a constant size would make them static.
  llvm::BasicBlock* start = new_block("start");
  builder_.CreateBr(start);
  builder_.SetInsertPoint(start);
}

llvm::Function* Emitter::define_part(const std::function<void()>& body) {
  Part outer = std::move(part_);
  llvm::BasicBlock* place = builder_.GetInsertBlock();
  begin_part("part", 1);
  llvm::Function* part = part_.function;
  part->setLinkage(llvm::Function::InternalLinkage);
  part->addFnAttr(llvm::Attribute::NoInline);
  body();
  builder_.CreateRet(builder_.getInt32(0));

  part_ = std::move(outer);
  builder_.SetInsertPoint(place);
  return part;
}

llvm::Function* Emitter::outline(const std::function<void()>& body) {
  llvm::Function* part = define_part(body);
  pass_on_failure(builder_.CreateCall(part, {context()}));
  return part;
}

llvm::Function* Emitter::define_task(const ir::Operation& loop, const std::function<void()>& body) {
  task_ = &loop;
  llvm::Function* part = define_part(body);
  task_ = nullptr;
  return part;
}

void Emitter::pass_on_failure(llvm::Value* status) {
  llvm::BasicBlock* failed = new_block("failed");
  llvm::BasicBlock* next = new_block("next");
  builder_.CreateCondBr(builder_.CreateIsNotNull(status), failed, next);
  builder_.SetInsertPoint(failed);
  builder_.CreateRet(status);
  builder_.SetInsertPoint(next);
}

void Emitter::mark_entry() {
  entry_ = {part_.function, part_.frame, part_.weights};
  llvm::BasicBlock* next = new_block("next");
  entry_mark_ = builder_.CreateBr(next);
  builder_.SetInsertPoint(next);
}

void Emitter::at_entry(const std::function<void()>& body) {
  const llvm::IRBuilder<>::InsertPointGuard guard(builder_);
  builder_.SetInsertPoint(entry_mark_);
  std::swap(part_, entry_);
  body();
  std::swap(part_, entry_);
}

void Emitter::conditionally(const std::function<void()>& body) {
  const std::size_t known = part_.size_order.size();
  body();
  for (; part_.size_order.size() > known; part_.size_order.pop_back()) {
    part_.sizes.erase(part_.size_order.back());
  }
}

llvm::BasicBlock* Emitter::new_block(const char* name) {
  return llvm::BasicBlock::Create(module_.getContext(), name, part_.function);
}

llvm::ConstantInt* Emitter::integer(std::int64_t value) {
  return builder_.getInt64(static_cast<std::uint64_t>(value));
}

llvm::Constant* Emitter::null() { return llvm::ConstantPointerNull::get(builder_.getPtrTy()); }

llvm::AllocaInst* Emitter::entry_alloca(llvm::Type* type, std::int64_t count) {
  return llvm::IRBuilder<>(part_.function->getEntryBlock().getTerminator())
      .CreateAlloca(count == 1 ? type
                               : llvm::ArrayType::get(type, static_cast<std::uint64_t>(count)));
}

std::size_t Emitter::keep(llvm::Value* value) {
  kept_.push_back({value, part_.function, part_.frame});
  return kept_.size() - 1;
}

// The first use in another part gives the value a word of the frame, and a store after its
// definition.
llvm::Value* Emitter::kept(std::size_t handle) {
  if (handle == undefined) {
    throw std::logic_error("host code uses a value before its definition");
  }
  Kept& entry = kept_[handle];
  auto* definition = llvm::dyn_cast<llvm::Instruction>(entry.value);
  if (definition == nullptr || entry.home == part_.function) {
    return entry.value;
  }
  if (!entry.frame_word) {
    entry.frame_word = interface_.frame_words++;
    llvm::BasicBlock* home = definition->getParent();
    llvm::IRBuilder<> after(home, llvm::isa<llvm::PHINode>(definition)
                                      ? home->getFirstInsertionPt()
                                      : std::next(definition->getIterator()));
    after.CreateStore(definition, after.CreateConstGEP1_64(after.getInt64Ty(), entry.home_frame,
                                                           *entry.frame_word));
  }
  return builder_.CreateLoad(definition->getType(), word_at(part_.frame, *entry.frame_word));
}

llvm::Value* Emitter::new_frame_word() { return word_at(part_.frame, interface_.frame_words++); }

llvm::Value* Emitter::scalar(const ir::Value& value) {
  if (!value.immediate) {
    return kept(words_[value.id]);
  }
  if (const auto* real = std::get_if<double>(&*value.immediate)) {
    return llvm::ConstantFP::get(builder_.getDoubleTy(), *real);
  }
  const auto* truth = std::get_if<bool>(&*value.immediate);
  return truth != nullptr ? builder_.getInt1(*truth) : size(std::get<ir::Size>(*value.immediate));
}

llvm::Value* Emitter::data(const ir::Value& tensor) {
  if (!is_weight(tensor)) {
    return kept(words_[tensor.id]);
  }
  const ir::Operation& made = *tensor.producer;
  const Interface::Constant constant =
      made.weight != nullptr
          ? Interface::Constant{made.weight, std::nullopt}
          : Interface::Constant{made.operands[0]->producer->weight, made.dims[0]};
  const auto [entry, added] = constants_.try_emplace(constant, interface_.constants.size());
  if (added) {
    interface_.constants.push_back(constant);
  }
  return builder_.CreateLoad(builder_.getPtrTy(), word_at(part_.weights, entry->second));
}

llvm::Value* Emitter::block(const ir::Value& tensor) {
  const ir::Operation* holder = tensor.block->parent;
  const bool borrowed =
      task_ != nullptr && holder != task_ && (holder == nullptr || !task_->contains(*holder));
  return is_weight(tensor) || borrowed ? null() : kept(blocks_[tensor.id]);
}

void Emitter::define_scalar(const ir::Value& value, llvm::Value* scalar) {
  words_[value.id] = keep(scalar);
  for (const ir::SymbolId symbol : source_.symbols_of(value)) {
    symbols_[static_cast<std::size_t>(symbol)] = words_[value.id];
  }
}

void Emitter::define_tensor(const ir::Value& tensor, llvm::Value* data, llvm::Value* block) {
  words_[tensor.id] = keep(data);
  blocks_[tensor.id] = keep(block);
}

void Emitter::define_symbol(ir::SymbolId symbol, llvm::Value* value) {
  symbols_[static_cast<std::size_t>(symbol)] = keep(value);
}

llvm::Value* Emitter::to_word(const ir::Value& value) {
  if (value.is_tensor()) {
    return data(value);
  }
  return builder_.CreateZExtOrBitCast(scalar(value), builder_.getInt64Ty());
}

void Emitter::append_words(const ir::Value& value, Words& words) {
  words.push_back(to_word(value));
  for (const std::vector<ir::Size>* sizes : {&value.type.shape, &value.type.strides}) {
    for (const ir::Size each : *sizes) {
      words.push_back(size(each));
    }
  }
}

llvm::Value* Emitter::from_word(DType dtype, llvm::Value* word) {
  if (dtype == DType::boolean) {
    return builder_.CreateIsNotNull(word);
  }
  return dtype == DType::f64 ? builder_.CreateBitCast(word, builder_.getDoubleTy()) : word;
}

void Emitter::locate(ir::Location location, Failure::Kind kind) { here_ = {kind, location}; }

llvm::Value* Emitter::size(ir::Size size) {
  if (const auto constant = size.constant()) {
    return integer(*constant);
  }
  if (const auto found = part_.sizes.find(size); found != part_.sizes.end()) {
    return found->second;
  }
  llvm::Value* value = compute(size);
  part_.sizes.emplace(size, value);
  part_.size_order.push_back(size);
  return value;
}

llvm::Value* Emitter::compute(ir::Size size) {
  using Kind = ir::Size::Kind;
  if (size.kind() == Kind::symbol) {
    return kept(symbols_[static_cast<std::size_t>(size.symbol())]);
  }
  llvm::Value* result = this->size(size.operands().front());
  for (const ir::Size operand : size.operands().subspan(1)) {
    llvm::Value* next = this->size(operand);
    if (size.kind() == Kind::sum || size.kind() == Kind::product) {
      result = checked(size.kind() == Kind::sum ? llvm::Intrinsic::sadd_with_overflow
                                                : llvm::Intrinsic::smul_with_overflow,
                       result, next);
    } else if (size.kind() == Kind::floor_div) {
      fail_if(builder_.CreateICmpSLT(next, integer(1)),
              "a size is divided by a number that is not positive");
      result = floor_divide(result, next);
    } else {
      result = extreme(size.kind() == Kind::max, result, next);
    }
  }
  return result;
}

llvm::Value* Emitter::checked(llvm::Intrinsic::ID operation, llvm::Value* left,
                              llvm::Value* right) {
  llvm::Value* pair = builder_.CreateBinaryIntrinsic(operation, left, right);
  llvm::Value* result = builder_.CreateExtractValue(pair, 0);
  fail_if(builder_.CreateExtractValue(pair, 1), "a size overflows 64 bits");
  return result;
}

// As a select: the quick instruction selector does not know `llvm.smax`.
llvm::Value* Emitter::extreme(bool greatest, llvm::Value* left, llvm::Value* right) {
  return builder_.CreateSelect(
      greatest ? builder_.CreateICmpSGT(left, right) : builder_.CreateICmpSLT(left, right), left,
      right);
}

llvm::Value* Emitter::floor_divide(llvm::Value* dividend, llvm::Value* divisor) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(divisor);
  if (constant != nullptr && constant->getValue().isPowerOf2()) {
    return builder_.CreateAShr(dividend, constant->getValue().logBase2());
  }
  llvm::Value* quotient = builder_.CreateSDiv(dividend, divisor);
  llvm::Value* remainder = builder_.CreateSub(dividend, builder_.CreateMul(quotient, divisor));
  return builder_.CreateAdd(quotient, builder_.CreateAShr(remainder, 63));
}

llvm::Value* Emitter::element(const ir::Value& tensor, ir::Size offset) {
  if (offset == 0) {
    return data(tensor);
  }
  llvm::Value* count = size(offset);
  return builder_.CreateGEP(
      builder_.getIntNTy(static_cast<unsigned>(8 * size_of(tensor.type.dtype))), data(tensor),
      count);
}

// The caller of the entry point releases whatever the call holds, so failing is only returning.
void Emitter::fail_if(llvm::Value* condition, Failure failure, const Words& details) {
  if (condition == builder_.getFalse()) {
    return;
  }
  interface_.failures.push_back(std::move(failure));
  llvm::BasicBlock* next = new_block("next");
  llvm::BasicBlock* failed =
      llvm::BasicBlock::Create(module_.getContext(), "failed", part_.function,
                               part_.function->getEntryBlock().getNextNode());
  builder_.CreateCondBr(condition, failed, next,
                        llvm::MDBuilder(module_.getContext()).createUnlikelyBranchWeights());
  builder_.SetInsertPoint(failed);
  for (std::size_t position = 0; position < details.size(); ++position) {
    builder_.CreateStore(details[position], context_field(offsetof(runtime::Context, details) +
                                                          position * sizeof(std::int64_t)));
  }
  builder_.CreateRet(builder_.getInt32(static_cast<std::uint32_t>(interface_.failures.size())));
  builder_.SetInsertPoint(next);
}

void Emitter::fail_if(llvm::Value* condition, std::string message) {
  fail_if(condition, Failure{here_.kind, here_.location, std::move(message)});
}

void Emitter::require(const ir::Requirement& requirement, Failure::Kind kind) {
  locate(requirement.location, kind);
  llvm::Value* left = size(requirement.left);
  llvm::Value* right = size(requirement.right);
  const bool equal = requirement.relation == ir::Requirement::Relation::equal;
  fail_if(equal ? builder_.CreateICmpNE(left, right) : builder_.CreateICmpSGT(left, right),
          {kind, requirement.location, requirement.message}, {left, right});
}

llvm::Value* Emitter::context_field(std::size_t offset) {
  return builder_.CreateConstGEP1_64(builder_.getInt8Ty(), context(), offset);
}

llvm::Value* Emitter::word_at(llvm::Value* words, std::size_t position) {
  return position == 0 ? words
                       : builder_.CreateConstGEP1_64(builder_.getInt64Ty(), words, position);
}

llvm::Value* Emitter::call(const std::string& symbol, llvm::Type* result, const Words& arguments) {
  return builder_.CreateCall(module_.getOrInsertFunction(symbol, type_of_call(result, arguments)),
                             arguments);
}

llvm::Value* Emitter::call(llvm::Value* function, llvm::Type* result, const Words& arguments) {
  return builder_.CreateCall(type_of_call(result, arguments), function, arguments);
}

llvm::Value* Emitter::argument_block(const Words& words, std::size_t spare) {
  const auto needed = static_cast<std::int64_t>(words.size() + spare);
  if (llvm::cast<llvm::ConstantInt>(part_.arguments->getArraySize())->getSExtValue() < needed) {
    part_.arguments->setOperand(0, integer(needed));
  }
  for (std::size_t position = 0; position < words.size(); ++position) {
    builder_.CreateStore(words[position], word_at(part_.arguments, position));
  }
  return part_.arguments;
}

}  // namespace hostjit::jit::host
