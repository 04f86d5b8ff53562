#include "random/generator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

constexpr int calls_per_sample = 3;

using Sizes = std::map<std::string, std::int64_t>;

Extent choose_extent(Dice& dice, const char* symbol) {
  if (dice.percent(50)) {
    return Extent::fixed(dice.one_of({0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 8, 9, 17}));
  }
  return {symbol, dice.percent(20) ? 0 : 1, dice.one_of({3, 4, 5, 19})};
}

Palette choose_palette(Dice& dice) {
  Palette palette;
  palette.dtype = dice.percent(50)
                      ? DType::f32
                      : dice.one_of({DType::f64, DType::f64, DType::i64, DType::i64, DType::i32,
                                     DType::i32, DType::f16, DType::bf16, DType::i8, DType::u8});
  palette.extents = {choose_extent(dice, "N")};
  if (dice.percent(60)) {
    palette.extents.push_back(choose_extent(dice, "M"));
  }
  palette.unary = {dice.one_of({"neg", "neg", "neg", "abs", "relu", "copy"})};
  if (dice.percent(30)) {
    palette.unary.emplace_back("copy");
  }
  for (int count = dice.between(1, 2); count > 0; --count) {
    palette.binary.emplace_back(dice.one_of({"add", "add", "sub", "mul", "maximum", "minimum"}));
  }
  // Most programs are small: they compile several times faster, and are easier to read when wrong.
  const bool is_large = dice.percent(8);
  palette.computations = is_large ? dice.between(4, 12) : dice.one_of({1, 1, 2});
  palette.length = is_large ? 3000 : 330;
  palette.has_faults = dice.percent(10);
  return palette;
}

// The first has every symbol, so that each is bound. The last two are `%ids` and `%trace`.
std::vector<Item> choose_tensor_parameters(Dice& dice, const Palette& palette) {
  const std::vector<Extent>& extents = palette.extents;
  std::vector<Item> parameters;
  for (int count = dice.between(1, 3); count > 0; --count) {
    Item item{.dtype = palette.dtype, .shape = extents, .writable = dice.percent(25)};
    item.name = fmt::format("%x{}", parameters.size());
    if (!parameters.empty() && dice.percent(40)) {
      item.shape = {dice.one_of(extents), dice.one_of(extents)};
      item.shape.resize(dice.one_of({1, 2, 2}));
    } else if (extents.size() == 1 && dice.percent(60)) {
      item.shape.push_back(extents[0]);
    }
    parameters.push_back(item);
  }
  parameters.push_back(
      {.dtype = DType::i64, .shape = {extents[0]}, .writable = false, .name = "%ids"});
  parameters.push_back(
      {.dtype = DType::f64, .shape = {Extent::fixed(trace_slots)}, .name = "%trace"});
  return parameters;
}

