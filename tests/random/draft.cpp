#include "random/draft.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace hostjit::testing {

Extent Extent::of(std::string text, int least, int most) {
  return least == most ? fixed(least) : Extent{std::move(text), least, most};
}

bool Item::is_filled() const {
  return std::ranges::all_of(shape, [](const Extent& extent) { return extent.least > 0; });
}

int Item::most_elements() const {
  int count = 1;
  for (const Extent& extent : shape) {
    count *= std::max(extent.most, 1);
  }
  return count;
}

std::string Item::type() const {
  std::string sizes;
  for (const Extent& extent : shape) {
    sizes += (sizes.empty() ? "" : ", ") + extent.text;
  }
  return fmt::format("{}[{}]", name_of(dtype), sizes);
}

void Draft::line(std::string_view text) {
  text_ += fmt::format("{:{}}{}\n", "", 2 * blocks_.size(), text);
}

std::string Draft::new_name() { return fmt::format("%v{}", ++names_); }

Item Draft::add(Item item) {
  item.used = false;
  items_.push_back(item);
  return item;
}

Item Draft::define(Item item, std::string_view operation) {
  item.name = temporary(operation);
  return add(std::move(item));
}

std::string Draft::temporary(std::string_view operation) {
  std::string name = new_name();
  line(fmt::format("{} = {}", name, operation));
  return name;
}

std::optional<Item> Draft::pick(const Filter& filter) {
  std::vector<Item*> lots;
  for (std::size_t index = 0; index < items_.size(); ++index) {
    if (Item& item = items_[index]; filter(item)) {
      const std::size_t recent = index + 3 >= items_.size() ? 2 : 1;
      lots.insert(lots.end(), recent * (item.used ? 1 : 4), &item);
    }
  }
  if (lots.empty()) {
    return std::nullopt;
  }
  Item* choice = dice.one_of(lots);
  choice->used = true;
  return *choice;
}

std::string Draft::scalar(DType dtype) {
  std::vector<std::string> lots;
  for (const Scalar& scalar : scalars_) {
    if (scalar.dtype == dtype) {
      lots.push_back(scalar.name);
    }
  }
  if (!lots.empty() && dice.percent(dtype == DType::boolean ? 95 : 75)) {
    return dice.percent(40) ? lots.back() : dice.one_of(lots);
  }
  if (dtype == DType::boolean) {
    return dice.one_of({"true", "false"});
  }
  return std::to_string(dice.between(-1, 3)) + (dtype == DType::f64 ? ".0" : "");
}

void Draft::mark_used(const Item& item) {
  for (Item& known : items_) {
    known.used = known.used || known.name == item.name;
  }
}

std::vector<Item> Draft::unused() const {
  std::vector<Item> found;
  for (std::size_t index = blocks_.back().first_item; index < items_.size(); ++index) {
    if (!items_[index].used) {
      found.push_back(items_[index]);
    }
  }
  return found;
}

void Draft::open_block(std::string_view header, bool ends_allocas) {
  if (header.starts_with(' ')) {
    text_.pop_back();
    text_ += fmt::format("{} {{\n", header);
  } else {
    line(fmt::format("{} {{", header));
  }
  const int outer_scope = blocks_.empty() ? 0 : stack_scope();
  blocks_.push_back({items_.size(), scalars_.size(), outer_scope + (ends_allocas ? 1 : 0), {}});
}

void Draft::close_block(std::string_view terminator) {
  while (const std::optional<std::string> buffer = take_buffer_to_free()) {
    line(fmt::format("dealloc({})", *buffer));
  }
  if (!terminator.empty()) {
    line(terminator);
  }
  items_.resize(blocks_.back().first_item);
  scalars_.resize(blocks_.back().first_scalar);
  blocks_.pop_back();
  line("}");
}

int Draft::promise_to_free(const std::string& buffer) {
  return blocks_.back().to_free.emplace_back(++names_, buffer).first;
}

std::optional<std::string> Draft::take_buffer_to_free() {
  auto& duties = blocks_.back().to_free;
  if (duties.empty()) {
    return std::nullopt;
  }
  std::swap(duties[dice.below(duties.size())], duties.back());
  const auto duty = duties.back();
  duties.pop_back();
  std::erase_if(items_, [&](const Item& item) { return item.freed_as == duty.first; });
  return duty.second;
}

}  // namespace hostjit::testing
