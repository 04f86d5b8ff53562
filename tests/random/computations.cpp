// Statements that compute tensors, keeping track of how large their floats can be.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

constexpr double rough_limit = 64;

bool is_number(const Item& item) { return is_exact(item) && item.dtype != DType::boolean; }
bool has_dims(const Item& item) { return item.rank() > 0; }

struct Expression {
  std::string_view name;
  std::string arguments;
  Item made;
};

Expression elementwise(Draft& draft, const Item& item) {
  const bool is_logical = item.dtype == DType::boolean;
  if (item.rough || draft.dice.percent(30)) {
    return {is_logical ? "not" : draft.dice.one_of(draft.palette.unary), item.name, item.fresh()};
  }
  const std::string_view name =
      is_logical ? draft.dice.one_of({"and", "or", "ne"}) : draft.dice.one_of(draft.palette.binary);
  const double room =
      name == "mul" ? std::sqrt(exact_limit(item.dtype)) : exact_limit(item.dtype) / 2;
  const Item left = tamed(draft, item, room);
  Item right;
  if (draft.dice.percent(25)) {
    right.name = scalar_for(draft, item.dtype);
  } else {
    const int dropped = item.rank() > 0 && draft.dice.percent(20) ? 1 : 0;
    const std::vector<Extent> shape(item.shape.begin() + dropped, item.shape.end());
    const auto source = draft.dice.percent(10) ? constant : operand;
    right = tamed(draft, source(draft, item.dtype, shape), room);
  }
  Item made = left.fresh();
  made.bound = name == "mul"                    ? left.bound * right.bound
               : name == "add" || name == "sub" ? left.bound + right.bound
                                                : std::max(left.bound, right.bound);
  const bool swapped = draft.dice.percent(30);
  return {name, swapped ? right.name + ", " + left.name : left.name + ", " + right.name, made};
}

// Whether sums of `terms` floats of that size are exact.
bool sums_exactly(const Item& item, double terms) {
  return !is_float(item.dtype) || item.bound * terms <= exact_limit(item.dtype);
}

void write_pointwise_smooth(Draft& draft, const Item& item, const Item& made) {
  const std::string_view name = draft.dice.one_of(
      {"tanh", "sigmoid", "erf", "gelu", "sin", "cos", "exp", "log", "sqrt", "rsqrt", "div"});
  std::string arguments = item.name;
  if (name == "exp" || name == "log" || name == "sqrt" || name == "rsqrt") {
    const std::string size = draft.temporary(fmt::format("abs({})", item.name));
    arguments =
        draft.temporary(fmt::format(fmt::runtime(name == "exp" ? "neg({})" : "add({}, 1)"), size));
  } else if (name == "div") {
    arguments += ", 3";
  } else if (name == "gelu" && draft.dice.percent(50)) {
    arguments += ", approximate=\"tanh\"";
  }
  compute(draft, name, arguments, made);
}

// Removes a dimension, or all of them if `dim` is negative. Returns the attribute that says so.
std::string reduce_shape(Draft& draft, Item& made, int dim) {
  const bool keep = draft.dice.percent(40);
  for (int other = made.rank(); other-- > 0;) {
    if ((dim < 0 || other == dim) && keep) {
      made.shape[other] = Extent::fixed(1);
    } else if (dim < 0 || other == dim) {
      made.shape.erase(made.shape.begin() + other);
    }
  }
  return keep ? ", keepdim=true" : "";
}

}  // namespace

Item derived(Draft& draft, const Item& item) {
  draft.mark_used(item);
  const Expression expression = elementwise(draft, item);
  return draft.define(expression.made,
                      fmt::format("{}({})", expression.name, expression.arguments));
}

void write_elementwise(Draft& draft) {
  if (const std::optional<Item> item = draft.pick([](const Item&) { return true; })) {
    const Expression expression = elementwise(draft, *item);
    compute(draft, expression.name, expression.arguments, expression.made);
  }
}

void write_selection(Draft& draft) {
  const std::optional<Item> left = draft.pick(is_number);
  if (!left) {
    return;
  }
  const Item right = operand(draft, left->dtype, left->shape);
  const std::string_view relation = draft.dice.one_of({"eq", "ne", "lt", "le", "gt", "ge"});
  const Item mask = draft.define({DType::boolean, left->shape},
                                 fmt::format("{}({}, {})", relation, left->name, right.name));
  draft.mark_used(mask);
  Item made = left->fresh();
  made.bound = std::max(left->bound, right.bound);
  const std::string other = draft.dice.percent(50) ? right.name : scalar_for(draft, made.dtype);
  compute(draft, "where", fmt::format("{}, {}, {}", mask.name, left->name, other), made);
}

