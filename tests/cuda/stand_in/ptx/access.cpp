// Loads, stores and atomic operations, each checked for alignment, bounds and lifetime.
#include <algorithm>
#include <array>
#include <cstring>

#include "failure.hpp"
#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

// In `Instruction::secondary`.
enum Flavour : std::uint16_t { plain, atomic, unchanging };

// In `Instruction::mode`.
enum class Update : std::uint8_t { add, min, max, all, any, differ, swap, compare, up, down };

constexpr std::size_t largest_access = 32;
constexpr std::size_t largest_marked_allocation = std::size_t{1} << 26;

struct Place {
  Space space;
  Address address;
  std::size_t size;
};

Place place_of(Step step, std::size_t operand) {
  const Instruction& instruction = step.instruction;
  Place place{instruction.space, step.raw(operand) + instruction.offset,
              instruction.type.bytes() * instruction.count};
  if (instruction.has_short_address) {
    place.address = static_cast<std::uint32_t>(place.address);
  }
  if ((place.address & (place.size - 1)) != 0) {
    fail(Status::misaligned_address, "a misaligned access of {} bytes at {:#x}", place.size,
         place.address);
  }
  if (place.space == Space::generic) {
    const auto window = static_cast<Space>(place.address >> 56);
    place.space = window >= Space::shared && window <= Space::parameter ? window : Space::global;
    place.address -= window_of(place.space);
  }
  if (place.space == Space::parameter && place.address >= first_local) {
    place.space = Space::local;
  }
  return place;
}

Allocation& allocation_of(Grid& grid, const Place& place) {
  for (Allocation* allocation : grid.allocations) {
    if (allocation->holds(place.address, place.size)) {
      return *allocation;
    }
  }
  return *grid.allocations.emplace_back(
      &grid.conditions.memory.allocation_of(place.address, place.size, grid.conditions.device));
}

// A mark is the launch's serial number, then four bits for bytes written and four for bytes read
// through the cache that writes do not update.
void mark(Allocation& allocation, const Place& place, std::uint32_t serial, bool is_write) {
  if (allocation.size > largest_marked_allocation) {
    return;
  }
  allocation.marks.resize((allocation.size + 3) / 4);
  const std::size_t first = place.address - allocation.address;
  const std::uint32_t bytes = ((1U << std::min<std::size_t>(place.size, 4)) - 1) << (first % 4);
  for (std::size_t offset = first; offset < first + place.size; offset += 4) {
    std::uint32_t& mark = allocation.marks[offset / 4];
    mark = ((mark ^ serial << 8) < 256 ? mark : serial << 8) | (is_write ? bytes << 4 : bytes);
    require((mark & mark >> 4 & 15) == 0, "ld.global.nc reads memory that the kernel writes",
            Status::launch_failed);
  }
}

template <typename Bytes>
auto* within(Bytes& bytes, Address offset, std::size_t size, const char* what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    fail(Status::illegal_address, "out of bounds: {} bytes at offset {} of {} of {}", size,
         static_cast<std::int64_t>(offset), bytes.size(), what);
  }
  return &bytes[offset];
}

std::byte* writable_bytes(Step step, const Place& place, bool is_write) {
  if (place.space == Space::local) {
    return within(step.thread.local, place.address - first_local, place.size, "local memory");
  }
  Grid& grid = *step.thread.grid;
  Allocation& allocation = allocation_of(grid, place);
  require(!is_write || allocation.kind != Allocation::Kind::constant, "a store to a constant",
          Status::illegal_address);
  if (is_write || step.instruction.secondary == unchanging) {
    mark(allocation, place, grid.conditions.serial, is_write);
  }
  return allocation.bytes.get() + (place.address - allocation.address);
}

SharedMemory::Access shared_access(Step step, const Place& place) {
  return {step.thread.index, place.address, place.size, step.instruction.secondary == atomic};
}

void read(Step step, const Place& place, void* value) {
  Grid& grid = *step.thread.grid;
  if (place.space == Space::shared) {
    grid.shared.load(shared_access(step, place), value);
  } else if (place.space == Space::parameter) {
    std::memcpy(value, within(grid.launch.parameters, place.address, place.size, "parameters"),
                place.size);
  } else {
    std::memcpy(value, writable_bytes(step, place, false), place.size);
  }
}

void write(Step step, const Place& place, const void* value) {
  require(place.space != Space::parameter, "a store to a kernel's parameter",
          Status::illegal_address);
  if (place.space == Space::shared) {
    step.thread.grid->shared.store(shared_access(step, place), value);
  } else {
    std::memcpy(writable_bytes(step, place, true), value, place.size);
  }
}

// With room to move a whole word for the last element.
using Buffer = std::array<std::byte, largest_access + sizeof(Word)>;

void load(Step step) {
  const Instruction& instruction = step.instruction;
  Buffer buffer{};
  read(step, place_of(step, instruction.count), buffer.data());
  for (std::size_t index = 0; index < instruction.count; ++index) {
    Word element = 0;
    std::memcpy(&element, &buffer[index * instruction.type.bytes()], sizeof element);
    step.raw(index) = instruction.type.extend(element);
  }
}

