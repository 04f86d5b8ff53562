// Attention for a few queries, as in decoding. The lanes run along the rows of keys and values.
#pragma once

#include "runtime/cpu/attention/staging.hpp"

namespace hostjit::runtime::attention {

template <typename Isa, typename T>
class Rows {
  using L = Lanes<Isa, T>;
  using Vector = typename L::Vector;
  using Room = Scratch<Isa, T>;
  using Dense = typename Staging<Isa, T>::Dense;
  static constexpr std::int64_t side = Room::side;

 public:
  // More than this are quicker as a panel, though it has idle lanes.
  static constexpr std::int64_t max_queries = L::count;

  Rows(const Head& head, Room& room) : head_(head), room_(room), count_(head.queries.rows) {
    const std::int64_t width = L::padded(head.values.columns);
    for (std::int64_t index = 0; index < count_; ++index) {
      rows_[index] = Row{L::splat(L::hidden),       {},    {}, room.scores + index * side,
                         room.sums + index * width, index, 0};
    }
    std::fill_n(room.sums, count_ * width, T{0});
  }

  void attend() {
    const std::int64_t seen = head_.keys_seen(count_);
    for (std::int64_t key = 0; key < seen; key += side) {
      const std::int64_t keys = start_scores(key);
      if (keys > 0) {
        const bool has_next = key + side < seen;
        add_products(head_.keys.some_rows(key, keys), has_next);
        weigh();
        add_values(head_.values.some_rows(key, keys), has_next);
      }
    }
    write_results();
  }

 private:
  struct Row {
    Vector greatest;  // of the scores so far, in every lane
    Vector total;     // its lanes add up to the weights so far
    Vector fade;      // what the latest block does to the earlier weights
    T* scores;
    T* sums;
    std::int64_t query;
    std::int64_t keys;  // of the latest block, that matter to it
  };

  Row* begin() { return rows_; }
  Row* end() { return rows_ + count_; }

  // Sets the scores to what the mask adds. Gives the most keys that matter to a query.
  std::int64_t start_scores(std::int64_t key) {
    const bool is_masked = head_.mask.data != nullptr;
    const Dense mask = is_masked ? room_.staging.read(head_.mask.some_columns(key, side)) : Dense{};
    std::int64_t most = 0;
    for (Row& row : *this) {
      row.keys = std::clamp<std::int64_t>(head_.keys_seen(row.query + 1) - key, 0, side);
      for (std::int64_t at = 0; at < row.keys; at += L::count) {
        L::store(row.scores + at,
                 is_masked ? L::load(mask.data + row.query * mask.pitch + at) : Vector{});
      }
      while (row.keys > 0 && row.scores[row.keys - 1] == L::hidden) {
        --row.keys;
      }
      most = std::max(most, row.keys);
    }
    return most;
  }

  // Up to `side` rows and columns of keys or values.
  template <DType Kind>
  struct Block {
    const typename Elements<Isa, T>::template Stored<Kind>* data;
    std::int64_t pitch;
    // In bytes, from an element to the one that the next block will need.
    std::int64_t ahead;

