// A PTX module, decoded for running. Every operand is a register: immediates, labels, addresses of
// variables and special registers are given one that holds their value when a function starts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "floats.hpp"
#include "memory.hpp"

namespace stand_in::ptx {

using Word = std::uint64_t;
using Register = std::uint32_t;
using Extents = std::array<std::uint32_t, 3>;

inline constexpr std::uint32_t warp_size = 32;
inline constexpr std::size_t static_shared_limit = std::size_t{48} << 10;

// Every function has these.
inline constexpr Register zero_register = 0;
inline constexpr Register sink_register = 1;

enum class Space : std::uint8_t { generic, global, constant, shared, local, parameter };

// Where addresses start. A kernel's parameters start at 0; those of calls are local memory.
inline constexpr Address first_shared = 0x400;
inline constexpr Address first_local = 0x10000;

// What `cvta` adds to make an address generic.
constexpr Address window_of(Space space) {
  return space < Space::shared ? 0 : Address{static_cast<std::uint8_t>(space)} << 56;
}

struct Type {
  enum class Kind : std::uint8_t { bits, unsigned_integer, signed_integer, ieee, brain, predicate };

  Kind kind = Kind::bits;
  std::uint8_t width = 64;  // of one lane
  std::uint8_t lanes = 1;

  friend bool operator==(const Type&, const Type&) = default;
  bool is_signed() const { return kind == Kind::signed_integer; }
  bool is_float() const { return kind == Kind::ieee || kind == Kind::brain; }
  std::size_t bytes() const { return std::size_t{width} * lanes / 8; }
  Format format() const {
    return kind == Kind::brain ? bf16 : width == 16 ? f16 : width == 32 ? f32 : f64;
  }
  Word mask() const { return ~Word{0} >> (64 - width); }
  // A register's bits above its width mean nothing, so whoever reads it extends it.
  Word extend(Word value) const {
    const int spare = 64 - width;
    return is_signed() ? static_cast<Word>(static_cast<std::int64_t>(value << spare) >> spare)
                       : value << spare >> spare;
  }
};

struct Step;
using Handler = void (*)(Step);

struct Instruction {
  Handler run = nullptr;
  // The instruction is skipped if the register `guard` equals `skip_if`.
  Register guard = zero_register;
  std::uint8_t skip_if = 1;
  Type type;         // of the sources
  Type result_type;  // differs for `cvt` and `set`
  Rounding rounding = Rounding::nearest;
  bool flush = false;
  bool saturate = false;
  Space space = Space::generic;
  std::uint8_t count = 1;       // of a vector's elements
  std::uint16_t negated = 0;    // a bit for each operand
  std::uint16_t mode = 0;       // the handler's own
  std::uint16_t secondary = 0;  // likewise
  bool has_short_address = false;
  int line = 0;
  std::array<Register, 10> operands{};
  std::int64_t offset = 0;
};

// A register whose first value depends on the launch, the thread or the frame.
struct Preset {
  enum class Kind : std::uint8_t {
    thread,
    block_size,
    block,
    grid_size,
    lane,
    warp,
    lanes_below,
    dynamic_shared_size,
    shared_variable,
    local_variable,
  };

  Register target;
  Kind kind;
  std::size_t index;  // an axis, a shared variable's number, or an offset in the frame
};

struct Slot {
  std::size_t offset = 0;
  std::size_t size = 0;
};

struct Call {
  std::size_t callee = 0;
  std::vector<Slot> arguments;
  std::vector<Slot> results;
};

struct Function {
  std::string name;
  bool is_kernel = false;
  std::vector<Slot> parameters;
  std::vector<Slot> results;
  std::size_t parameter_bytes = 0;  // of a kernel
  std::size_t frame_bytes = 0;
  std::vector<Instruction> code;
  std::vector<Word> registers{0, 0};
  std::vector<Preset> presets;
  std::vector<Call> calls;
  std::vector<std::vector<Register>> branch_tables;

  // The rest is for kernels.
  std::uint32_t most_threads = 1024;
  Extents required_block{};
  std::vector<std::size_t> shared_offsets;  // by variable
  std::size_t static_shared_bytes = 0;
  std::size_t dynamic_shared_offset = 0;
};

struct SharedVariable {
  std::size_t size;  // 0 if the launch gives it
  std::size_t alignment;
};

struct Module {
  int version = 0;  // 78 for 7.8
  int target = 0;   // 90 for sm_90
  bool is_for_target_alone = false;
  std::vector<Function> functions;
  std::vector<SharedVariable> shared_variables;
  std::vector<std::shared_ptr<Allocation>> variables;
};

// Maps the module's variables into `memory`. Throws a `Failure` that names the line of anything
// that is wrong or that it does not know.
Module parse_module(std::string_view text, Memory& memory, int device);

}  // namespace stand_in::ptx
