// The memory that attention computes in.
#pragma once

#include "runtime/cpu/attention/head.hpp"
#include "runtime/cpu/vector/elements.hpp"

namespace hostjit::runtime::attention {

template <typename Isa, typename T>
class Staging {
 public:
  using L = Lanes<Isa, T>;

  // The most rows and columns of a block, and the distance between its rows here.
  static constexpr std::int64_t side = 256 / sizeof(T);

  // Rows of whole vectors.
  struct Dense {
    const T* data;
    std::int64_t pitch;
  };

  T* room() { return room_; }

  // The block where it lies, if that will do, or else a copy.
  Dense read(const Strided& block) {
    if (block.dtype == Elements<Isa, T>::native && block.column_stride == 1 &&
        block.columns % L::count == 0) {
      return {reinterpret_cast<const T*>(block.data), block.row_stride};
    }
    return copy(block);
  }

  // Rows are padded with zeros. A `bool` becomes what it adds to a score.
  Dense copy(Strided block) {
    const bool is_one_row = block.row_stride == 0;
    block.rows = is_one_row ? 1 : block.rows;
    Elements<Isa, T>::copy_in(block, room_, side);
    return {room_, is_one_row ? 0 : side};
  }

  // From the room.
  void write(const Strided& block) const { Elements<Isa, T>::copy_out(room_, side, block); }

 private:
  alignas(64) T room_[side * side];
};

// The memory of one thread's attention. It lies on the stack, and starts as garbage.
template <typename Isa, typename T>
struct Scratch {
  static constexpr std::int64_t side = Staging<Isa, T>::side;
  static constexpr std::int64_t capacity = (32 << 10) / sizeof(T);

  Staging<Isa, T> staging;
  alignas(64) T scores[side * side];
  alignas(64) T queries[capacity];
  alignas(64) T sums[capacity];
};

}  // namespace hostjit::runtime::attention