void write_cast(Draft& draft) {
  const std::optional<Item> item = draft.pick(is_exact);
  if (!item) {
    return;
  }
  const DType dtype =
      item->dtype != draft.palette.dtype
          ? draft.palette.dtype
          : static_cast<DType>(draft.dice.between(0, static_cast<int>(DType::boolean)));
  std::string source = tamed(draft, *item).name;
  if (is_integer(item->dtype) && is_float(dtype)) {
    source = draft.temporary(fmt::format("rem({}, 7)", source));
  }
  compute(draft, "cast", fmt::format("{}, dtype={}", source, name_of(dtype)), {dtype, item->shape});
}

void write_smooth(Draft& draft) {
  const std::optional<Item> found =
      draft.pick([](const Item& item) { return is_float(item.dtype) && !is_half(item.dtype); });
  if (!found) {
    return;
  }
  const Item item = tamed(draft, *found);
  Item made{.dtype = item.dtype, .shape = item.shape, .rough = true, .writable = false};
  const int dim = draft.dice.between(0, std::max(item.rank() - 1, 0));
  const int kind = item.rank() == 0 ? 0 : draft.dice.between(0, 5);
  if (kind == 1) {
    compute(draft, "softmax", fmt::format("{}, dim={}", item.name, dim), made);
  } else if (kind == 2) {
    std::string arguments = item.name;
    for (int extra = item.rough ? 0 : draft.dice.between(0, 2); extra > 0; --extra) {
      arguments += ", " + tamed(draft, constant(draft, item.dtype, {item.shape.back()})).name;
    }
    made.bound = rough_limit;
    compute(draft, "layer_norm", arguments + ", eps=1.0", made);
  } else if (kind == 3 && item.shape[dim].least > 0) {
    const std::string keep = reduce_shape(draft, made, dim);
    compute(draft, "mean", fmt::format("{}, dims=[{}]{}", item.name, dim, keep), made);
  } else if (kind == 4 && item.rough) {
    const Item other = tamed(draft, operand(draft, item.dtype, item.shape));
    made.bound = 2 * tame_bound;
    compute(draft, "add", item.name + ", " + other.name, made);
  } else {
    write_pointwise_smooth(draft, item, made);
  }
}

void write_reduction(Draft& draft) {
  const std::optional<Item> item = draft.pick(
      [](const Item& item) { return is_number(item) && sums_exactly(item, item.most_elements()); });
  if (!item) {
    return;
  }
  const std::string_view name =
      item->is_filled() ? draft.dice.one_of({"sum", "sum", "cumsum", "amax", "amin", "argmax"})
                        : draft.dice.one_of({"sum", "sum", "cumsum"});
  const bool takes_one_dim = name == "cumsum" || name == "argmax";
  const int dim = draft.dice.between(takes_one_dim ? 0 : -1, std::max(item->rank() - 1, 0));
  Item made = item->fresh();
  if (name == "sum" || name == "cumsum") {
    made.bound *= item->most_elements();
    made.dtype = is_float(made.dtype) ? made.dtype : DType::i64;
  } else if (name == "argmax") {
    made = {DType::i64, item->shape};
  }
  std::string arguments = item->name;
  if (dim >= 0) {
    arguments += takes_one_dim ? fmt::format(", dim={}", dim) : fmt::format(", dims=[{}]", dim);
  }
  if (name != "cumsum") {
    arguments += reduce_shape(draft, made, dim);
  }
  compute(draft, name, arguments, made);
}

