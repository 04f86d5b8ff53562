// A random program while it is being written: its text, and what is known of the values in sight.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/element.hpp"
#include "random/dice.hpp"

namespace hostjit::testing {

// Floats that are arguments, carried round a loop or written into an old buffer are at most this.
inline constexpr double tame_bound = 8;
inline constexpr int max_trips = 3;
inline constexpr int trace_slots = 16;

// Two extents are equal in every call if their texts are.
struct Extent {
  std::string text;
  int least = 0;
  int most = 0;

  static Extent fixed(int size) { return {std::to_string(size), size, size}; }
  // A fixed one if the bounds leave no choice.
  static Extent of(std::string text, int least, int most);
  friend bool operator==(const Extent& left, const Extent& right) {
    return left.text == right.text;
  }
};

struct Item {
  DType dtype = DType::f32;
  std::vector<Extent> shape;
  double bound = tame_bound;  // on the magnitude of floats
  bool rough = false;
  bool writable = true;
  bool may_be_constant = false;
  int stack_scope = 0;  // the innermost scope whose alloca it may lie in; the function's is 1
  int freed_as = 0;     // the number of the buffer that it lies in, if the text frees that
  std::string name;
  bool used = false;

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_filled() const;
  int most_elements() const;
  std::string type() const;
  // A new buffer with the same kind of contents.
  Item fresh() const { return {dtype, shape, bound, rough, !rough}; }
};

// An `i64` or `f64` holds a whole number no larger than `tame_bound`.
struct Scalar {
  DType dtype;
  std::string name;
};

// What one program keeps to, so that it needs few distinct kernels.
struct Palette {
  DType dtype;
  std::vector<Extent> extents;  // `%ids` holds indices into the first
  std::vector<std::string_view> unary;
  std::vector<std::string_view> binary;
  int computations;    // how many more statements may need a kernel
  std::size_t length;  // of the text, past which no block starts; at twice that, it ends
  bool has_faults;
};

class Draft {
 public:
  using Filter = std::function<bool(const Item&)>;

  Draft(Dice& dice, Palette palette) : dice(dice), palette(std::move(palette)) {}

  const std::string& text() const { return text_; }
  void line(std::string_view text);
  std::string new_name();
  Item add(Item item);
  Item define(Item item, std::string_view operation);
  void add_scalar(DType dtype, std::string name) { scalars_.push_back({dtype, std::move(name)}); }
  // The scalar may have any value, so nothing else picks it.
  std::string temporary(std::string_view operation);

  // Prefers recent tensors that nothing uses yet, and marks the choice as used.
  std::optional<Item> pick(const Filter& filter);
  // The name of one in sight, or a literal.
  std::string scalar(DType dtype);
  void mark_used(const Item& item);
  // The unused tensors of the innermost block.
  std::vector<Item> unused() const;

  // A header that starts with a space goes on from the brace that closed the last block.
  void open_block(std::string_view header, bool ends_allocas);
  // Frees what the block still has to free, and leaves it after `terminator`.
  void close_block(std::string_view terminator);
  int depth() const { return static_cast<int>(blocks_.size()); }
  int stack_scope() const { return blocks_.back().stack_scope; }

  // Makes it the duty of the innermost block to free `buffer`, and returns its number.
  int promise_to_free(const std::string& buffer);
  // Takes one such duty from the block, and puts the buffer's aliases out of sight.
  std::optional<std::string> take_buffer_to_free();

  Dice& dice;
  Palette palette;

 private:
  struct Block {
    std::size_t first_item = 0;
    std::size_t first_scalar = 0;
    int stack_scope = 1;
    std::vector<std::pair<int, std::string>> to_free;
  };

  std::string text_;
  int names_ = 0;
  std::vector<Item> items_;
  std::vector<Scalar> scalars_;
  std::vector<Block> blocks_;
};

}  // namespace hostjit::testing
