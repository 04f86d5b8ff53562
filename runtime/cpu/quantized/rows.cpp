// The operations `quantize` and `quantized_lookup`.
#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime {
namespace {

// In units of work, for each element.
constexpr std::int64_t rounding_work = 1;
constexpr std::int64_t lookup_work = 8;

Quantized layout_of(const QuantizedRows& rows) {
  return {static_cast<Format>(rows.format), rows.group, rows.n, rows.k};
}

}  // namespace

std::int32_t hostjit_quantize(Context* context, const QuantizedRows* rows) {
  static const auto round_row = routines_for(isa()).round_row;
  const Quantized layout = layout_of(*rows);
  const std::int64_t pitch = layout.row_bytes();
  return parallel_for(
      *context, rows->count, layout.k * rounding_work, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
          round_row(layout, reinterpret_cast<const float*>(rows->source) + row * layout.k,
                    rows->result + row * pitch);
        }
        return 0;
      });
}

std::int32_t hostjit_quantized_lookup(Context* context, const QuantizedRows* rows) {
  const Quantized layout = layout_of(*rows);
  const auto look_up = [&](std::int64_t begin, std::int64_t end) -> std::int32_t {
    std::array<float, Quantized::max_group> elements;
    auto* result = reinterpret_cast<float*>(rows->result) + begin * layout.k;
    for (const std::int64_t index : std::span(rows->indices + begin, rows->indices + end)) {
      if (index >= layout.n || index < (rows->wraps != 0 ? -layout.n : 0)) {
        return index_out_of_range;
      }
      for (std::int64_t group = 0; group < layout.groups(); ++group) {
        const float scale = decode(layout, rows->source, index < 0 ? index + layout.n : index,
                                   group, elements.data());
        for (const float element :
             std::span(elements).first(std::min(layout.group, layout.k - group * layout.group))) {
          *result++ = element * scale;
        }
      }
    }
    return 0;
  };
  return parallel_for(*context, rows->count, layout.k * lookup_work, look_up);
}

}  // namespace hostjit::runtime
