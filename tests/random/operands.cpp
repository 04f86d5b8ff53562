#include <fmt/format.h>

#include <algorithm>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

// Calls `write` with each of the operations, and its last operand, that bring a float within
// bounds.
void for_each_taming_step(const Draft& draft, const Item& item,
                          const std::function<void(std::string_view, std::string_view)>& write) {
  if (item.rough) {
    write("tanh", "");
  } else if (draft.palette.unary.front() == "neg") {
    write("rem", ", 7.0");
  } else {
    write("minimum", ", 7.0");
    write("maximum", ", -6.0");
  }
}

bool lies_as_promised(const Item& item, const Item& contract) {
  return item.dtype == contract.dtype && (contract.rough || !item.rough) &&
         (item.writable || !contract.writable) &&
         (contract.may_be_constant || !item.may_be_constant) &&
         item.stack_scope <= contract.stack_scope && (item.freed_as == 0 || contract.freed_as != 0);
}

std::optional<Item> view_keeping(Draft& draft, const Item& contract) {
  const std::optional<Item> base = draft.pick([&](const Item& item) {
    const bool reversed =
        item.rank() == 2 && std::ranges::equal(item.shape.rbegin(), item.shape.rend(),
                                               contract.shape.begin(), contract.shape.end());
    const bool suffix = !contract.writable && item.rank() < contract.rank() &&
                        std::equal(item.shape.rbegin(), item.shape.rend(), contract.shape.rbegin());
    return lies_as_promised(item, contract) && (reversed || suffix);
  });
  if (!base) {
    return std::nullopt;
  }
  if (base->rank() == contract.rank()) {
    return permuted(draft, *base);
  }
  Item view = *base;
  view.shape = contract.shape;
  view.writable = false;
  const std::string type = view.type();
  return draft.define(view,
                      fmt::format("expand({}, shape={})", base->name, type.substr(type.find('['))));
}

// A scalar that depends on every element, from host code alone.
std::string fold_elements(Draft& draft, const Item& item, int dim, const std::string& indices,
                          const std::string& total) {
  if (dim == item.rank()) {
    const std::string element = draft.temporary(fmt::format("load({}{})", item.name, indices));
    const std::string half = draft.temporary(fmt::format("mul({}, 0.5)", total));
    return draft.temporary(fmt::format("add({}, {})", half, element));
  }
  const std::string result = draft.new_name();
  const std::string index = draft.new_name();
  const std::string carried = draft.new_name();
  draft.open_block(fmt::format("{} = for {} in range(0, size({}, {}), 1) carry({} = {})", result,
                               index, item.name, dim, carried, total),
                   true);
  draft.close_block("yield " +
                    fold_elements(draft, item, dim + 1, indices + ", " + index, carried));
  return result;
}

std::string load_corner(Draft& draft, const Item& item, const std::string& first) {
  std::string indices;
  for (int dim = 0; dim < item.rank(); ++dim) {
    indices += fmt::format(", {}{}", first, draft.dice.one_of({"", " - 1"}));
  }
  return draft.temporary(fmt::format("load({}{})", item.name, indices));
}

std::string summary(Draft& draft, const Item& item) {
  // Loops of scalar work are slow to compile.
  if (draft.dice.percent(3) ||
      std::ranges::any_of(item.shape, [](const Extent& extent) { return extent.most == 0; })) {
    return fold_elements(draft, item, 0, "", "0.0");
  }
  if (item.is_filled()) {
    return load_corner(draft, item, "0");
  }
  std::string count = "1";
  for (const Extent& extent : item.shape) {
    count += fmt::format("*({})", extent.text);
  }
  const std::string result = draft.new_name();
  const std::string has_elements = draft.temporary(fmt::format("gt({}, 0)", count));
  draft.open_block(fmt::format("{} = if {}", result, has_elements), false);
  // A literal index would be refused if the tensor is provably empty.
  const std::string element = load_corner(draft, item, draft.temporary("mul(%n, 0)"));
  draft.close_block("yield " + draft.temporary(fmt::format("cast({}, dtype=f64)", element)));
  draft.open_block(" else", false);
  draft.close_block("yield 0.0");
  return result;
}

}  // namespace