    Vector at(std::int64_t row, std::int64_t column, bool prefetches) const {
      const auto* address = data + row * pitch + column;
      if (prefetches) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(address) + ahead, 0, 2);
      }
      return Elements<Isa, T>::template load<Kind>(address);
    }
  };

  // A cache of `f16` is widened in registers.
  template <typename Use>
  void read(const Strided& block, bool has_next, const Use& use) {
    const std::int64_t ahead = has_next ? side * block.row_stride * bytes_of(block.dtype) : 0;
    if constexpr (sizeof(T) == 4) {
      if (block.dtype == DType::f16 && block.column_stride == 1 && block.columns % L::count == 0) {
        return use(Block<DType::f16>{reinterpret_cast<const std::uint16_t*>(block.data),
                                     block.row_stride, ahead});
      }
    }
    const Dense rows = room_.staging.read(block);
    use(Block<Elements<Isa, T>::native>{rows.data, rows.pitch,
                                        rows.data == room_.staging.room() ? 0 : ahead});
  }

  void add_products(const Strided& keys, bool has_next) {
    for (std::int64_t column = 0; column < keys.columns; column += side) {
      const Strided block = keys.some_columns(column, side);
      if (keys.columns > side || !std::exchange(has_queries_, true)) {
        scale_queries(head_.queries.some_columns(column, side));
      }
      read(block, has_next, [&](auto rows) {
        for (std::int64_t key = 0; key < block.rows; key += L::count) {
          for (const Row& row : *this) {
            if (key < row.keys) {
              const Vector products = dots(room_.queries + row.query * side, rows, key, row.keys,
                                           block.columns, row.query == 0);
              L::store(row.scores + key, L::load(row.scores + key) + products);
            }
          }
        }
      });
    }
  }

  void scale_queries(const Strided& block) {
    const Dense queries = room_.staging.read(block);
    for (const Row& row : *this) {
      for (std::int64_t at = 0; at < block.columns; at += L::count) {
        L::store(
            room_.queries + row.query * side + at,
            L::load(queries.data + row.query * queries.pitch + at) * static_cast<T>(head_.scale));
      }
    }
  }

  // With a key for each lane. Lanes beyond `end` repeat the last one.
  template <DType Kind>
  static Vector dots(const T* query, Block<Kind> keys, std::int64_t first, std::int64_t end,
                     std::int64_t columns, bool prefetches) {
    Vector sums[L::count];
#pragma GCC unroll 16
    for (int lane = 0; lane < L::count; ++lane) {
      const std::int64_t key = std::min(first + lane, end - 1);
      Vector sum{};
      if (columns == side) {
#pragma GCC unroll 16
        for (int column = 0; column < side; column += L::count) {
          sum += L::load(query + column) *
                 keys.at(key, column, prefetches && starts_line<Kind>(column));
        }
      } else {
        for (std::int64_t column = 0; column < columns; column += L::count) {
          sum += L::load(query + column) * keys.at(key, column, prefetches);
        }
      }
      sums[lane] = sum;
    }
    return L::row_sums(sums);
  }

  template <DType Kind>
  static constexpr bool starts_line(int column) {
    return column * sizeof(*Block<Kind>().data) % 64 == 0;
  }

  // Turns the scores into weights: their exponentials, relative to the greatest score so far.
  void weigh() {
    const Vector positions = L::positions();
    for (Row& row : *this) {
      Vector greatest = row.greatest;
      for (std::int64_t key = 0; key < row.keys; key += L::count) {
        const Vector scores = positions < static_cast<T>(row.keys - key) ? L::load(row.scores + key)
                                                                         : L::splat(L::hidden);
        L::store(row.scores + key, scores);
        greatest = L::greater(greatest, scores);
      }
      greatest = L::template across<false>(greatest);
      const Vector origin = L::origin(greatest);
      row.fade = L::exp(row.greatest - origin);
      row.greatest = greatest;
      Vector total{};
      for (std::int64_t key = 0; key < row.keys; key += L::count) {
        const Vector weights = L::exp(L::load(row.scores + key) - origin);
        L::store(row.scores + key, weights);
        total += weights;
      }
      row.total = row.total * row.fade + total;
    }
  }

  void add_values(const Strided& values, bool has_next) {
    for (std::int64_t column = 0; column < values.columns; column += side) {
      const Strided block = values.some_columns(column, side);
      read(block, has_next, [&](auto rows) {
        for (const Row* row = begin(); row != end();) {
          // Rows that see the same keys share the loads of their values.
          const auto alike = [&](int count) {
            return end() - row >= count && std::all_of(row, row + count, [&](const Row& other) {
                     return other.keys == row->keys;
                   });
          };
          row += alike(3)   ? mix<3>(row, rows, column, 0, block.columns)
                 : alike(2) ? mix<2>(row, rows, column, 0, block.columns)
                            : mix<1>(row, rows, column, 0, block.columns);
        }
      });
    }
  }

  // Adds the weighted values from column `at` on, of a block that begins at `first`. Gives `Count`.
  template <int Count, int Vectors = 4, DType Kind>
  static int mix(const Row* rows, Block<Kind> values, std::int64_t first, std::int64_t at,
                 std::int64_t columns) {
    for (; at + (Vectors - 1) * L::count < columns; at += Vectors * L::count) {
      Vector sums[Count][Vectors] = {};
      for (std::int64_t key = 0; key < rows->keys; ++key) {
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          const Vector value =
              values.at(key, at + vector * L::count, starts_line<Kind>(vector * L::count));
#pragma GCC unroll 4
          for (int row = 0; row < Count; ++row) {
            sums[row][vector] += rows[row].scores[key] * value;
          }
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < Count; ++row) {
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          T* own = rows[row].sums + first + at + vector * L::count;
          L::store(own, L::load(own) * rows[row].fade + sums[row][vector]);
        }
      }
    }
    if constexpr (Vectors > 1) {
      mix<Count, 1>(rows, values, first, at, columns);
    }
    return Count;
  }

  void write_results() {
    for (std::int64_t column = 0; column < head_.result.columns; column += side) {
      const Strided block = head_.result.some_columns(column, side);
      for (const Row& row : *this) {
        const Vector total = L::template across<true>(row.total);
        for (std::int64_t at = 0; at < block.columns; at += L::count) {
          L::store(room_.staging.room() + row.query * side + at,
                   total == 0 ? Vector{} : L::load(row.sums + column + at) / total);
        }
      }
      room_.staging.write(block);
    }
  }

  const Head& head_;
  Room& room_;
  std::int64_t count_;
  bool has_queries_ = false;
  Row rows_[max_queries];
};

}  // namespace hostjit::runtime::attention
