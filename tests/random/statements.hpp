// The statements that random programs are made of. Each writes nothing if no values in sight suit
// it.
#pragma once

#include <string>
#include <string_view>

#include "random/draft.hpp"

namespace hostjit::testing {

// operands.cpp: finding and making what a statement needs.

bool is_exact(const Item& item);
// The largest magnitude up to which the dtype's whole numbers, and sums of them, stay exact.
double exact_limit(DType dtype);
// A scalar that does not change the dtype of a tensor that it meets.
std::string scalar_for(Draft& draft, DType dtype);
// An index that is in range in every call. The extent is not empty.
std::string index_into(Draft& draft, const Extent& extent);
// `item`, or a new tensor made from it, that is within `bound`.
Item tamed(Draft& draft, const Item& item, double bound = tame_bound);
void tame_in_place(Draft& draft, const Item& item);
// A tensor that keeps every promise of `contract`: an old one, a view or a new one.
Item keeping(Draft& draft, const Item& contract);
// An exact tensor of that dtype and shape, only to be read.
Item operand(Draft& draft, DType dtype, const std::vector<Extent>& shape);
Item constant(Draft& draft, DType dtype, const std::vector<Extent>& shape);
// Makes the contents of `item` show in the argument `%trace`.
void observe(Draft& draft, const Item& item);
void observe_unused(Draft& draft);

// writes.cpp

// Writes `name(arguments)`, with a result or with one of the kinds of destination.
Item compute(Draft& draft, std::string_view name, std::string_view arguments, Item made);
void write_fill(Draft& draft);
void write_store(Draft& draft);
void write_overlapping(Draft& draft);
void write_tiles(Draft& draft);
void write_streams(Draft& draft);
void write_retain(Draft& draft);
void write_free(Draft& draft);
void write_owned_loop(Draft& draft);

// computations.cpp

// A new tensor like `item`, and computed from it.
Item derived(Draft& draft, const Item& item);
void write_elementwise(Draft& draft);
void write_selection(Draft& draft);
void write_cast(Draft& draft);
void write_smooth(Draft& draft);
void write_reduction(Draft& draft);
void write_matrix(Draft& draft);
void write_gather(Draft& draft);
void write_concat(Draft& draft);
void write_fault(Draft& draft);

// updates.cpp

void write_update(Draft& draft);
void write_scatter(Draft& draft);
void write_sort_or_product(Draft& draft);
void write_windows(Draft& draft);

// views.cpp

Item permuted(Draft& draft, const Item& item);
// Leaves out the first or the last index of a dimension, if it has any.
Item shortened(Draft& draft, const Item& item, int dim, bool from_front);
void write_view(Draft& draft);

// control.cpp

void write_statements(Draft& draft, int count);
std::string condition(Draft& draft);

}  // namespace hostjit::testing
