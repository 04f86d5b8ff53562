#include "runtime/cpu/matmul/method.hpp"

#include <algorithm>
#include <array>

namespace hostjit::runtime::matmul {
namespace {

// With fewer terms, the time of dot products goes on adding up their lanes.
constexpr std::int64_t least_dot_terms = 32;
constexpr std::int64_t max_dot_columns = 8;
constexpr std::int64_t max_band_rows = 12;
// Such a matrix stays in a near cache, whatever its strides.
constexpr std::int64_t max_small_elements = std::int64_t{128} * 128;
constexpr std::int64_t max_panelled_side = 512;

constexpr std::array<std::string_view, 6> names{"by_size", "tiles", "bands",
                                                "panels",  "dots",  "blas"};

}  // namespace

std::string_view name_of(Method method) { return names[static_cast<std::size_t>(method)]; }

Method method_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  return found != names.end() ? static_cast<Method>(found - names.begin()) : Method::by_size;
}

bool is_able(Method method, const Shape& shape) {
  return method != Method::by_size &&
         (method != Method::dots ||
          (shape.a_terms_adjoin && shape.b_terms_adjoin && shape.terms >= least_dot_terms)) &&
         (method != Method::blas || !shape.b_is_narrow);
}

Method choose(const Shape& shape, Isa isa) {
  // With more rows, a transposition of b pays for itself.
  const std::int64_t max_dot_rows =
      std::min<std::int64_t>(isa >= Isa::avx512 ? 48 : 24, shape.terms / 8);
  if (is_able(Method::dots, shape) &&
      (shape.rows <= max_dot_rows || shape.columns <= max_dot_columns)) {
    return Method::dots;
  }
  if (shape.b_columns_adjoin &&
      (shape.terms == 0 || shape.columns <= max_small_elements / shape.terms)) {
    return Method::tiles;
  }
  if (shape.b_columns_adjoin && shape.rows <= max_band_rows) {
    return Method::bands;
  }
  // OpenBLAS falls back to AVX2 on a processor that it does not know, which halves its speed.
  const bool is_large =
      isa < Isa::avx512 && std::min({shape.rows, shape.columns, shape.terms}) > max_panelled_side;
  return is_large && is_able(Method::blas, shape) ? Method::blas : Method::panels;
}

}  // namespace hostjit::runtime::matmul