// Returns the number of elements that the view needs behind it.
std::int64_t choose_strides(Dice& dice, Call::View& view, bool dense, bool writable) {
  std::vector<std::size_t> inner_first(view.shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (!dense && dice.percent(40)) {
    std::ranges::reverse(inner_first);
  }
  view.strides.resize(view.shape.size());
  std::int64_t reach = 1;
  for (const std::size_t dim : inner_first) {
    const int factor = dense ? 1 : dice.one_of({1, 1, 1, 1, 2, -1, writable ? 1 : 0});
    view.strides[dim] = reach * factor;
    view.offset += factor < 0 ? reach * std::max<std::int64_t>(view.shape[dim] - 1, 0) : 0;
    reach *= factor == 0 ? 1 : view.shape[dim] * std::abs(factor);
  }
  return reach;
}

Tensor random_storage(Dice& dice, DType dtype, std::int64_t count, int least, int most) {
  Tensor storage = Tensor::empty(dtype, std::vector{count});
  for (std::int64_t index = 0; index < count; ++index) {
    write_element(dtype, static_cast<std::byte*>(storage.data()) + index * size_of(dtype),
                  std::int64_t{dice.between(least, most)});
  }
  return storage;
}

void add_tensor_argument(Dice& dice, Call& call, const Item& parameter, const Sizes& sizes,
                         bool dense) {
  Call::View view{call.storages.size(), 0, {}, {}};
  for (const Extent& extent : parameter.shape) {
    view.shape.push_back(extent.least == extent.most ? extent.least : sizes.at(extent.text));
  }
  const std::int64_t count = choose_strides(dice, view, dense, parameter.writable);
  if (parameter.name == "%ids") {
    const int most = std::max(static_cast<int>(view.shape[0]) - 1, 0);
    call.storages.push_back(random_storage(dice, parameter.dtype, count, 0, most));
  } else if (!dense && parameter.name != "%trace" && !call.storages.empty() &&
             count < call.storages[0].element_count() && dice.percent(50)) {
    view.storage = 0;
    view.offset += dice.between(0, 1);
  } else {
    // One spare element lets a later argument overlap this one at an offset.
    call.storages.push_back(random_storage(dice, parameter.dtype, count + (dense ? 0 : 1), -4, 4));
  }
  call.arguments.emplace_back(std::move(view));
}

Call choose_call(Dice& dice, const Palette& palette, const std::vector<Item>& parameters,
                 bool dense) {
  Sizes sizes;
  for (const Extent& extent : palette.extents) {
    sizes[extent.text] = dice.between(extent.least, extent.most);
  }
  Call call;
  for (const Item& parameter : parameters) {
    add_tensor_argument(dice, call, parameter, sizes, dense);
  }
  for (const Number& scalar : std::initializer_list<Number>{
           std::int64_t{dice.one_of({0, 1, 2, 2, max_trips, max_trips})},
           std::int64_t{dice.between(-3, 4)}, static_cast<double>(dice.between(-3, 4)),
           dice.percent(50), std::int64_t{dice.percent(40) ? 1 : 0}}) {
    call.arguments.emplace_back(scalar);
  }
  return call;
}

std::vector<Item> choose_results(Draft& draft) {
  const auto can_leave = [](const Item& item) {
    return item.stack_scope == 0 && item.freed_as == 0;
  };
  std::vector<Item> results;
  for (const Item& item : draft.unused()) {
    if (can_leave(item) && draft.dice.percent(75)) {
      results.push_back(item);
      draft.mark_used(item);
    }
  }
  do {
    results.push_back(draft.pick(can_leave).value());
  } while (draft.dice.percent(25));
  return results;
}

}  // namespace

Sample generate(std::uint64_t seed) {
  Dice dice(seed);
  Draft draft(dice, choose_palette(dice));
  const std::vector<Item> parameters = choose_tensor_parameters(dice, draft.palette);
  std::string signature;
  for (const Item& parameter : parameters) {
    signature += fmt::format("{}{}: {}, ", parameter.writable ? "inout " : "", parameter.name,
                             parameter.type());
    if (parameter.name.starts_with("%x")) {
      draft.add(parameter);
    }
  }
  draft.add_scalar(DType::i64, "%n");
  draft.add_scalar(DType::i64, "%k");
  draft.add_scalar(DType::f64, "%s");
  draft.add_scalar(DType::boolean, "%c");
  draft.open_block(
      fmt::format("func @main({}%n: i64, %k: i64, %s: f64, %c: bool, %fault: i64)", signature),
      true);
  write_statements(draft, draft.palette.computations + dice.between(2, 3));

  Sample sample;
  std::vector<std::string> names;
  std::vector<std::string> types;
  for (Item& result : choose_results(draft)) {
    for (Extent& extent : result.shape) {
      extent.text = extent.text.find('%') == std::string::npos ? extent.text : "?";
    }
    names.push_back(result.name);
    types.push_back(result.type());
    sample.may_be_constant.push_back(result.may_be_constant);
  }
  if (dice.percent(10)) {
    names.push_back(draft.scalar(DType::i64));
    types.emplace_back("i64");
    sample.may_be_constant.push_back(false);
  }
  observe_unused(draft);
  draft.close_block(fmt::format("return {}", fmt::join(names, ", ")));
  sample.text = draft.text();
  sample.text.insert(sample.text.find(" {"), fmt::format(" -> ({})", fmt::join(types, ", ")));
  sample.dense = dice.percent(70);
  for (int count = 0; count < calls_per_sample; ++count) {
    sample.calls.push_back(choose_call(dice, draft.palette, parameters, sample.dense));
  }
  return sample;
}

}  // namespace hostjit::testing
