#include "runtime/cpu/sort.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <exception>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime {
namespace {

// A heap of the best so far is quicker than a sort up to this share of a row.
constexpr std::int64_t selected_share = 16;
// Counting the digits of shorter rows costs more than comparing their keys.
constexpr std::size_t least_radix_length = 256;
constexpr std::int64_t work_to_select = 20;
constexpr std::int64_t work_to_sort = 200;

// Sorts rows of elements as wide as `Bits`, by unsigned keys that have their order.
template <typename Bits>
class RowSorter {
 public:
  explicit RowSorter(const SortArguments& call) : call_(call) {}

  void sort(const Bits* row, std::int64_t* positions) {
    const bool selects = call_.count * selected_share <= call_.length;
    entries_.resize(static_cast<std::size_t>(selects ? call_.count : call_.length));
    for (std::int64_t index = 0; index < std::ssize(entries_); ++index) {
      entries_[static_cast<std::size_t>(index)] = entry(row, index);
    }
    if (selects) {
      keep_least(row);
    }
    if (selects || entries_.size() < least_radix_length * sizeof(Bits) / 4) {
      std::ranges::sort(entries_);
    } else {
      sort_by_digits();
    }
    for (std::int64_t index = 0; index < call_.count; ++index) {
      positions[index * call_.position_stride] = entries_[static_cast<std::size_t>(index)].second;
    }
  }

 private:
  // The position breaks ties, which makes any sort stable.
  using Entry = std::pair<Bits, std::int64_t>;

  Entry entry(const Bits* row, std::int64_t index) const {
    constexpr Bits all = std::numeric_limits<Bits>::max();
    constexpr Bits sign = all / 2 + 1;
    Bits key = 0;
    std::memcpy(&key, row + index * call_.operand_stride, sizeof key);
    if (call_.infinity != 0) {
      const auto magnitude = static_cast<Bits>(key & ~sign);
      const auto number = static_cast<Bits>(key < sign ? sign + magnitude : sign - magnitude);
      key = magnitude > static_cast<Bits>(call_.infinity) ? all : number;
    } else if (call_.is_signed != 0) {
      key ^= sign;
    } else if (call_.is_bool != 0) {
      key = key != 0 ? 1 : 0;
    }
    return {call_.descending != 0 ? static_cast<Bits>(~key) : key, index};
  }

  void keep_least(const Bits* row) {
    std::ranges::make_heap(entries_);
    for (std::int64_t index = call_.count; index < call_.length; ++index) {
      if (const Entry next = entry(row, index); next.first < entries_.front().first) {
        std::ranges::pop_heap(entries_);
        entries_.back() = next;
        std::ranges::push_heap(entries_);
      }
    }
  }

  void sort_by_digits() {
    spare_.resize(entries_.size());
    for (std::size_t shift = 0; shift < 8 * sizeof(Bits); shift += 8) {
      const auto digit = [shift](const Entry& each) { return (each.first >> shift) & 0xFFU; };
      std::array<std::size_t, 256> places{};
      for (const Entry& each : entries_) {
        ++places[digit(each)];
      }
      if (places[digit(entries_.front())] == entries_.size()) {
        continue;
      }
      std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
      for (const Entry& each : entries_) {
        spare_[places[digit(each)]++] = each;
      }
      entries_.swap(spare_);
    }
  }

  const SortArguments& call_;
  std::vector<Entry> entries_;
  std::vector<Entry> spare_;
};

template <typename Bits>
std::int32_t sort_rows(Context& context, const SortArguments& call,
                       std::span<const std::int64_t> dims) {
  std::int64_t rows = call.count == 0 ? 0 : 1;
  for (std::size_t word = 0; word < dims.size(); word += 3) {
    rows = saturating_product(rows, dims[word]);
  }
  const std::int64_t work = saturating_product(
      call.length, call.count * selected_share <= call.length ? work_to_select : work_to_sort);
  return parallel_for(context, rows, work, [&](std::int64_t begin, std::int64_t end) {
    try {
      RowSorter<Bits> sorter(call);
      for (std::int64_t row = begin; row < end; ++row) {
        const auto* operand = static_cast<const Bits*>(call.operand);
        std::int64_t* positions = call.positions;
        std::int64_t rest = row;
        for (std::size_t word = dims.size(); word > 0; word -= 3) {
          const std::int64_t index = rest % dims[word - 3];
          rest /= dims[word - 3];
          operand += index * dims[word - 2];
          positions += index * dims[word - 1];
        }
        sorter.sort(operand, positions);
      }
    } catch (const std::exception&) {
      return 1;
    }
    return 0;
  });
}

}  // namespace

std::int32_t hostjit_argsort(Context* context, const std::int64_t* words) {
  SortArguments call{};
  std::memcpy(&call, words, sizeof call);
  const std::span dims(words + sizeof call / sizeof *words,
                       3 * static_cast<std::size_t>(call.other_dims));
  switch (call.element_bytes) {
    case 1:
      return sort_rows<std::uint8_t>(*context, call, dims);
    case 2:
      return sort_rows<std::uint16_t>(*context, call, dims);
    case 4:
      return sort_rows<std::uint32_t>(*context, call, dims);
    default:
      return sort_rows<std::uint64_t>(*context, call, dims);
  }
}

}  // namespace hostjit::runtime
