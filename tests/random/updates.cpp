// Statements that update a copy of a tensor, as functionalised programs do, and windows and
// sorting.
#include <fmt/format.h>

#include <algorithm>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

bool can_be_updated(const Item& item) {
  return is_exact(item) && item.rank() > 0 && item.is_filled() && item.bound <= tame_bound;
}

// Indices into the extent, of which some are equal and some negative.
std::string indices_into(Draft& draft, const Extent& extent, const Extent& count) {
  const std::string steps = draft.temporary(fmt::format("arange({})", count.text));
  const std::string moved =
      draft.temporary(fmt::format("mul({}, {})", steps, draft.scalar(DType::i64)));
  const std::string indices = draft.temporary(fmt::format("rem({}, {})", moved, extent.text));
  return draft.dice.percent(30) ? draft.temporary(fmt::format("sub({}, 1)", indices)) : indices;
}

// The operands and attributes that follow the tensor in an `index_put` or a `scatter`.
std::string put_arguments(Draft& draft, const Item& item) {
  std::vector<Extent> shape = item.shape;
  // With equal indices a GPU may keep either value, so all rows are alike unless they add up.
  const bool accumulates = !is_float(item.dtype) && draft.dice.percent(60);
  const Extent count = shape[0] = draft.dice.one_of(draft.palette.extents);
  if (!accumulates) {
    shape.erase(shape.begin());
  }
  const std::string values = tamed(draft, operand(draft, item.dtype, shape)).name;
  return fmt::format("{}, {}, accumulate={}", values, indices_into(draft, item.shape[0], count),
                     accumulates);
}

// Gives a new tensor like `item`, which differs from it in some places.
Item updated(Draft& draft, const Item& item) {
  draft.mark_used(item);
  if (item.rank() == 2 && draft.dice.percent(30)) {
    Item turned = item;
    std::ranges::reverse(turned.shape);
    turned.name = draft.temporary(fmt::format("permute({}, dims=[1, 0])", item.name));
    const std::string arguments = put_arguments(draft, turned);
    const Item whole =
        draft.define(turned.fresh(), fmt::format("index_put({}, {})", turned.name, arguments));
    return draft.define(item.fresh(), fmt::format("permute({}, dims=[1, 0])", whole.name));
  }
  if (draft.dice.percent(50)) {
    const std::string arguments = put_arguments(draft, item);
    return draft.define(item.fresh(), fmt::format("index_put({}, {})", item.name, arguments));
  }
  const Item whole = draft.define(item.fresh(), fmt::format("copy({})", item.name));
  write_statements(draft, draft.dice.one_of({0, 0, 0, 1}));
  const std::string index = index_into(draft, item.shape[0]);
  const std::string row =
      draft.temporary(fmt::format("select({}, dim=0, index={})", whole.name, index));
  draft.line(fmt::format("full({}, out={})", scalar_for(draft, item.dtype), row));
  return whole;
}

// The text must not free what is named again after other statements.
std::optional<Item> pick_lasting(Draft& draft) {
  std::optional<Item> item =
      draft.pick([](const Item& each) { return can_be_updated(each) && each.freed_as == 0; });
  if (item) {
    item->bound = tame_bound;
  }
  return item;
}

Item updated_in_loop(Draft& draft, const Item& first, bool may_nest) {
  Item carried = first;
  Item result = first;
  carried.name = draft.new_name();
  result.name = draft.new_name();
  draft.open_block(fmt::format("{} = for {} in range(0, %n, 1) carry({} = {})", result.name,
                               draft.new_name(), carried.name, first.name),
                   true);
  draft.add(carried);
  const Item next = may_nest && draft.dice.percent(20) ? updated_in_loop(draft, carried, false)
                                                       : updated(draft, carried);
  draft.mark_used(next);
  write_statements(draft, draft.dice.one_of({0, 0, 1, 2}));
  observe_unused(draft);
  draft.close_block("yield " + next.name);
  return draft.add(result);
}

}  // namespace

void write_update(Draft& draft) {
  const std::optional<Item> item = pick_lasting(draft);
  if (!item) {
    return;
  }
  Item next = draft.dice.percent(40) ? updated_in_loop(draft, *item, true) : updated(draft, *item);
  if (draft.dice.percent(25)) {
    next = updated(draft, next);
  }
  if (item->writable && draft.dice.percent(70)) {
    write_statements(draft, draft.dice.one_of({0, 1, 2}));
    draft.mark_used(next);
    draft.line(fmt::format("copy({}, out={})", next.name, item->name));
  }
}

void write_scatter(Draft& draft) {
  if (const std::optional<Item> item =
          draft.pick([](const Item& each) { return each.writable && can_be_updated(each); })) {
    const std::string arguments = put_arguments(draft, *item);
    draft.line(fmt::format("scatter({}, {})", item->name, arguments));
  }
}

void write_sort_or_product(Draft& draft) {
  const std::optional<Item> item =
      draft.pick([](const Item& each) { return is_exact(each) && each.rank() > 0; });
  if (!item) {
    return;
  }
  const int dim = draft.dice.between(0, item->rank() - 1);
  Item made{DType::i64, item->shape};
  if (!is_float(item->dtype) && draft.dice.percent(50)) {
    made.shape.erase(made.shape.begin() + dim);
    compute(draft, "prod", fmt::format("{}, dims=[{}]", item->name, dim), made);
    return;
  }
  std::string arguments =
      fmt::format("{}, dim={}, descending={}", item->name, dim, draft.dice.percent(50));
  if (draft.dice.percent(40)) {
    made.shape[dim] = Extent::fixed(draft.dice.between(0, made.shape[dim].least));
    arguments += ", count=" + made.shape[dim].text;
  }
  compute(draft, "argsort", arguments, made);
}

void write_windows(Draft& draft) {
  std::optional<Item> item = draft.pick(
      [](const Item& each) { return each.rank() > 0 && each.rank() < 3 && each.is_filled(); });
  if (!item) {
    return;
  }
  const int dim = draft.dice.between(0, item->rank() - 1);
  const Extent length = item->shape[dim];
  const int dilation = draft.dice.between(1, 2);
  const int size = draft.dice.between(1, std::min(3, (length.least - 1) / dilation + 1));
  const int step = draft.dice.between(1, 2);
  const int span = dilation * (size - 1) + 1;
  item->shape[dim] = Extent::of(fmt::format("({} - {})/{} + 1", length.text, span, step),
                                (length.least - span) / step + 1, (length.most - span) / step + 1);
  item->shape.push_back(Extent::fixed(size));
  item->writable = false;
  draft.define(*item, fmt::format("unfold({}, dim={}, size={}, step={}, dilation={})", item->name,
                                  dim, size, step, dilation));
}

}  // namespace hostjit::testing
