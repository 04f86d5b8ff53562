// What all of the host lowering shares: the LLVM function being written, the integers and pointers
// that stand for values, arithmetic on sizes, checks, and calls into the runtime.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "jit/code.hpp"

namespace hostjit::jit::host {

using Words = std::vector<llvm::Value*>;

class Emitter {
 public:
  // Starts the entry point.
  Emitter(const ir::Function& source, llvm::Module& module, Interface& interface);

  const ir::Function& source() const { return source_; }
  llvm::IRBuilder<>& builder() { return builder_; }
  llvm::Function* function() const { return part_.function; }
  llvm::BasicBlock* new_block(const char* name);
  llvm::ConstantInt* integer(std::int64_t value);
  llvm::Constant* null();
  // A stack slot in the function's entry block, so that no loop repeats it.
  llvm::AllocaInst* entry_alloca(llvm::Type* type, std::int64_t count = 1);

  // Emits `body` as a function of its own, and calls it. Values pass in and out through the frame.
  llvm::Function* outline(const std::function<void()>& body);
  // Emits the body of a `stream_for` as a `runtime::Part`. There, a buffer from outside is only
  // borrowed: the loop's own reference outlasts it, and counts are not safe to share between
  // threads.
  llvm::Function* define_task(const ir::Operation& loop, const std::function<void()>& body);
  // Ends this function with a part's status, unless that is zero.
  void pass_on_failure(llvm::Value* status);
  // Marks the place in the entry point where the arguments have been read and checked; and emits
  // `body` there, which must add no block.
  void mark_entry();
  void at_entry(const std::function<void()>& body);
  // Emits `body`, whose code does not dominate what follows.
  void conditionally(const std::function<void()>& body);

  // A scalar is an `i64`, a `double` or an `i1`. A tensor is a data pointer and a
  // `runtime::Block*`. The data of a `pack` is its panels.
  llvm::Value* scalar(const ir::Value& value);
  llvm::Value* data(const ir::Value& tensor);
  llvm::Value* block(const ir::Value& tensor);
  void define_scalar(const ir::Value& value, llvm::Value* scalar);
  void define_tensor(const ir::Value& tensor, llvm::Value* data, llvm::Value* block);
  void define_symbol(ir::SymbolId symbol, llvm::Value* value);
  // A scalar as the 64 bits that calls pass, and back; a tensor's data pointer as it is.
  llvm::Value* to_word(const ir::Value& value);
  // Adds that word and, for a tensor, its sizes and strides.
  void append_words(const ir::Value& value, Words& words);
  llvm::Value* from_word(DType dtype, llvm::Value* word);

  // A value that any later part can get back.
  std::size_t keep(llvm::Value* value);
  llvm::Value* kept(std::size_t handle);
  // The address of a new word of the frame.
  llvm::Value* new_frame_word();

  // What follows is for the operation at this place.
  void locate(ir::Location location, Failure::Kind kind = Failure::Kind::run);
  // Fails the call if the arithmetic overflows.
  llvm::Value* size(ir::Size size);
  llvm::Value* checked(llvm::Intrinsic::ID operation, llvm::Value* left, llvm::Value* right);
  llvm::Value* extreme(bool greatest, llvm::Value* left, llvm::Value* right);
  // The divisor is positive.
  llvm::Value* floor_divide(llvm::Value* dividend, llvm::Value* divisor);
  // The address `offset` elements past the tensor's first.
  llvm::Value* element(const ir::Value& tensor, ir::Size offset);

  void fail_if(llvm::Value* condition, Failure failure, const Words& details = {});
  void fail_if(llvm::Value* condition, std::string message);
  void require(const ir::Requirement& requirement, Failure::Kind kind);

  llvm::Value* context() const { return part_.function->getArg(0); }
  llvm::Value* context_field(std::size_t offset);
  llvm::Value* word_at(llvm::Value* words, std::size_t position);
  llvm::Value* call(const std::string& symbol, llvm::Type* result, const Words& arguments);
  llvm::Value* call(llvm::Value* function, llvm::Type* result, const Words& arguments);
  // Stores the words in the function's one argument block, with room for `spare` more.
  llvm::Value* argument_block(const Words& words, std::size_t spare = 0);

 private:
  struct Part {
    llvm::Function* function = nullptr;
    llvm::Value* frame = nullptr;
    llvm::Value* weights = nullptr;
    llvm::AllocaInst* arguments = nullptr;
    // The sizes that have been computed on every path to here.
    std::unordered_map<ir::Size, llvm::Value*, ir::SizeHash> sizes;
    std::vector<ir::Size> size_order;
  };

  struct Kept {
    llvm::Value* value;
    llvm::Function* home;
    llvm::Value* home_frame;
    std::optional<std::size_t> frame_word;
  };

  llvm::Function* define_part(const std::function<void()>& body);
  void begin_part(const std::string& name, unsigned parameters);
  llvm::Value* compute(ir::Size size);

  const ir::Function& source_;
  llvm::Module& module_;
  Interface& interface_;
  llvm::IRBuilder<> builder_;
  Part part_;
  Part entry_;
  llvm::Instruction* entry_mark_ = nullptr;
  const ir::Operation* task_ = nullptr;
  std::vector<Kept> kept_;
  // Handles of kept values, by the ids of values and symbols.
  std::vector<std::size_t> words_;
  std::vector<std::size_t> blocks_;
  std::vector<std::size_t> symbols_;
  std::map<Interface::Constant, std::size_t> constants_;
  Failure here_{Failure::Kind::arguments};
};

}  // namespace hostjit::jit::host
