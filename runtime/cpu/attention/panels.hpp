// Attention for many queries, with a query in each lane. A panel is two vectors of them.
//
// Scores and results are held transposed. The softmax then never works across lanes, and both
// products broadcast single elements of keys or values, which therefore need no packing.
#pragma once

#include "runtime/cpu/attention/staging.hpp"

namespace hostjit::runtime::attention {

template <typename Isa, typename T>
class Panels {
  using L = Lanes<Isa, T>;
  using Vector = typename L::Vector;
  using Room = Scratch<Isa, T>;
  using Dense = typename Staging<Isa, T>::Dense;
  static constexpr std::int64_t side = Room::side;

 public:
  static constexpr std::int64_t panel_size = std::int64_t{2} * L::count;
  // The widest queries that are packed only once, and the widest values.
  static constexpr std::int64_t max_width = Room::capacity / panel_size;

  static std::int64_t max_queries(const Head& head) {
    const std::int64_t widest = L::padded(std::max(head.queries.columns, head.values.columns));
    return std::clamp<std::int64_t>(max_width / widest, 1, side / panel_size) * panel_size;
  }

  Panels(const Head& head, Room& room)
      : head_(head),
        room_(room),
        count_((head.queries.rows + panel_size - 1) / panel_size),
        keeps_queries_(head.queries.columns <= max_width) {
    const std::int64_t depth = keeps_queries_ ? L::padded(head.queries.columns) : side;
    const std::int64_t width = L::padded(head.values.columns);
    for (std::int64_t index = 0; index < count_; ++index) {
      const Vector hidden = L::splat(L::hidden);
      panels_[index] = Panel{{hidden, hidden},
                             {},
                             {},
                             room.queries + index * depth * panel_size,
                             room.scores + index * side * panel_size,
                             room.sums + index * width * panel_size,
                             index * panel_size,
                             0};
    }
    std::fill_n(room.sums, count_ * width * panel_size, T{0});
  }

  void attend() {
    for (std::int64_t column = 0; keeps_queries_ && column < head_.queries.columns;
         column += side) {
      pack_queries(column, column);
    }
    const std::int64_t seen = head_.keys_seen(head_.queries.rows);
    for (std::int64_t key = 0; key < seen; key += side) {
      const std::int64_t keys = start_scores(key);
      if (keys > 0) {
        upcoming_ = head_.values.some_rows(key, keys);
        add_products(head_.keys.some_rows(key, keys));
        weigh(key);
        upcoming_ = key + side < seen ? head_.keys.some_rows(key + side, side) : Strided{};
        add_values(head_.values.some_rows(key, keys));
      }
    }
    write_results();
  }

 private:
  struct Panel {
    Vector greatest[2];  // of the scores so far
    Vector total[2];     // of the weights so far
    Vector fade[2];      // what the latest block does to the earlier weights
    T* queries;
    T* scores;
    T* sums;
    std::int64_t first;  // query
    std::int64_t keys;   // of the latest block, that matter to it
  };

  Panel* begin() { return panels_; }
  Panel* end() { return panels_ + count_; }

  // Lanes beyond the last row repeat it.
  void pack(const Strided& block, T factor, T* packed) {
    const Dense rows = room_.staging.read(block);
    const std::int64_t last = block.rows - 1;
    for (std::int64_t first = 0; first < panel_size; first += L::count) {
      for (std::int64_t column = 0; column < block.columns; column += L::count) {
        Vector square[L::count];
#pragma GCC unroll 16
        for (int row = 0; row < L::count; ++row) {
          square[row] =
              L::load(rows.data + std::min(first + row, last) * rows.pitch + column) * factor;
        }
        L::transpose(square);
#pragma GCC unroll 16
        for (int row = 0; row < L::count; ++row) {
          L::store(packed + (column + row) * panel_size + first, square[row]);
        }
      }
    }
  }

  void pack_queries(std::int64_t column, std::int64_t place) {
    for (const Panel& panel : *this) {
      pack(head_.queries.some_rows(panel.first, panel_size).some_columns(column, side),
           static_cast<T>(head_.scale), panel.queries + place * panel_size);
    }
  }

