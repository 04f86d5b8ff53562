// Branches, loops and scopes, and the choice of the next statement.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

constexpr int max_depth = 4;

using Names = std::vector<std::string>;

std::string assignment(const Names& names) {
  return names.empty() ? "" : fmt::format("{} = ", fmt::join(names, ", "));
}

std::string yield(const Names& names) {
  return names.empty() ? "" : fmt::format("yield {}", fmt::join(names, ", "));
}

// An `i64` within the bound on scalars, from a tensor if one suits.
std::string small_integer(Draft& draft) {
  std::string value = draft.scalar(DType::i64);
  const std::optional<Item> source =
      draft.dice.percent(60)
          ? draft.pick([](const Item& item) { return is_exact(item) && item.is_filled(); })
          : std::nullopt;
  if (source) {
    std::string indices;
    for (const Extent& extent : source->shape) {
      indices += ", " + index_into(draft, extent);
    }
    value = draft.temporary(
        fmt::format("{}({}{})", indices.empty() ? "item" : "load", source->name, indices));
    value = draft.temporary(fmt::format("cast({}, dtype=i64)", value));
  } else {
    const std::string_view name = draft.dice.one_of({"add", "sub", "mul", "maximum"});
    value = draft.temporary(fmt::format("{}({}, {})", name, value, draft.scalar(DType::i64)));
  }
  return draft.temporary(fmt::format("rem({}, {})", value, draft.dice.one_of({5, 5, -3})));
}

void write_scalar(Draft& draft) { draft.add_scalar(DType::i64, small_integer(draft)); }

// What a block may yield for `contract`: often something new, else anything old that suits.
Item yielded(Draft& draft, const Item& contract) {
  Item item = keeping(draft, contract);
  if (draft.palette.computations > -1 && draft.dice.percent(45)) {
    --draft.palette.computations;
    item = tamed(draft, derived(draft, item), contract.bound);
  }
  return item;
}

// Tensors that may leave a block, or enter a loop. Alike ones can change places.
std::vector<Item> pick_models(Draft& draft) {
  std::vector<Item> models;
  for (int count = draft.dice.one_of({0, 1, 1, 1, 2, 2, 3}); count > 0; --count) {
    const bool alike = !models.empty() && draft.dice.percent(70);
    const std::optional<Item> model = draft.pick([&](const Item& item) {
      return item.freed_as == 0 &&
             (!alike || (item.shape == models[0].shape && item.dtype == models[0].dtype));
    });
    if (model) {
      models.push_back(*model);
    }
  }
  return models;
}

// Widens `joined` so that it describes `item` too.
void join(Item& joined, const Item& item) {
  joined.bound = std::max(joined.bound, item.bound);
  joined.rough = joined.rough || item.rough;
  joined.writable = joined.writable && item.writable;
  joined.may_be_constant = joined.may_be_constant || item.may_be_constant;
  joined.stack_scope = std::max(joined.stack_scope, item.stack_scope);
}

// Writes a branch or a scope's body, and widens `results` by what it yields.
void write_arm(Draft& draft, std::vector<Item>& results, bool has_scalar, int stack_scope) {
  write_statements(draft, draft.dice.between(0, 3));
  Names names;
  for (Item& result : results) {
    Item item = yielded(draft, {.dtype = result.dtype,
                                .shape = result.shape,
                                .bound = exact_limit(result.dtype),
                                .rough = result.rough,
                                .writable = false,
                                .may_be_constant = true,
                                .stack_scope = stack_scope});
    join(result, item);
    names.push_back(item.name);
  }
  if (has_scalar) {
    names.push_back(small_integer(draft));
  }
  observe_unused(draft);
  draft.close_block(yield(names));
}

void write_branch_or_scope(Draft& draft, bool is_branch) {
  std::vector<Item> results;
  Names names;
  for (const Item& model : pick_models(draft)) {
    results.push_back(model.fresh());
    results.back().name = names.emplace_back(draft.new_name());
  }
  const bool has_scalar = draft.dice.percent(25);
  if (has_scalar) {
    names.push_back(draft.new_name());
  }
  const int stack_scope = draft.stack_scope();
  draft.open_block(assignment(names) + (is_branch ? "if " + condition(draft) : "alloca_scope"),
                   !is_branch);
  write_arm(draft, results, has_scalar, stack_scope);
  if (is_branch && (!names.empty() || draft.dice.percent(50))) {
    const bool resized = !results.empty() && results[0].rank() > 0 && draft.dice.percent(15);
    const Extent before = resized ? results[0].shape[0] : Extent{};
    if (resized) {
      results[0].shape[0] = draft.dice.one_of(draft.palette.extents);
    }
    draft.open_block(" else", false);
    write_arm(draft, results, has_scalar, stack_scope);
    if (resized) {
      Extent& after = results[0].shape[0];
      after = Extent::of(fmt::format("size({}, 0)", names[0]), std::min(before.least, after.least),
                         std::max(before.most, after.most));
    }
  }
  for (const Item& result : results) {
    draft.add(result);
  }
  if (has_scalar) {
    draft.add_scalar(DType::i64, names.back());
  }
}

