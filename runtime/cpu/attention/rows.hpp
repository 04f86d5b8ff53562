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
        add_products(head_.keys.some_rows(key, keys));
        weigh();
        add_values(head_.values.some_rows(key, keys));
      }
    }
    write_results();
  }

 private:
  struct Row {
    Vector greatest;  // of the scores so far, in every lane
    Vector total;     // its lanes add up to the weights so far
    Vector fade[2];   // what the latest block does to the earlier weights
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

  void add_products(const Strided& keys) {
    for (std::int64_t column = 0; column < keys.columns; column += side) {
      const Strided block = keys.some_columns(column, side);
      const Dense queries = room_.staging.read(head_.queries.some_columns(column, side));
      for (const Row& row : *this) {
        for (std::int64_t at = 0; at < block.columns; at += L::count) {
          L::store(
              room_.queries + row.query * side + at,
              L::load(queries.data + row.query * queries.pitch + at) * static_cast<T>(head_.scale));
        }
      }
      const Dense rows = room_.staging.read(block);
      for (const Row& row : *this) {
        for (std::int64_t key = 0; key < row.keys; key += L::count) {
          const Vector products =
              dots(room_.queries + row.query * side, {rows.data + key * rows.pitch, rows.pitch},
                   row.keys - key, block.columns);
          L::store(row.scores + key, L::load(row.scores + key) + products);
        }
      }
    }
  }

  // With a key for each lane. Lanes beyond `count` repeat the last one.
  static Vector dots(const T* query, Dense keys, std::int64_t count, std::int64_t columns) {
    Vector sums[L::count] = {};
    for (std::int64_t column = 0; column < columns; column += L::count) {
      const Vector factor = L::load(query + column);
#pragma GCC unroll 16
      for (int key = 0; key < L::count; ++key) {
        sums[key] += factor * L::load(keys.data +
                                      std::min<std::int64_t>(key, count - 1) * keys.pitch + column);
      }
    }
    return L::row_sums(sums);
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
      row.fade[0] = row.fade[1] = L::exp(row.greatest - origin);
      row.greatest = greatest;
      Vector total{};
      for (std::int64_t key = 0; key < row.keys; key += L::count) {
        const Vector weights = L::exp(L::load(row.scores + key) - origin);
        L::store(row.scores + key, weights);
        total += weights;
      }
      row.total = row.total * row.fade[0] + total;
    }
  }

  void add_values(const Strided& values) {
    for (std::int64_t column = 0; column < values.columns; column += side) {
      const Strided block = values.some_columns(column, side);
      const Dense rows = room_.staging.read(block);
      for (const Row& row : *this) {
        multiply<8>(
            {row.scores, 0, 1, rows.data, rows.pitch, row.keys, row.sums + column, row.fade},
            L::padded(block.columns) / L::count);
      }
    }
  }

  template <int Vectors>
  static void multiply(typename L::Product product, std::int64_t vectors) {
    for (; vectors >= Vectors; vectors -= Vectors) {
      L::template multiply<1, Vectors>(product);
      product.b += Vectors * L::count;
      product.c += Vectors * L::count;
    }
    if constexpr (Vectors > 1) {
      multiply<Vectors / 2>(product, vectors);
    }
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
  Row rows_[max_queries];
};

}  // namespace hostjit::runtime::attention