  // Sets the scores to what the mask adds. Gives the most keys that matter to a panel.
  std::int64_t start_scores(std::int64_t key) {
    std::int64_t most = 0;
    for (Panel& panel : *this) {
      const std::int64_t seen =
          head_.keys_seen(std::min(panel.first + panel_size, head_.queries.rows));
      panel.keys = std::clamp<std::int64_t>(seen - key, 0, side);
      const auto mask = [&] {
        return head_.mask.some_rows(panel.first, panel_size).some_columns(key, panel.keys);
      };
      if (head_.mask.data == nullptr || hides_nothing(mask())) {
        std::fill_n(panel.scores, panel.keys * panel_size, T{0});
      } else if (panel.keys > 0) {
        pack(mask(), 1, panel.scores);
        while (panel.keys > 0 && are_hidden(panel.scores + (panel.keys - 1) * panel_size)) {
          --panel.keys;
        }
      }
      most = std::max(most, panel.keys);
    }
    return most;
  }

  // Most blocks of a mask for padding are so, and looking is quicker than transposing.
  static bool hides_nothing(const Strided& mask) {
    constexpr std::uint64_t ones = 0x0101010101010101U;
    if (mask.dtype != DType::boolean || mask.column_stride != 1 || mask.columns < 8) {
      return false;
    }
    std::uint64_t all = ones;
    for (std::int64_t row = 0; row < mask.rows && all == ones; ++row) {
      for (std::int64_t column = 0; column < mask.columns; column += 8) {
        std::uint64_t eight = 0;
        std::memcpy(&eight, mask.data + row * mask.row_stride + std::min(column, mask.columns - 8),
                    8);
        all &= eight;
      }
    }
    return all == ones;
  }

  static bool are_hidden(const T* scores) {
    const auto hidden = L::bits(L::splat(L::hidden));
    const auto differences =
        (L::bits(L::load(scores)) ^ hidden) | (L::bits(L::load(scores + L::count)) ^ hidden);
    return L::template across<true>(differences != 0 ? L::splat(1) : Vector{})[0] == 0;
  }

  void add_products(const Strided& keys) {
    const Vector all[2] = {L::splat(1), L::splat(1)};
    for (std::int64_t column = 0; column < keys.columns; column += side) {
      if (!keeps_queries_) {
        pack_queries(column, 0);
      }
      const Strided block = keys.some_columns(column, side);
      const Dense rows = room_.staging.read(block);
      for (const Panel& panel : *this) {
        const T* queries = panel.queries + (keeps_queries_ ? column * panel_size : 0);
        multiply({rows.data, rows.pitch, 1, queries, panel_size, block.columns, panel.scores, all},
                 panel.keys);
      }
    }
  }

  // Turns the scores into weights: their exponentials, relative to the greatest score so far.
  void weigh(std::int64_t key) {
    for (Panel& panel : *this) {
      if (head_.causal) {
        hide_later_keys(panel, head_.first_query + panel.first - key);
      }
      const std::int64_t size = panel.keys * panel_size;
      Vector low = panel.greatest[0];
      Vector high = panel.greatest[1];
      for (std::int64_t at = 0; at < size; at += panel_size) {
        low = L::greater(low, L::load(panel.scores + at));
        high = L::greater(high, L::load(panel.scores + at + L::count));
      }
      for (int half = 0; half < 2; ++half) {
        const Vector greatest = half == 0 ? low : high;
        const Vector origin = L::origin(greatest);
        T* scores = panel.scores + half * L::count;
        Vector total{};
#pragma GCC unroll 2
        for (std::int64_t at = 0; at < size; at += panel_size) {
          const Vector weight = L::exp(L::load(scores + at) - origin);
          L::store(scores + at, weight);
          total += weight;
        }
        panel.fade[half] = L::exp(panel.greatest[half] - origin);
        panel.total[half] = panel.total[half] * panel.fade[half] + total;
        panel.greatest[half] = greatest;
      }
    }
  }