bool is_exact(const Item& item) { return !item.rough; }

double exact_limit(DType dtype) { return is_half(dtype) ? 256 : 1 << 22; }

std::string scalar_for(Draft& draft, DType dtype) {
  if (dtype == DType::boolean) {
    return draft.scalar(dtype);
  }
  return draft.scalar(is_float(dtype) && draft.dice.percent(60) ? DType::f64 : DType::i64);
}

std::string index_into(Draft& draft, const Extent& extent) {
  if (draft.dice.percent(60)) {
    return std::to_string(draft.dice.between(-extent.least, extent.least - 1));
  }
  return draft.temporary(fmt::format("rem({}, {})", draft.scalar(DType::i64), extent.text));
}

Item tamed(Draft& draft, const Item& item, double bound) {
  Item result = item;
  if (is_float(item.dtype) && item.bound > bound) {
    for_each_taming_step(draft, item, [&](std::string_view name, std::string_view limit) {
      draft.mark_used(result);
      Item next = item.fresh();
      next.bound = name == "minimum" ? item.bound : tame_bound;
      result = draft.define(next, fmt::format("{}({}{})", name, result.name, limit));
    });
  }
  draft.mark_used(result);
  return result;
}

void tame_in_place(Draft& draft, const Item& item) {
  for_each_taming_step(draft, item, [&](std::string_view name, std::string_view limit) {
    draft.line(fmt::format("{0}({1}{2}, out={1})", name, item.name, limit));
  });
}

Item keeping(Draft& draft, const Item& contract) {
  std::optional<Item> found = draft.dice.percent(15) ? view_keeping(draft, contract) : std::nullopt;
  if (!found) {
    found = draft.pick([&](const Item& item) {
      return item.shape == contract.shape && lies_as_promised(item, contract);
    });
  }
  if (!found) {
    found = view_keeping(draft, contract);
  }
  if (!found) {
    const Item filled{contract.dtype, contract.shape};
    found = draft.define(
        filled, fmt::format("full({}) : {}", scalar_for(draft, filled.dtype), filled.type()));
  }
  return tamed(draft, *found, contract.bound);
}

Item operand(Draft& draft, DType dtype, const std::vector<Extent>& shape) {
  return keeping(draft, {.dtype = dtype,
                         .shape = shape,
                         .bound = exact_limit(dtype),
                         .writable = false,
                         .may_be_constant = true,
                         .stack_scope = draft.stack_scope(),
                         .freed_as = 1});
}

Item constant(Draft& draft, DType dtype, const std::vector<Extent>& shape) {
  const Item item{.dtype = dtype, .shape = shape, .writable = false, .may_be_constant = true};
  const bool is_static =
      std::ranges::all_of(shape, [](const Extent& extent) { return extent.least == extent.most; });
  if (!is_static || item.most_elements() > 100) {
    return operand(draft, dtype, shape);
  }
  std::vector<std::string> values(item.is_filled() ? item.most_elements() : 0);
  for (std::string& value : values) {
    value = dtype == DType::boolean
                ? draft.dice.one_of({"true", "false"})
                : std::to_string(draft.dice.between(dtype == DType::u8 ? 0 : -3, 3));
  }
  return tamed(draft, draft.define(item, fmt::format("constant(values=[{}]) : {}",
                                                     fmt::join(values, ", "), item.type())));
}

void observe(Draft& draft, const Item& item) {
  draft.mark_used(item);
  const std::string value = summary(draft, item);
  // Beside a huge integer, a rough value's last bits could decide a rounding.
  const int slot = 2 * draft.dice.between(0, trace_slots / 2 - 1) + (is_float(item.dtype) ? 1 : 0);
  const std::string before = draft.temporary(fmt::format("load(%trace, {})", slot));
  const std::string after = draft.temporary(fmt::format("add({}, {})", before, value));
  draft.line(fmt::format("store(%trace, {}, {})", after, slot));
}

void observe_unused(Draft& draft) {
  for (const Item& item : draft.unused()) {
    if (draft.dice.percent(80)) {
      observe(draft, item);
    }
  }
}

}  // namespace hostjit::testing
