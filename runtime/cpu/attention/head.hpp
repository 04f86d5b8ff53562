// One work item of attention: some queries of one head, with all its keys and values.
#pragma once

// The vector code is compiled for several instruction sets. It gets its standard headers here,
// before one is chosen, so that their shared inline functions stay plain.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

namespace hostjit::runtime::attention {

enum class Element : std::uint8_t { absent, boolean, f16, bf16, f32, f64 };

constexpr std::int64_t size_of(Element element) {
  constexpr std::array sizes{0, 1, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(element)];
}

// Strides count elements.
struct Strided {
  std::byte* data = nullptr;
  Element element = Element::absent;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  // These give at most `count`.
  Strided some_rows(std::int64_t first, std::int64_t count) const {
    return {data + first * row_stride * size_of(element),
            element,
            std::min(count, rows - first),
            columns,
            row_stride,
            column_stride};
  }
  Strided some_columns(std::int64_t first, std::int64_t count) const {
    return {data + first * column_stride * size_of(element),
            element,
            rows,
            std::min(count, columns - first),
            row_stride,
            column_stride};
  }
};

struct Head {
  Strided queries;
  Strided keys;
  Strided values;
  Strided mask;
  Strided result;
  double scale = 1;
  bool causal = false;
  std::int64_t first_query = 0;

  Head some_queries(std::int64_t first, std::int64_t count) const {
    return {queries.some_rows(first, count), keys,  values, mask.some_rows(first, count),
            result.some_rows(first, count),  scale, causal, first_query + first};
  }

  // How many keys the first `count` queries see between them.
  std::int64_t keys_seen(std::int64_t count) const {
    return causal ? std::min(keys.rows, first_query + count) : keys.rows;
  }
};

// No result depends on where items begin, as long as it is at multiples of this.
inline constexpr std::int64_t queries_per_item = 64;

void attend_with_baseline(const Head& head);
#ifdef __x86_64__
void attend_with_avx2(const Head& head);
void attend_with_avx512(const Head& head);
#endif

}  // namespace hostjit::runtime::attention
