// Integer and bit instructions. Those whose low bits depend only on low bits need no type.
#include <algorithm>
#include <bit>

#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

using Wide = __int128;

Wide exact(Type type, Word bits) {
  bits = type.extend(bits);
  return type.is_signed() ? Wide{static_cast<std::int64_t>(bits)} : Wide{bits};
}

Wide exact(Step step, std::size_t operand) {
  return exact(step.instruction.type, step.raw(operand));
}

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

Word high_product(Step step) {
  using Unsigned = unsigned __int128;
  return static_cast<Word>(static_cast<Unsigned>(exact(step, 1)) *
                               static_cast<Unsigned>(exact(step, 2)) >>
                           step.instruction.type.width);
}

// PTX leaves a division by zero unspecified, but it does not fault.
template <bool wants_remainder>
void divide(Step step) {
  const Wide divisor = exact(step, 2);
  step.set(divisor == 0 ? 0x7FF5'7FF5'7FF5'7FF5
                        : static_cast<Word>(wants_remainder ? exact(step, 1) % divisor
                                                            : exact(step, 1) / divisor));
}

template <typename Operation>
void by_lane(Step step, Operation operation) {
  const Type type = step.instruction.type;
  Word result = 0;
  for (int shift = 0; shift < type.width * type.lanes; shift += type.width) {
    const Wide lane =
        operation(exact(type, step.raw(1) >> shift), exact(type, step.raw(2) >> shift));
    result |= (static_cast<Word>(lane) & type.mask()) << shift;
  }
  step.set(result);
}

template <int sign>
void saturating_sum(Step step) {
  const Wide limit = Wide{1} << (step.instruction.type.width - 1);
  step.set(
      static_cast<Word>(std::clamp(exact(step, 1) + sign * exact(step, 2), -limit, limit - 1)));
}

// The carry flag lives in the thread.
template <int sign, bool reads_carry, bool writes_carry>
void carrying_sum(Step step) {
  const Type type = step.instruction.type;
  const Wide sum = Wide{step.raw(1) & type.mask()} +
                   sign * (Wide{step.raw(2) & type.mask()} + (reads_carry && step.thread.carry));
  step.thread.carry = writes_carry ? (sum >> type.width) != 0 : step.thread.carry;
  step.set(static_cast<Word>(sum));
}

void shift_right(Step step) {
  const std::uint32_t count = step.word(2);
  step.set(step.instruction.type.is_signed()
               ? static_cast<Word>(step.signed_value(1) >> std::min(count, 63U))
           : count < 64 ? step.value(1) >> count
                        : 0);
}

template <bool left, bool wraps>
void funnel_shift(Step step) {
  const Word both = Word{step.word(2)} << 32 | step.word(1);
  const std::uint32_t count = wraps ? step.word(3) % 32 : std::min(step.word(3), 32U);
  step.set(left ? both << count >> 32 : both >> count);
}

void extract_field(Step step) {
  const Type type = step.instruction.type;
  const Word position = step.word(2) & 0xFF;
  const Word length = step.word(3) & 0xFF;
  const Word field = static_cast<Word>(exact(step, 1) >> std::min<Word>(position, 64));
  const bool is_negative =
      type.is_signed() && length != 0 && (field >> std::min<Word>(length - 1, 63) & 1) != 0;
  step.set(is_negative ? field | ~low_bits(length) : field & low_bits(length));
}

void insert_field(Step step) {
  const Word position = step.word(3) & 0xFF;
  const Word mask = position < 64 ? low_bits(step.word(4) & 0xFF) << position : 0;
  step.set((step.raw(2) & ~mask) | (step.raw(1) << (position % 64) & mask));
}

template <bool as_shift>
void find_leading_bit(Step step) {
  const Wide value = exact(step, 1);
  const int position = 63 - std::countl_zero(static_cast<Word>(value < 0 ? ~value : value));
  step.set(static_cast<Word>(as_shift && position >= 0 ? step.instruction.type.width - 1 - position
                                                       : position));
}

void reverse_bits(Step step) {
  Word reversed = 0;
  for (int bit = 0; bit < step.instruction.type.width; ++bit) {
    reversed = reversed << 1 | (step.raw(1) >> bit & 1);
  }
  step.set(reversed);
}

void permute_bytes(Step step) {
  const Word bytes = Word{step.word(2)} << 32 | step.word(1);
  Word result = 0;
  for (int index = 0; index < 4; ++index) {
    const Word selector = step.raw(3) >> (4 * index);
    const Word byte = bytes >> (8 * (selector & 7)) & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * index);
  }
  step.set(result);
}

void dot_of_bytes(Step step) {
  const Type byte{step.instruction.type.kind, 8};
  Word sum = step.raw(3);
  for (int shift = 0; shift < 32; shift += 8) {
    sum += byte.extend(step.raw(1) >> shift) * byte.extend(step.raw(2) >> shift);
  }
  step.set(sum);
}

void look_up_bits(Step step) {
  Word result = 0;
  for (int row = 0; row < 8; ++row) {
    const auto column = [&](std::size_t operand, int bit) {
      return (row & bit) != 0 ? step.raw(operand) : ~step.raw(operand);
    };
    result |= (step.raw(4) >> row & 1) != 0 ? column(1, 4) & column(2, 2) & column(3, 1) : 0;
  }
  step.set(result);
}

