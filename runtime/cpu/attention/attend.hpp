// Cuts a work item of attention into pieces that fit the scratch memory.
#pragma once

#include "runtime/cpu/attention/panels.hpp"
#include "runtime/cpu/attention/rows.hpp"

namespace hostjit::runtime::attention {

template <typename Isa, typename T>
void attend_in(const Head& whole) {
  using Many = Panels<Isa, T>;
  using Few = Rows<Isa, T>;
  Scratch<Isa, T> room;
  const std::int64_t count = whole.queries.rows;
  const std::int64_t left_over = count % Many::panel_size;
  const std::int64_t in_panels = left_over <= Few::max_queries ? count - left_over : count;
  // Very wide values take several passes, each of which computes the scores again.
  for (std::int64_t column = 0; column < whole.values.columns; column += Many::max_width) {
    Head head = whole;
    head.values = whole.values.some_columns(column, Many::max_width);
    head.result = whole.result.some_columns(column, Many::max_width);
    const std::int64_t step = Many::max_queries(head);
    for (std::int64_t first = 0; first < in_panels; first += step) {
      Many(head.some_queries(first, std::min(step, in_panels - first)), room).attend();
    }
    if (in_panels < count) {
      Few(head.some_queries(in_panels, count), room).attend();
    }
  }
}

template <typename Isa>
void attend(const Head& head) {
  head.queries.dtype == DType::f64 ? attend_in<Isa, double>(head) : attend_in<Isa, float>(head);
}

}  // namespace hostjit::runtime::attention
