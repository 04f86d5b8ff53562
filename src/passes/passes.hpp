// The passes. Each reads a function and makes a new one that gives the same results.
#pragma once

#include <memory>

#include "ir/function.hpp"
#include "runtime/cpu/isa.hpp"

namespace hostjit::passes {

using FunctionPtr = std::unique_ptr<ir::Function>;

// What the function is being compiled for.
struct Target {
  bool gpu = false;
  runtime::Isa isa = runtime::Isa::baseline;
  int split = 0;                 // see `Options`
  bool has_thin_matmul = false;  // on a GPU
};

// Marks every tensor parameter `dense`.
FunctionPtr assume_dense_arguments(const ir::Function& function);
// Drops what an earlier compilation assumed or planned: `dense`, packing, methods, and the places
// of buffers.
FunctionPtr forget_assumptions(const ir::Function& function);
// Marks the carried tensors that are row-major in every iteration.
FunctionPtr infer_layouts(const ir::Function& function);
// Leaves only operations that a kernel, the runtime or host arithmetic can do.
FunctionPtr decompose(const ir::Function& function, const Target& target);
// Turns `index_put` into a copy and a `scatter`, and on a GPU `argsort` into a sorting network.
FunctionPtr decompose_indexing(const ir::Function& function, const Target& target);
// Gives null if the target asks for no splitting.
FunctionPtr split_streams(const ir::Function& function, const Target& target);
// Folds constants, and drops identities, repeats and unused operations.
FunctionPtr simplify(const ir::Function& function, const Target& target);
FunctionPtr drop_unused(const ir::Function& function);
// Lets attention read keys and values that the program repeats or widens, with no copy.
bool is_over_heads(const ir::Operation& operation);
FunctionPtr share_heads(const ir::Function& function);
// On a GPU, makes one matmul of those that multiply one tensor by constants. Else gives null.
FunctionPtr join_matmuls(const ir::Function& function, const Target& target);
// Finds attention, layer norm and GELU where they are written out.
bool is_in_a_layer(const ir::Operation& operation);
FunctionPtr recognize_layers(const ir::Function& function, const Target& target);
// Gives each convolution and pooling a method of the CPU's, or spells it out.
FunctionPtr select_convolution(const ir::Function& function, const Target& target);
// Lets those take Winograd's method that gain by it.
FunctionPtr use_winograd(const ir::Function& function);
// Lets an update of a copy write the original, where the program could not tell.
FunctionPtr write_in_place(const ir::Function& function);
FunctionPtr hoist_invariants(const ir::Function& function);
// These give null for a GPU, where cuBLAS takes matrices as they lie.
FunctionPtr pack_weights(const ir::Function& function, const Target& target);
FunctionPtr select_matmul(const ir::Function& function, const Target& target);
FunctionPtr fuse(const ir::Function& function, const Target& target);
// Gives every `call` and `launch` destinations, and operands as its declaration promises them.
FunctionPtr prepare_calls(const ir::Function& function);
// Moves each collective up to its operand, and gives a gather or a scatter its `size`.
FunctionPtr start_collectives(const ir::Function& function);
// Gives each collective tensors that lie as they travel.
FunctionPtr prepare_collectives(const ir::Function& function);
// Parts each collective into a start and, before its first use, a wait.
FunctionPtr overlap_collectives(const ir::Function& function);
// Gives every computing operation destinations that do not overlap its operands.
FunctionPtr insert_allocs(const ir::Function& function);
FunctionPtr insert_deallocs(const ir::Function& function);
FunctionPtr inline_scopes(const ir::Function& function);
// Lets an operation write over an operand that dies with it.
FunctionPtr reuse_buffers(const ir::Function& function, const Target& target);
FunctionPtr promote_allocas(const ir::Function& function, const Target& target);
FunctionPtr plan_memory(const ir::Function& function);

}  // namespace hostjit::passes