void write_branch(Draft& draft) { write_branch_or_scope(draft, true); }
void write_scope(Draft& draft) { write_branch_or_scope(draft, false); }

struct Carried {
  enum class Change : std::uint8_t { none, grows, shrinks };

  Item first;
  Item contract;  // holds in every iteration
  Change change = Change::none;

  Item named(const std::string& name) const {
    Item item = contract;
    item.name = name;
    if (change != Change::none) {
      item.shape[0] = {fmt::format("size({}, 0)", name),
                       change == Change::grows ? first.shape[0].least : 0,
                       first.shape[0].most * (1 + max_trips) + 1};
    }
    return item;
  }

  std::string declaration() const {
    if (change == Change::none) {
      return fmt::format("{} = {}", contract.name, first.name);
    }
    Item open = contract;
    open.shape[0].text = "?";
    return fmt::format("{}: {} = {}", contract.name, open.type(), first.name);
  }
};

std::vector<Carried> plan_carried(Draft& draft) {
  std::vector<Carried> carried;
  Item shared{.writable = draft.dice.percent(40), .may_be_constant = draft.dice.percent(30)};
  for (const Item& model : pick_models(draft)) {
    carried.push_back({tamed(draft, model), {}});
    join(shared, carried.back().first);
  }
  for (Carried& value : carried) {
    value.contract = {value.first.dtype, value.first.shape, tame_bound,
                      value.first.rough, shared.writable,   shared.may_be_constant,
                      shared.stack_scope};
    value.contract.name = draft.new_name();
    if (value.first.rank() > 0 && value.first.most_elements() < 100 && draft.dice.percent(15)) {
      value.change = draft.dice.one_of({Carried::Change::grows, Carried::Change::shrinks});
    }
  }
  return carried;
}

Item next_value(Draft& draft, const Carried& carried) {
  const Item current = carried.named(carried.contract.name);
  Item next = yielded(draft, current);
  if (carried.change == Carried::Change::none) {
    return next;
  }
  if (carried.change == Carried::Change::shrinks) {
    return tamed(draft, shortened(draft, next, 0, true));
  }
  return {.name =
              draft.temporary(fmt::format("concat({}, {}, dim=0)", next.name, carried.first.name))};
}

std::string range(Draft& draft) {
  const std::string trips =
      draft.dice.percent(75)
          ? draft.dice.one_of({"%n", "%n", "%n", "0", "1", "2", "3"})
          : draft.temporary(fmt::format("rem({}, {})", draft.scalar(DType::i64), max_trips + 1));
  switch (draft.dice.between(0, 4)) {
    case 0:
      return fmt::format("range({}, 0, -1)", trips);
    case 1:
      return fmt::format("range(1, 2*{}, 2)", trips);
    default:
      return fmt::format("range(0, {}, 1)", trips);
  }
}

void show_carried(Draft& draft, const std::vector<Carried>& carried, const std::string& counter) {
  for (const Carried& value : carried) {
    draft.add(value.named(value.contract.name));
  }
  draft.add_scalar(DType::i64, counter);
}

// Leaves the body open.
void open_while(Draft& draft, const std::string& header, const std::vector<Carried>& carried,
                const std::string& counter) {
  draft.open_block(header, true);
  show_carried(draft, carried, counter);
  write_statements(draft, draft.dice.one_of({0, 0, 1, 2}));
  std::string more = draft.temporary(fmt::format("lt({}, %n)", counter));
  if (draft.dice.percent(50)) {
    const std::string wanted = draft.temporary(fmt::format("ne({}, 1)", small_integer(draft)));
    more = draft.temporary(fmt::format("and({}, {})", more, wanted));
  }
  if (draft.dice.percent(40)) {
    observe_unused(draft);
  }
  draft.close_block("cond " + more);
  draft.open_block(" do", true);
}