void write_matrix(Draft& draft) {
  const std::optional<Item> found =
      draft.pick([](const Item& item) { return is_number(item) && has_dims(item); });
  if (!found) {
    return;
  }
  const Item left = tamed(draft, *found, 256);
  const Extent inner = left.shape.back();
  const Extent columns = draft.dice.percent(50) ? inner : draft.dice.one_of(draft.palette.extents);
  const bool is_linear = draft.dice.percent(35);
  std::vector<Extent> shape = is_linear ? std::vector{columns, inner} : std::vector{inner, columns};
  Item made = left.fresh();
  made.shape.back() = columns;
  if (!is_linear && draft.dice.percent(15)) {
    shape.pop_back();
    made.shape.pop_back();
  } else if (!is_linear && left.rank() == 3 && draft.dice.percent(50)) {
    shape.insert(shape.begin(), left.shape[0]);
  }
  const auto source = draft.dice.percent(50) ? constant : operand;
  const Item right = tamed(draft, source(draft, left.dtype, shape), 64);
  made.bound = left.bound * right.bound * inner.most + tame_bound;
  if (!sums_exactly(made, 1)) {
    return;
  }
  std::string arguments = left.name + ", " + right.name;
  if (is_linear && draft.dice.percent(60)) {
    arguments += ", " + tamed(draft, source(draft, left.dtype, {columns})).name;
  }
  compute(draft, is_linear ? "linear" : "matmul", arguments, made);
}

void write_gather(Draft& draft) {
  const std::optional<Item> table =
      draft.pick([](const Item& item) { return has_dims(item) && item.is_filled(); });
  if (!table) {
    return;
  }
  const bool is_index = draft.dice.percent(30);
  const int dim = is_index ? 0 : draft.dice.between(0, table->rank() - 1);
  Item made = table->fresh();
  std::string ids = "%ids";
  if (table->shape[dim] != draft.palette.extents[0] || draft.dice.percent(30)) {
    made.shape[dim] = draft.dice.one_of(draft.palette.extents);
    ids = draft.temporary(fmt::format("arange({})", made.shape[dim].text));
    ids = draft.temporary(fmt::format("sub({}, {})", draft.scalar(DType::i64), ids));
    ids = draft.temporary(fmt::format("rem({}, {})", ids, table->shape[dim].text));
  }
  if (is_index) {
    compute(draft, "index", table->name + ", " + ids, made);
  } else {
    compute(draft, "index_select", fmt::format("{}, {}, dim={}", table->name, ids, dim), made);
  }
}

void write_concat(Draft& draft) {
  const std::optional<Item> first = draft.pick([](const Item& item) {
    return has_dims(item) && is_exact(item) && item.most_elements() < 200;
  });
  if (!first) {
    return;
  }
  const Item second = operand(draft, first->dtype, first->shape);
  const int dim = draft.dice.between(0, first->rank() - 1);
  const Extent& part = first->shape[dim];
  Item made = first->fresh();
  made.bound = std::max(first->bound, second.bound);
  made.shape[dim] = Extent::of(fmt::format("2*({})", part.text), 2 * part.least, 2 * part.most);
  compute(draft, "concat", fmt::format("{}, {}, dim={}", first->name, second.name, dim), made);
}

// Each fails only in calls where `%fault` is 1 rather than 0.
void write_fault(Draft& draft) {
  const std::optional<Item> item =
      draft.pick([](const Item& item) { return has_dims(item) && item.is_filled(); });
  if (!item) {
    return;
  }
  const std::string one = draft.temporary("sub(1, %fault)");
  const std::string zero = draft.temporary("mul(%fault, 1000)");
  Item made = item->fresh();
  switch (draft.dice.between(0, 5)) {
    case 0:
      return draft.line(fmt::format("assert({})", draft.temporary("eq(%fault, 0)")));
    case 1:
      made = {DType::i64, {draft.palette.extents[0]}};
      if (made.is_filled()) {
        observe(draft, draft.define(made, fmt::format("floordiv(%ids, {})", one)));
      }
      return;
    case 2:
      made.shape[0] = Extent::fixed(2);
      return observe(
          draft,
          draft.define(made, fmt::format("index_select({}, {}, dim=0)", item->name,
                                         draft.temporary(fmt::format("full({}) : i32[2]", zero)))));
    case 3:
      made = *item;
      made.shape.erase(made.shape.begin());
      return observe(
          draft, draft.define(made, fmt::format("select({}, dim=0, index={})", item->name, zero)));
    case 4:
      made.shape[0] = {fmt::format("2 - {}", zero), 1, 2};
      return observe(draft, draft.define(made, "full(1) : " + made.type()));
    default:
      draft.open_block(fmt::format("for {} in range(0, 1, {})", draft.new_name(), one), true);
      observe(draft, *item);
      draft.close_block("");
  }
}

}  // namespace hostjit::testing
