// Statements that write to buffers, and make and free them explicitly.
#include <fmt/format.h>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

bool is_writable(const Item& item) { return item.writable; }

// The caller fills it before anything else is written.
Item new_buffer(Draft& draft, Item item) {
  const int kind = draft.dice.between(0, 2);
  const bool reordered = kind != 0 && item.rank() == 2 && draft.dice.percent(20);
  item.name = draft.temporary(fmt::format("{}({}) : {}", kind == 0 ? "alloca" : "alloc",
                                          reordered ? "order=[1, 0]" : "", item.type()));
  item.stack_scope = kind == 0 ? draft.stack_scope() : 0;
  item.freed_as = kind == 1 ? draft.promise_to_free(item.name) : 0;
  return item;
}

std::string_view unary_for(Draft& draft, DType dtype) {
  return dtype == DType::boolean ? "not" : draft.dice.one_of(draft.palette.unary);
}

// A new tensor like `from`, made in a way that iterations in flight could get wrong: as a
// temporary, through the destination `to`, or by a branch or a loop that may only borrow it.
std::string step_in_flight(Draft& draft, const std::string& from, const std::string& to,
                           const std::string& index, DType dtype) {
  const auto changed = [&](const std::string& tensor) {
    return draft.temporary(fmt::format("{}({})", unary_for(draft, dtype), tensor));
  };
  const std::string name = draft.new_name();
  switch (draft.dice.between(0, 3)) {
    case 0:
      draft.line(fmt::format("copy({}, out={})", from, to));
      return changed(to);
    case 1:
      draft.open_block(
          fmt::format("{} = if {}", name, draft.temporary(fmt::format("gt({}, 1)", index))), false);
      draft.close_block("yield " + changed(from));
      draft.open_block(" else", false);
      draft.close_block("yield " + from);
      return changed(name);
    case 2: {
      const std::string carried = draft.new_name();
      draft.open_block(fmt::format("{} = for {} in range(0, {}, 2) carry({} = {})", name,
                                   draft.new_name(), index, carried, from),
                       true);
      draft.close_block("yield " + changed(carried));
      return changed(name);
    }
    default:
      return changed(from);
  }
}

}  // namespace

Item compute(Draft& draft, std::string_view name, std::string_view arguments, Item made) {
  const auto write_to = [&](const Item& destination) {
    draft.line(fmt::format("{}({}, out={})", name, arguments, destination.name));
  };
  if (!made.rough && draft.dice.percent(20)) {
    const std::optional<Item> old = draft.pick([&](const Item& item) {
      return item.writable && item.dtype == made.dtype && item.shape == made.shape;
    });
    if (old) {
      write_to(*old);
      if (is_float(made.dtype) && made.bound > tame_bound) {
        tame_in_place(draft, *old);
      }
      return *old;
    }
  }
  if (draft.dice.percent(25)) {
    made = new_buffer(draft, made);
    write_to(made);
    return draft.add(made);
  }
  return draft.define(
      made, fmt::format("{}({}){}", name, arguments, name == "full" ? " : " + made.type() : ""));
}

void write_fill(Draft& draft) {
  Item made{draft.palette.dtype, {}};
  for (int rank = draft.dice.one_of({0, 1, 1, 2, 2, 2}); rank > 0; --rank) {
    made.shape.push_back(draft.dice.one_of(draft.palette.extents));
  }
  if (made.rank() > 0 && draft.dice.percent(30)) {
    const int least = draft.dice.between(0, 1);
    const std::string size = draft.temporary(fmt::format("rem({}, 4)", draft.scalar(DType::i64)));
    made.shape[0] = {fmt::format("{} + {}", size, least), least, least + 3};
  }
  compute(draft, "full", scalar_for(draft, made.dtype), made);
}

void write_store(Draft& draft) {
  const std::optional<Item> target =
      draft.pick([](const Item& item) { return item.writable && item.is_filled(); });
  if (!target) {
    return;
  }
  std::string arguments = scalar_for(draft, target->dtype);
  for (const Extent& extent : target->shape) {
    arguments += ", " + index_into(draft, extent);
  }
  draft.line(fmt::format("store({}, {})", target->name, arguments));
}