void write_loop(Draft& draft) {
  const std::vector<Carried> carried = plan_carried(draft);
  const bool is_while = draft.dice.percent(30);
  const std::string counter = draft.new_name();
  const std::string scalar = is_while ? counter : draft.dice.percent(25) ? draft.new_name() : "";
  Names results;
  Names declarations;
  for (const Carried& value : carried) {
    results.push_back(draft.new_name());
    declarations.push_back(value.declaration());
  }
  if (!scalar.empty()) {
    results.push_back(draft.new_name());
    declarations.push_back(scalar + " = " + (is_while ? "0" : draft.scalar(DType::i64)));
  }
  const std::string carry =
      declarations.empty() ? "" : fmt::format(" carry({})", fmt::join(declarations, ", "));
  if (is_while) {
    open_while(draft, assignment(results) + "while" + carry, carried, counter);
  } else {
    draft.open_block(
        fmt::format("{}for {} in {}{}", assignment(results), counter, range(draft), carry), true);
    if (!scalar.empty()) {
      draft.add_scalar(DType::i64, scalar);
    }
  }
  show_carried(draft, carried, counter);
  write_statements(draft, draft.dice.between(0, 4));
  Names next;
  for (const Carried& value : carried) {
    next.push_back(next_value(draft, value).name);
  }
  if (!scalar.empty()) {
    next.push_back(is_while ? draft.temporary(fmt::format("add({}, 1)", counter))
                            : small_integer(draft));
  }
  observe_unused(draft);
  draft.close_block(yield(next));
  for (std::size_t position = 0; position < carried.size(); ++position) {
    draft.add(carried[position].named(results[position]));
  }
  if (!scalar.empty()) {
    draft.add_scalar(DType::i64, results.back());
  }
}

enum class Needs : std::uint8_t { nothing, kernel, block, fault };

struct Statement {
  void (*write)(Draft&);
  int weight;
  Needs needs;
};

constexpr std::array statements{Statement{write_elementwise, 16, Needs::kernel},
                                Statement{write_matrix, 10, Needs::kernel},
                                Statement{write_smooth, 5, Needs::kernel},
                                Statement{write_reduction, 5, Needs::kernel},
                                Statement{write_fill, 5, Needs::kernel},
                                Statement{write_gather, 3, Needs::kernel},
                                Statement{write_overlapping, 3, Needs::kernel},
                                Statement{write_concat, 2, Needs::kernel},
                                Statement{write_selection, 2, Needs::kernel},
                                Statement{write_cast, 2, Needs::kernel},
                                Statement{write_tiles, 2, Needs::kernel},
                                Statement{write_streams, 3, Needs::kernel},
                                Statement{write_owned_loop, 1, Needs::kernel},
                                Statement{write_view, 14, Needs::nothing},
                                Statement{write_store, 6, Needs::nothing},
                                Statement{write_free, 4, Needs::nothing},
                                Statement{write_scalar, 3, Needs::nothing},
                                Statement{write_loop, 14, Needs::block},
                                Statement{write_branch, 10, Needs::block},
                                Statement{write_scope, 2, Needs::block},
                                Statement{write_retain, 1, Needs::nothing},
                                Statement{write_update, 9, Needs::kernel},
                                Statement{write_scatter, 2, Needs::kernel},
                                Statement{write_sort_or_product, 2, Needs::kernel},
                                Statement{write_windows, 2, Needs::nothing},
                                Statement{write_fault, 8, Needs::fault}};

bool is_possible(const Draft& draft, Needs needs) {
  switch (needs) {
    case Needs::kernel:
      return draft.palette.computations > 0;
    case Needs::block:
      return draft.depth() < max_depth && draft.text().size() < draft.palette.length;
    case Needs::fault:
      return draft.palette.has_faults;
    default:
      return true;
  }
}

}  // namespace

std::string condition(Draft& draft) {
  if (draft.dice.percent(50)) {
    return draft.scalar(DType::boolean);
  }
  const std::string value =
      draft.dice.percent(50) ? draft.scalar(DType::i64) : small_integer(draft);
  return draft.temporary(fmt::format("{}({}, 1)", draft.dice.one_of({"le", "gt", "ne"}), value));
}

void write_statements(Draft& draft, int count) {
  for (; count > 0 && draft.text().size() < 2 * draft.palette.length; --count) {
    std::vector<const Statement*> lots;
    for (const Statement& statement : statements) {
      if (is_possible(draft, statement.needs)) {
        lots.insert(lots.end(), statement.weight, &statement);
      }
    }
    const Statement& statement = *draft.dice.one_of(lots);
    draft.palette.computations -= statement.needs == Needs::kernel ? 1 : 0;
    statement.write(draft);
  }
}

}  // namespace hostjit::testing
