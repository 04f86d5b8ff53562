// The shape rules that the table of operations names.
#pragma once

namespace hostjit::ir {

class Inference;

namespace rules {

// rules_computing.cpp
void elementwise(Inference& in);
void gelu(Inference& in);
void shift(Inference& in);
void random_bits(Inference& in);
void where(Inference& in);
void cast(Inference& in);
void copy(Inference& in);
void reduction(Inference& in);
void row(Inference& in);
void layer_norm(Inference& in);
void matmul(Inference& in);
void linear(Inference& in);
void full(Inference& in);
void arange(Inference& in);
void concat(Inference& in);
void index_select(Inference& in);
void index(Inference& in);
void index_put(Inference& in);
void scatter(Inference& in);
void argsort(Inference& in);

// quantized.cpp
void quantize(Inference& in);
void quantized_linear(Inference& in);
void quantized_convolution(Inference& in);
void quantized_lookup(Inference& in);

// windows.cpp
void convolution(Inference& in);
void convolution_gradient(Inference& in);
void pool(Inference& in);
void pack_filters(Inference& in);

// rules_attention.cpp
void attention(Inference& in);

// rules_lapack.cpp
void factorization(Inference& in);
void solve_triangular(Inference& in);

// rules_addressing.cpp
void reshape(Inference& in);
void viewable(Inference& in);
void permute(Inference& in);
void slice(Inference& in);
void select(Inference& in);
void expand(Inference& in);
void shard(Inference& in);
void unfold(Inference& in);
void pack(Inference& in);
void size(Inference& in);
void item(Inference& in);
void load(Inference& in);
void store(Inference& in);
void constant(Inference& in);
void alloc(Inference& in);
void retain(Inference& in);
void dealloc(Inference& in);
void assertion(Inference& in);

// ranks.cpp
void collective(Inference& in);
void world(Inference& in);

// declaration.cpp
void call(Inference& in);
void launch(Inference& in);

}  // namespace rules
}  // namespace hostjit::ir