template <bool wraps>
void extend_field(Step step) {
  const std::uint32_t width = wraps ? step.word(2) % 32 : std::min(step.word(2), 32U);
  const Type field{step.instruction.type.kind, static_cast<std::uint8_t>(width)};
  step.set(width == 0 ? 0 : field.extend(step.raw(1)));
}

template <bool wraps>
void make_mask(Step step) {
  const auto limited = [](std::uint32_t count) {
    return wraps ? count % 32 : std::min(count, 32U);
  };
  step.set(low_bits(limited(step.word(2))) << limited(step.word(1)));
}

// These also take two packed lanes.
constexpr Row lane_rows[] = {
    {"min.relu", 3,
     [](Step s) { by_lane(s, [](Wide a, Wide b) { return std::max<Wide>(std::min(a, b), 0); }); }},
    {"max.relu", 3,
     [](Step s) { by_lane(s, [](Wide a, Wide b) { return std::max<Wide>(std::max(a, b), 0); }); }},
    {"min", 3, [](Step s) { by_lane(s, [](Wide a, Wide b) { return std::min(a, b); }); }},
    {"max", 3, [](Step s) { by_lane(s, [](Wide a, Wide b) { return std::max(a, b); }); }},
    {"add", 3, [](Step s) { by_lane(s, [](Wide a, Wide b) { return a + b; }); }},
};

constexpr Row rows[] = {
    {"add.cc", 3, carrying_sum<1, false, true>},
    {"add.sat", 3, saturating_sum<1>},
    {"add", 3, [](Step s) { s.set(s.raw(1) + s.raw(2)); }},
    {"addc.cc", 3, carrying_sum<1, true, true>},
    {"addc", 3, carrying_sum<1, true, false>},
    {"sub.cc", 3, carrying_sum<-1, false, true>},
    {"sub.sat", 3, saturating_sum<-1>},
    {"sub", 3, [](Step s) { s.set(s.raw(1) - s.raw(2)); }},
    {"subc.cc", 3, carrying_sum<-1, true, true>},
    {"subc", 3, carrying_sum<-1, true, false>},
    {"mul.lo", 3, [](Step s) { s.set(s.raw(1) * s.raw(2)); }},
    {"mul.wide", 3, [](Step s) { s.set(s.value(1) * s.value(2)); }},
    {"mul.hi", 3, [](Step s) { s.set(high_product(s)); }},
    {"mad.lo", 4, [](Step s) { s.set(s.raw(1) * s.raw(2) + s.raw(3)); }},
    {"mad.wide", 4, [](Step s) { s.set(s.value(1) * s.value(2) + s.raw(3)); }},
    {"mad.hi", 4, [](Step s) { s.set(high_product(s) + s.raw(3)); }},
    {"div", 3, divide<false>},
    {"rem", 3, divide<true>},
    {"neg", 2, [](Step s) { s.set(-s.raw(1)); }},
    {"abs", 2, [](Step s) { s.set(s.signed_value(1) < 0 ? -s.raw(1) : s.raw(1)); }},
    {"and", 3, [](Step s) { s.set(s.value(1) & s.raw(2)); }},
    {"or", 3, [](Step s) { s.set(s.value(1) | s.value(2)); }},
    {"xor", 3, [](Step s) { s.set(s.value(1) ^ s.value(2)); }},
    {"not", 2, [](Step s) { s.set(~s.raw(1) & s.instruction.type.mask()); }},
    {"cnot", 2, [](Step s) { s.set(s.value(1) == 0); }},
    {"lop3", 5, look_up_bits},
    {"shl", 3, [](Step s) { s.set(s.word(2) < 64 ? s.raw(1) << s.word(2) : 0); }},
    {"shr", 3, shift_right},
    {"shf.l.wrap", 4, funnel_shift<true, true>},
    {"shf.l.clamp", 4, funnel_shift<true, false>},
    {"shf.r.wrap", 4, funnel_shift<false, true>},
    {"shf.r.clamp", 4, funnel_shift<false, false>},
    {"popc", 2, [](Step s) { s.set(std::popcount(s.value(1))); }},
    {"clz", 2, [](Step s) { s.set(std::countl_zero(s.value(1)) - 64 + s.instruction.type.width); }},
    {"bfind.shiftamt", 2, find_leading_bit<true>},
    {"bfind", 2, find_leading_bit<false>},
    {"brev", 2, reverse_bits},
    {"bfe", 4, extract_field},
    {"bfi", 5, insert_field},
    {"dp4a", 4, dot_of_bytes},
    {"prmt", 4, permute_bytes},
    {"szext.wrap", 3, extend_field<true>},
    {"szext.clamp", 3, extend_field<false>},
    {"bmsk.wrap", 3, make_mask<true>},
    {"bmsk.clamp", 3, make_mask<false>},
};

}  // namespace

bool decode_integer(Statement& statement) {
  if (statement.instruction.result_type != statement.instruction.type) {
    return false;
  }
  return (statement.instruction.type.lanes == 1 && statement.take_row(rows)) ||
         statement.take_row(lane_rows);
}

}  // namespace stand_in::ptx