  // The panel's first query has the position of the key `diagonal` of the block.
  static void hide_later_keys(const Panel& panel, std::int64_t diagonal) {
    const Vector positions = L::positions();
    for (std::int64_t key = std::max<std::int64_t>(diagonal + 1, 0); key < panel.keys; ++key) {
      for (std::int64_t lane = 0; lane < panel_size; lane += L::count) {
        T* scores = panel.scores + key * panel_size + lane;
        L::store(scores, positions < static_cast<T>(key - diagonal - lane) ? L::splat(L::hidden)
                                                                           : L::load(scores));
      }
    }
  }

  void add_values(const Strided& values) {
    for (std::int64_t column = 0; column < values.columns; column += side) {
      const Strided block = values.some_columns(column, side);
      // A tile goes down the rows, and those that lie far apart evict each other from the cache.
      const bool is_worth_a_copy = count_ > 1 && block.row_stride > side;
      const Dense rows = is_worth_a_copy ? room_.staging.copy(block) : room_.staging.read(block);
      for (const Panel& panel : *this) {
        multiply({rows.data, 1, rows.pitch, panel.scores, panel_size, panel.keys,
                  panel.sums + column * panel_size, panel.fade},
                 panel.keys > 0 ? block.columns : 0);
      }
    }
  }

  // Each tile asks for a little of what the next product will read.
  void prefetch_some() {
    const std::int64_t bytes =
        upcoming_.column_stride == 1 ? upcoming_.columns * size_of(upcoming_.dtype) : 0;
    for (int row = 0; row < 2 && upcoming_.rows > 0; ++row, --upcoming_.rows) {
      for (std::int64_t at = 0; at < bytes; at += 64) {
        __builtin_prefetch(upcoming_.data + at, 0, 2);
      }
      upcoming_.data += upcoming_.rows > 1 ? upcoming_.row_stride * size_of(upcoming_.dtype) : 0;
    }
  }

  // With six rows, the sums take 12 of AVX2's 16 registers. Fewer than four wait for each other.
  void multiply(typename L::Product product, std::int64_t rows) {
    while (rows > 0) {
      prefetch_some();
      const std::int64_t taken = rows >= 6 && rows != 8 ? 6 : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
      if (taken == 6) {
        L::template multiply<6, 2>(product);
      } else if (taken == 4) {
        L::template multiply<4, 2>(product);
      } else if (taken == 2) {
        L::template multiply<2, 2>(product);
      } else {
        L::template multiply<1, 2>(product);
      }
      rows -= taken;
      product.a += rows > 0 ? taken * product.a_row_stride : 0;
      product.c += taken * panel_size;
    }
  }

  void write_results() {
    for (const Panel& panel : *this) {
      for (std::int64_t column = 0; column < head_.result.columns; column += side) {
        const Strided block =
            head_.result.some_rows(panel.first, panel_size).some_columns(column, side);
        for (int half = 0; half < 2; ++half) {
          unpack(panel.sums + column * panel_size + half * L::count, panel.total[half],
                 block.columns, room_.staging.room() + half * L::count * side);
        }
        room_.staging.write(block);
      }
    }
  }

  static void unpack(const T* sums, Vector total, std::int64_t columns, T* rows) {
    const Vector factor = 1 / total;
    for (std::int64_t column = 0; column < columns; column += L::count) {
      Vector square[L::count];
#pragma GCC unroll 16
      for (int row = 0; row < L::count; ++row) {
        square[row] = total == 0 ? Vector{} : L::load(sums + (column + row) * panel_size) * factor;
      }
      L::transpose(square);
#pragma GCC unroll 16
      for (int row = 0; row < L::count; ++row) {
        L::store(rows + row * side + column, square[row]);
      }
    }
  }

  const Head& head_;
  Room& room_;
  std::int64_t count_;
  bool keeps_queries_;
  Strided upcoming_;  // the rows that are yet to be prefetched
  Panel panels_[side / panel_size];
};

}  // namespace hostjit::runtime::attention
