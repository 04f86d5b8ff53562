// Statements that make views.
#include <fmt/format.h>

#include <algorithm>

#include "random/statements.hpp"

namespace hostjit::testing {
namespace {

std::string sizes_of(const Item& item) {
  const std::string type = item.type();
  return type.substr(type.find('['));
}

// A view with one dimension whose size only the run knows.
void define_resized(Draft& draft, Item view, int dim, std::string_view operation) {
  view.name = draft.temporary(operation);
  view.shape[dim] =
      Extent::of(fmt::format("size({}, {})", view.name, dim), 0, view.shape[dim].most);
  draft.add(view);
}

void write_slice(Draft& draft, const Item& item, int dim) {
  const Extent& extent = item.shape[dim];
  Item view = item;
  switch (draft.dice.between(0, 3)) {
    case 0:
      shortened(draft, item, dim, draft.dice.percent(50));
      break;
    case 1:
      view.shape[dim] = Extent::of(fmt::format("({} + 1) / 2", extent.text), (extent.least + 1) / 2,
                                   (extent.most + 1) / 2);
      draft.define(view, fmt::format("slice({}, dim={}, step=2)", item.name, dim - item.rank()));
      break;
    case 2: {
      const std::string start = draft.scalar(DType::i64);
      define_resized(draft, view, dim,
                     fmt::format("slice({}, dim={}, start={}, stop={})", item.name, dim, start,
                                 draft.dice.one_of({-1, 4, 100})));
      break;
    }
    default:
      define_resized(
          draft, view, dim,
          fmt::format("shard({}, dim={}, index={}, count=2)", item.name, dim,
                      draft.temporary(fmt::format("rem({}, 2)", draft.scalar(DType::i64)))));
  }
}

void write_reshape(Draft& draft, const Item& item) {
  Item view = item;
  std::string sizes;
  if (item.rank() >= 2 && draft.dice.percent(50)) {
    const Extent& outer = item.shape[0];
    const Extent& inner = item.shape[1];
    view.shape.erase(view.shape.begin());
    view.shape[0] = Extent::of(fmt::format("({})*({})", outer.text, inner.text),
                               outer.least * inner.least, outer.most * inner.most);
    sizes = view.rank() == 1 && draft.dice.percent(50) ? "[-1]" : "";
  } else if (item.rank() < 3 && draft.dice.percent(30)) {
    view.shape.insert(view.shape.begin() + draft.dice.between(0, item.rank()), Extent::fixed(1));
    draft.define(view, fmt::format("view({}, shape={})", item.name, sizes_of(view)));
    return;
  } else {
    std::ranges::reverse(view.shape);
  }
  draft.define(view, fmt::format("reshape({}, shape={})", item.name,
                                 sizes.empty() ? sizes_of(view) : sizes));
}

}  // namespace

Item permuted(Draft& draft, const Item& item) {
  Item view = item;
  std::ranges::rotate(view.shape, view.shape.begin() + 1);
  return draft.define(view, fmt::format("permute({}, dims={})", item.name,
                                        item.rank() == 2 ? "[1, 0]" : "[1, -1, 0]"));
}

Item shortened(Draft& draft, const Item& item, int dim, bool from_front) {
  const Extent& extent = item.shape[dim];
  Item view = item;
  view.shape[dim] = Extent::of(fmt::format("max({} - 1, 0)", extent.text),
                               std::max(extent.least - 1, 0), std::max(extent.most - 1, 0));
  return draft.define(view, fmt::format("slice({}, dim={}, {})", item.name, dim,
                                        from_front ? "start=1" : "stop=-1"));
}

void write_view(Draft& draft) {
  const std::optional<Item> item = draft.pick([](const Item&) { return true; });
  if (!item) {
    return;
  }
  const int dim = draft.dice.between(0, std::max(item->rank() - 1, 0));
  const int kind = draft.dice.between(0, 9);
  Item view = *item;
  if (kind < 3 && item->rank() >= 2) {
    permuted(draft, *item);
  } else if (kind < 5 && item->rank() > 0 && item->shape[dim].least > 0) {
    view.shape.erase(view.shape.begin() + dim);
    draft.define(view, fmt::format("select({}, dim={}, index={})", item->name, dim,
                                   index_into(draft, item->shape[dim])));
  } else if (kind < 7 && item->rank() > 0) {
    write_slice(draft, *item, dim);
  } else if (kind < 8 && item->rank() < 3 && item->most_elements() < 60) {
    view.shape.insert(view.shape.begin(), draft.dice.one_of(draft.palette.extents));
    view.writable = false;
    draft.define(view, fmt::format("expand({}, shape={})", item->name, sizes_of(view)));
  } else {
    write_reshape(draft, *item);
  }
}

}  // namespace hostjit::testing