void write_overlapping(Draft& draft) {
  const std::optional<Item> base = draft.pick([](const Item& item) {
    return item.writable && item.rank() > 0 && item.bound <= tame_bound;
  });
  if (!base) {
    return;
  }
  Item from = *base;
  Item to = *base;
  if (base->rank() == 2 && base->shape[0] == base->shape[1] && draft.dice.percent(60)) {
    from = permuted(draft, *base);
  } else if (draft.dice.percent(75)) {
    const int dim = draft.dice.between(0, base->rank() - 1);
    const bool forwards = draft.dice.percent(50);
    from = shortened(draft, *base, dim, forwards);
    to = shortened(draft, *base, dim, !forwards);
  }
  draft.mark_used(from);
  if (base->shape[0].least > 0 && from.name == to.name) {
    const std::string row = draft.temporary(fmt::format("select({}, dim=0, index=0)", to.name));
    const std::string_view name = draft.dice.one_of({"maximum", "minimum"});
    draft.line(
        fmt::format("{0}({1}, {2}, out={1})", is_integer(to.dtype) ? "sub" : name, to.name, row));
  } else {
    draft.line(fmt::format("{}({}, out={})", unary_for(draft, to.dtype), from.name, to.name));
  }
}

void write_tiles(Draft& draft) {
  const std::optional<Item> source =
      draft.pick([](const Item& item) { return item.rank() > 0 && is_exact(item); });
  if (!source) {
    return;
  }
  const Item whole = new_buffer(draft, source->fresh());
  const int count = draft.dice.between(1, max_trips);
  const std::string index = draft.new_name();
  const std::string place = fmt::format("dim={}, index={}, count={}",
                                        draft.dice.between(0, source->rank() - 1), index, count);
  draft.open_block(fmt::format("for {} in range(0, {}, 1)", index, count), true);
  const std::string from = draft.temporary(fmt::format("shard({}, {})", source->name, place));
  const std::string to = draft.temporary(fmt::format("shard({}, {})", whole.name, place));
  draft.line(fmt::format("{}({}, out={})", unary_for(draft, whole.dtype), from, to));
  draft.close_block("");
  draft.add(whole);
}

void write_streams(Draft& draft) {
  const std::optional<Item> source =
      draft.pick([](const Item& item) { return item.rank() > 0 && is_exact(item); });
  if (!source) {
    return;
  }
  const Item whole = new_buffer(draft, source->fresh());
  const int count = draft.dice.between(1, 2 * max_trips);
  const std::string index = draft.new_name();
  const std::string place = fmt::format("dim={}, index={}, count={}",
                                        draft.dice.between(0, source->rank() - 1), index, count);
  draft.open_block(draft.dice.percent(75)
                       ? fmt::format("stream_for {} in range(0, {}, 1)", index, count)
                       : fmt::format("stream_for {} in range({}, -1, -1)", index, count - 1),
                   true);
  std::string latest = draft.temporary(fmt::format("shard({}, {})", source->name, place));
  const std::string to = draft.temporary(fmt::format("shard({}, {})", whole.name, place));
  for (int steps = draft.dice.between(0, 3); steps > 0; --steps) {
    latest = step_in_flight(draft, latest, to, index, whole.dtype);
  }
  draft.line(fmt::format("{}({}, out={})", unary_for(draft, whole.dtype), latest, to));
  draft.close_block("");
  draft.add(whole);
}

void write_retain(Draft& draft) {
  if (std::optional<Item> item = draft.pick([](const Item&) { return true; })) {
    item->name = draft.temporary(fmt::format("retain({})", item->name));
    item->freed_as = draft.promise_to_free(item->name);
    draft.add(*item);
  }
}

void write_free(Draft& draft) {
  for (const Item& item : draft.unused()) {
    if (item.freed_as != 0) {
      observe(draft, item);
    }
  }
  const std::optional<std::string> buffer = draft.take_buffer_to_free();
  if (!buffer) {
    return;
  }
  const std::string statement = fmt::format("dealloc({})", *buffer);
  if (draft.dice.percent(70)) {
    draft.line(statement);
    return;
  }
  draft.open_block("if " + condition(draft), false);
  draft.close_block(statement);
  draft.open_block(" else", false);
  draft.line(statement);
  write_statements(draft, 1);
  observe_unused(draft);
  draft.close_block("");
}

// A loop that carries a buffer which the text itself replaces and frees.
void write_owned_loop(Draft& draft) {
  const std::optional<Item> source = draft.pick(is_writable);
  if (!source) {
    return;
  }
  Item result = source->fresh();
  const auto filled_from = [&](const std::string& operand) {
    std::string buffer = draft.temporary("alloc() : " + result.type());
    draft.line(fmt::format("{}({}, out={})", unary_for(draft, result.dtype), operand, buffer));
    return buffer;
  };
  const std::string first = filled_from(source->name);
  const std::string index = draft.new_name();
  const std::string carried = draft.new_name();
  result.name = draft.new_name();
  draft.open_block(fmt::format("{} = for {} in range(0, %n, 1) carry({} = {})", result.name, index,
                               carried, first),
                   true);
  const std::string next = filled_from(carried);
  draft.line(fmt::format("dealloc({})", carried));
  draft.close_block("yield " + next);
  result.freed_as = draft.promise_to_free(result.name);
  draft.add(result);
}

}  // namespace hostjit::testing
