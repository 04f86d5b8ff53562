// Symbolic sizes: integer expressions over numbered symbols, kept in a canonical form so that equal
// polynomials compare equal. What a symbol stands for is up to the function that uses it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace hostjit::ir {

using SymbolId = int;
struct SizeNode;

// How deep an expression may nest, which bounds every recursion over one.
inline constexpr int max_size_depth = 256;

// Arithmetic on sizes overflowed 64 bits, had a divisor below one, or grew past the limits.
class SizeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Size {
 public:
  enum class Kind : std::uint8_t { constant, symbol, sum, product, floor_div, min, max };

  Size() = default;
  Size(std::int64_t constant) : constant_(constant) {}
  explicit Size(const SizeNode& node) : node_(&node) {}

  Kind kind() const;
  std::optional<std::int64_t> constant() const {
    return node_ == nullptr ? std::optional(constant_) : std::nullopt;
  }
  bool is_constant() const { return node_ == nullptr; }
  SymbolId symbol() const;
  // Two for `floor_div`; two or more for `sum`, `product`, `min` and `max`.
  std::span<const Size> operands() const;
  // The symbols that it depends on, in increasing order.
  std::span<const SymbolId> symbols() const;
  // The number of nodes in the expression, written out as a tree.
  std::int64_t length() const;
  // The same on every run.
  std::size_t hash() const;
  const SizeNode* node() const { return node_; }

  friend bool operator==(const Size&, const Size&) = default;

 private:
  const SizeNode* node_ = nullptr;
  std::int64_t constant_ = 0;
};

struct SizeHash {
  std::size_t operator()(const Size& size) const { return size.hash(); }
};

Size operator+(Size left, Size right);
Size operator-(Size left, Size right);
Size operator*(Size left, Size right);
// Rounds down. The divisor must be positive.
Size floor_div(Size dividend, Size divisor);
Size min(Size left, Size right);
Size max(Size left, Size right);
Size sum(std::span<const Size> parts);
Size product(std::span<const Size> factors);

// True only if it holds for every value of the symbols.
bool provably_at_most(Size left, Size right);

// One term of a size seen as a polynomial. Factors come in a canonical order.
struct Term {
  std::int64_t coefficient;
  std::vector<Size> factors;
};
std::vector<Term> terms_of(Size size);

Size substitute(Size size, const std::function<Size(SymbolId)>& replacement);
std::int64_t evaluate(Size size, const std::function<std::int64_t(SymbolId)>& value_of);
// As in IR text. The order of terms depends on the names, not on the symbols' numbers.
std::string to_string(Size size, const std::function<std::string(SymbolId)>& name_of);

// Holds the interned expressions. Copies of a program share one; it is safe for concurrent use, and
// nothing in it points into a function.
class Container {
 public:
  Container();
  ~Container();

  Size symbol(SymbolId id, bool non_negative);
  // For the arithmetic above: the node for operands that are already in canonical form.
  Size intern(Size::Kind kind, std::vector<Size> operands);
  // `compute(left, right)`, worked out only once: every pass infers the same few sizes again.
  Size remembered(Size (*compute)(Size, Size), Size left, Size right);

 private:
  struct Table;
  std::unique_ptr<Table> table_;
};

}  // namespace hostjit::ir