void store(Step step) {
  Buffer buffer{};
  for (std::size_t index = 0; index < step.instruction.count; ++index) {
    std::memcpy(&buffer[index * step.instruction.type.bytes()], &step.raw(1 + index), sizeof(Word));
  }
  write(step, place_of(step, 0), buffer.data());
}

// Atomic sums of `f32` in global memory flush subnormals.
Word float_sum(Type type, Word left, Word right, Space space) {
  const Format format = type.format();
  const auto adjusted = [&](double value) {
    return format == f32 && space == Space::global ? flushed(value, format) : value;
  };
  Word sum = 0;
  for (int shift = 0; shift < type.width * type.lanes; shift += type.width) {
    const double exact =
        adjusted(decode(left >> shift, format)) + adjusted(decode(right >> shift, format));
    sum |= encode(adjusted(exact), format) << shift;
  }
  return sum;
}

Word updated(Step step, Word old, Space space) {
  const Type type = step.instruction.type;
  const Word operand = step.value(2);
  const bool is_less = type.is_signed()
                           ? step.signed_value(2) < static_cast<std::int64_t>(type.extend(old))
                           : operand < old;
  switch (static_cast<Update>(step.instruction.mode)) {
    case Update::add:
      return type.is_float() ? float_sum(type, old, step.raw(2), space) : old + operand;
    case Update::min:
      return is_less ? operand : old;
    case Update::max:
      return is_less ? old : operand;
    case Update::all:
      return old & operand;
    case Update::any:
      return old | operand;
    case Update::differ:
      return old ^ operand;
    case Update::swap:
      return operand;
    case Update::compare:
      return old == operand ? step.raw(3) : old;
    case Update::up:
      return old >= operand ? 0 : old + 1;
    case Update::down:
      break;
  }
  return old == 0 || old > operand ? operand : old - 1;
}

void update(Step step) {
  const Place place = place_of(step, 1);
  require(place.space != Space::local, "an atomic operation on local memory",
          Status::illegal_address);
  Word old = 0;
  read(step, place, &old);
  const Word next = updated(step, old, place.space);
  write(step, place, &next);
  step.set(old);
}

void take_space(Statement& statement) {
  const auto space = statement.take_one_of({"global", "const", "shared", "local", "param"});
  statement.instruction.space = static_cast<Space>(space ? *space + 1 : 0);
  if (statement.take("shared::cta")) {
    statement.instruction.space = Space::shared;
  } else if (statement.take_one_of({"param::entry", "param::func"})) {
    statement.instruction.space = Space::parameter;
  }
}

void take_ordering(Statement& statement) {
  if (statement.take_one_of({"relaxed", "acquire", "release", "acq_rel"})) {
    statement.instruction.secondary = atomic;
  }
  statement.take_one_of({"cta", "cluster", "gpu", "sys"});
}

bool decode_transfer(Statement& statement) {
  Instruction& instruction = statement.instruction;
  take_ordering(statement);
  statement.take_one_of({"weak", "volatile"});
  statement.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(statement.modifiers, [](std::string_view modifier) {
    return modifier.starts_with("L1::") || modifier.starts_with("L2::");
  });
  if (statement.take("nc") || statement.name == "ldu") {
    instruction.secondary = unchanging;
  }
  if (const auto vector = statement.take_one_of({"v2", "v4", "v8"})) {
    instruction.count = static_cast<std::uint8_t>(2 << *vector);
  }
  const std::size_t size = instruction.type.bytes() * instruction.count;
  require(size != 0 && size <= largest_access && instruction.type.lanes == 1,
          "no access has this type", Status::invalid_ptx);
  return statement.decode_as(statement.name == "st" ? store : load, instruction.count + 1U);
}

bool decode_update(Statement& statement) {
  Instruction& instruction = statement.instruction;
  take_ordering(statement);
  statement.take("noftz");
  instruction.secondary = atomic;
  instruction.mode =
      statement.need_one_of({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  const auto kind = static_cast<Update>(instruction.mode);
  if (statement.name == "red") {
    statement.insert_operand(0, sink_register);
  }
  return (kind == Update::add || !instruction.type.is_float()) &&
         statement.decode_as(update, kind == Update::compare ? 4 : 3);
}

bool decode_address_conversion(Statement& statement) {
  const auto window = static_cast<std::int64_t>(window_of(statement.instruction.space));
  statement.instruction.offset += statement.take("to") ? -window : window;
  return statement.decode_as([](Step step) { step.set(step.raw(1) + step.instruction.offset); }, 2);
}

}  // namespace

bool decode_access(Statement& statement) {
  const std::string_view name = statement.name;
  const auto decoder = name == "ld" || name == "ldu" || name == "st" ? decode_transfer
                       : name == "atom" || name == "red"             ? decode_update
                       : name == "cvta"                              ? decode_address_conversion
                                                                     : nullptr;
  if (decoder == nullptr) {
    return false;
  }
  take_space(statement);
  return decoder(statement);
}

}  // namespace stand_in::ptx
