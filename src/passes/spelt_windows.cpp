#include "passes/spelt_windows.hpp"

#include <utility>

namespace hostjit::passes {

using namespace ir;

namespace {

using Shape = std::vector<Size>;

Shape range(int first, int end) {
  Shape dims;
  for (int dim = first; dim < end; ++dim) {
    dims.emplace_back(dim);
  }
  return dims;
}

// `shape` without its channels, and then `rest`.
Shape pixels_and(const Shape& shape, const Shape& rest) {
  Shape joined(shape.begin(), shape.end() - 1);
  joined.insert(joined.end(), rest.begin(), rest.end());
  return joined;
}

Shape window_and(const Windows& windows, const Shape& rest) {
  Shape joined;
  std::ranges::transform(windows.dims, std::back_inserter(joined), &Window::size);
  joined.insert(joined.end(), rest.begin(), rest.end());
  return joined;
}

// `shape`, with a 1 before its channels for each dimension of the window.
Shape for_each_tap(const Shape& shape) {
  Shape ones(shape.size() - 1, 1);
  ones.back() = shape.back();
  return pixels_and(shape, ones);
}

Size share(Size channels, Size groups) { return floor_div(channels, max(groups, 1)); }

}  // namespace

const Value* WindowSpeller::spelt(const OperationSpec& spec, const Shape& shape) {
  Windows windows = windows_of(spec);
  const Value* image = spec.operands[0];
  const Value* other = spec.operands.back();
  // With no strides, a transposed one slides too, and then nothing is scattered.
  if (windows.is_transposed && !windows.is_pointwise() && windows.has_unit_strides()) {
    windows.is_transposed = false;
    for (Window& each : windows.dims) {
      each.before = each.span() - 1 - each.before;
      each.after = each.span() - 1 - each.after;
    }
    other = spec.opcode == Opcode::pool ? other : mirrored(other, windows);
  }
  if (spec.opcode == Opcode::pool) {
    return pooled(image, spec.get<std::string>("reduce"), windows, shape);
  }
  return spec.opcode == Opcode::convolution_gradient ? gradient(image, other, windows, shape)
         : windows.is_transposed                     ? transposed(image, other, windows, shape)
                                                     : convolution(image, other, windows, shape);
}

void WindowSpeller::give_method(OperationSpec& spec, WindowMethod method) {
  std::erase_if(spec.attributes, [](const Attribute& each) { return each.name == "method"; });
  spec.attributes.push_back({"method", std::string(name_of(method))});
  if (spec.opcode == Opcode::convolution) {
    std::vector<Attribute> attributes = spec.attributes;
    std::erase_if(attributes, [](const Attribute& each) {
      return each.name == "before" || each.name == "after";
    });
    spec.operands.resize(2);
    spec.operands.push_back(value({Opcode::pack_filters, {spec.operands[1]}, attributes}));
  }
}

const Value* WindowSpeller::shaped(OperationSpec spec, const Shape& shape) {
  spec.annotations = {Annotation::of(Type::dense(spec.operands.front()->type.dtype, shape))};
  return value(std::move(spec));
}

const Value* WindowSpeller::viewed(const Value* tensor, const Shape& shape) {
  return tensor->type.shape == shape ? tensor
                                     : value({Opcode::reshape, {tensor}, {{"shape", shape}}});
}

const Value* WindowSpeller::as(DType dtype, const Value* tensor) {
  return tensor->type.dtype == dtype ? tensor : value({Opcode::cast, {tensor}, {{"dtype", dtype}}});
}

// Constants are folded through a `copy`, and not through a `reshape` that would make one.
const Value* WindowSpeller::matrix(const Value* tensor, const Shape& shape) {
  const Value* base = tensor;
  while (base->is(Opcode::permute)) {
    base = base->producer->operands[0];
  }
  return viewed(base->is(Opcode::constant) ? value({Opcode::copy, {tensor}}) : tensor, shape);
}

const Value* WindowSpeller::moved(const Value* tensor, int from, int to) {
  const int rank = tensor->type.rank();
  Shape dims = range(0, rank);
  if (tensor->is(Opcode::permute) && tensor->producer->requirements.empty()) {
    dims = tensor->producer->get<Shape>("dims");
    tensor = tensor->producer->operands[0];
  }
  const Size dim = dims[(from + rank) % rank];
  dims.erase(dims.begin() + (from + rank) % rank);
  dims.insert(dims.begin() + (to + rank) % rank, dim);
  return value({Opcode::permute, {tensor}, {{"dims", dims}}});
}

const Value* WindowSpeller::narrowed(const Value* tensor, int dim, Size start, Size length) {
  Shape shape = tensor->type.shape;
  if (std::exchange(shape[dim], length) == length && start == 0) {
    return tensor;
  }
  return shaped(
      {Opcode::slice, {tensor}, {{"dim", Size(dim)}, {"start", start}, {"stop", start + length}}},
      shape);
}

const Value* WindowSpeller::filled(Number fill, DType dtype, const Shape& shape) {
  const auto* real = std::get_if<double>(&fill);
  return value(
      {.opcode = Opcode::full,
       .operands = {builder().immediate(
           real != nullptr ? Immediate(*real) : Immediate(Size(std::get<std::int64_t>(fill))))},
       .annotations = {Annotation::of(Type::dense(dtype, shape))}});
}

// Summed over the dimensions from `first` up to `end`.
const Value* WindowSpeller::products(const Value* left, const Value* right, int first, int end) {
  const DType dtype = arithmetic_dtype(left->type.dtype);
  const Value* terms = value({Opcode::mul, {as(dtype, left), as(dtype, right)}});
  return value({Opcode::sum, {terms}, {{"dims", range(first, end)}}});
}

const Value* WindowSpeller::patches(const Value* image, const Windows& windows, const Shape& counts,
                                    Number fill) {
  const Shape sizes = image->type.shape;
  Shape whole = sizes;
  for (int dim = 1; const Window& each : windows.dims) {
    whole[dim] = max(each.before, 0) + sizes[dim] + max(each.after, 0);
    ++dim;
  }
  if (whole != sizes) {
    const Value* padded = filled(fill, image->type.dtype, whole);
    const Value* inside = padded;
    for (int dim = 1; const Window& each : windows.dims) {
      inside = narrowed(inside, dim, max(each.before, 0), sizes[dim]);
      ++dim;
    }
    add({Opcode::copy, {std::exchange(image, padded)}, {}, {inside}});
  }
  for (int dim = 1; const Window& each : windows.dims) {
    image =
        narrowed(image, dim, max(Size(0) - each.before, 0), each.before + sizes[dim] + each.after);
    Shape shape = image->type.shape;
    shape[dim] = counts[dim];
    shape.push_back(each.size);
    image = shaped({Opcode::unfold,
                    {image},
                    {{"dim", Size(dim)},
                     {"size", each.size},
                     {"step", each.stride},
                     {"dilation", each.dilation}}},
                   shape);
    ++dim;
  }
  return moved(image, static_cast<int>(sizes.size()) - 1, -1);
}

const Value* WindowSpeller::folded(const Value* values, const Windows& windows,
                                   const Shape& shape) {
  const auto positions = [&](std::size_t dim, Size count, Size step) {
    Shape along(2 * windows.dims.size() + 1, 1);
    along[dim] = count;
    return value({Opcode::mul,
                  {viewed(value({Opcode::arange, {builder().immediate(count)}}), along),
                   builder().immediate(step)}});
  };
  values = as(arithmetic_dtype(values->type.dtype), values);
  Shape whole = shape;
  Values operands{nullptr, values, positions(0, shape[0], 1)};
  for (std::size_t dim = 1; const Window& each : windows.dims) {
    const Value* place = value({Opcode::add,
                                {positions(dim, values->type.shape[dim], each.stride),
                                 positions(dim + windows.dims.size(), each.size, each.dilation)}});
    operands.push_back(
        value({Opcode::add, {place, builder().immediate(max(Size(0) - each.before, 0))}}));
    whole[dim] = max(each.before, 0) + shape[dim] + max(each.after, 0);
    ++dim;
  }
  operands[0] = filled(0.0, values->type.dtype, whole);
  const Value* image = value({Opcode::index_put, operands, {{"accumulate", true}}});
  for (int dim = 1; const Window& each : windows.dims) {
    image = narrowed(image, dim, max(each.before, 0), shape[dim]);
    ++dim;
  }
  return image;
}

const Value* WindowSpeller::by_groups(const Value* tensor, int dims, Size groups) {
  const Shape split =
      pixels_and(tensor->type.shape, {groups, share(tensor->type.shape.back(), groups)});
  const Value* apart = moved(viewed(tensor, split), -2, 0);
  const std::span<const Size> sizes(apart->type.shape);
  return viewed(apart, {groups, product(sizes.subspan(1, dims)), product(sizes.subspan(1 + dims))});
}

const Value* WindowSpeller::mirrored(const Value* filters, const Windows& windows) {
  const Shape& shape = filters->type.shape;
  const Size inputs = share(shape.front(), windows.groups);
  const Size taps = windows.taps();
  const Value* order = value(
      {Opcode::sub,
       {builder().immediate(taps - 1), value({Opcode::arange, {builder().immediate(taps)}})}});
  const Value* turned =
      value({Opcode::index_select,
             {matrix(filters, {windows.groups, inputs, taps, shape.back()}), order},
             {{"dim", Size(2)}}});
  Shape result = shape;
  result.front() = windows.groups * shape.back();
  result.back() = inputs;
  return matrix(value({Opcode::permute, {turned}, {{"dims", Shape{0, 3, 2, 1}}}}), result);
}

const Value* WindowSpeller::convolution(const Value* image, const Value* filters,
                                        const Windows& windows, const Shape& shape) {
  const int pixel_dims = image->type.rank() - 1;
  const Size inputs = filters->type.shape.back();
  const Size depth = windows.taps() * inputs;
  const Size outputs = share(shape.back(), windows.groups);
  const Value* terms = patches(image, windows, shape, 0.0);
  if (inputs == 1 &&
      (windows.groups == shape.back() || (windows.groups == 1 && provably_at_most(outputs, 2)))) {
    return products(terms, matrix(moved(filters, 0, -1), window_and(windows, {shape.back()})),
                    pixel_dims, 2 * pixel_dims - 1);
  }
  if (windows.groups == 1 && provably_at_most(outputs, 2) && !windows.is_pointwise()) {
    Shape once = terms->type.shape;
    once.insert(once.begin() + pixel_dims, 1);
    const Value* each = viewed(terms, once);
    return products(each, matrix(filters, filters->type.shape), pixel_dims + 1, 2 * pixel_dims + 1);
  }
  if (windows.groups == 1) {
    return value({Opcode::linear,
                  {viewed(terms, pixels_and(shape, {depth})), matrix(filters, {outputs, depth})}});
  }
  const Value* sums = value({Opcode::matmul,
                             {by_groups(terms, pixel_dims, windows.groups),
                              moved(matrix(filters, {windows.groups, outputs, depth}), 1, 2)}});
  return viewed(moved(sums, 0, 1), shape);
}

// Each pixel gives one window of the result.
const Value* WindowSpeller::transposed(const Value* image, const Value* filters,
                                       const Windows& windows, const Shape& shape) {
  const Shape& sizes = image->type.shape;
  const int pixel_dims = image->type.rank() - 1;
  const Size outputs = filters->type.shape.back();
  const Size width = windows.taps() * outputs;
  const Value* values = nullptr;
  if (windows.groups == 1) {
    values = value({Opcode::matmul, {image, matrix(filters, {sizes.back(), width})}});
  } else {
    values =
        value({Opcode::matmul,
               {by_groups(image, pixel_dims, windows.groups),
                matrix(filters, {windows.groups, share(sizes.back(), windows.groups), width})}});
    values = moved(viewed(values, {windows.groups, values->type.shape[1], windows.taps(), outputs}),
                   0, 2);
  }
  return windows.is_pointwise()
             ? viewed(values, shape)
             : folded(viewed(values, pixels_and(sizes, window_and(windows, {shape.back()}))),
                      windows, shape);
}

const Value* WindowSpeller::gradient(const Value* image, const Value* seeds, const Windows& windows,
                                     const Shape& shape) {
  const int pixel_dims = image->type.rank() - 1;
  const Value* terms = patches(image, windows, seeds->type.shape, 0.0);
  if (shape.back() == 1 && windows.groups == shape.front()) {
    return viewed(
        moved(products(terms, viewed(seeds, for_each_tap(seeds->type.shape)), 0, pixel_dims), -1,
              0),
        shape);
  }
  const Value* rows = moved(by_groups(seeds, pixel_dims, windows.groups), 1, 2);
  return viewed(value({Opcode::matmul, {rows, by_groups(terms, pixel_dims, windows.groups)}}),
                shape);
}

const Value* WindowSpeller::pooled(const Value* image, std::string_view reduce,
                                   const Windows& windows, const Shape& shape) {
  const Shape& sizes = image->type.shape;
  if (windows.is_transposed) {
    return folded(viewed(image, for_each_tap(sizes)), windows, shape);
  }
  const Shape dims = range(image->type.rank() - 1, 2 * image->type.rank() - 3);
  const auto over_window = [&](Opcode opcode, const Value* tensor) {
    return value({opcode, {tensor}, {{"dims", dims}}});
  };
  const Value* terms =
      patches(image, windows, shape, reduce == "sum" ? Number(0.0) : least_of(image->type.dtype));
  if (reduce != "argmax") {
    return over_window(reduce == "sum" ? Opcode::sum : Opcode::amax, terms);
  }
  Shape plane = sizes;
  plane.front() = plane.back() = 1;
  const Value* count = builder().immediate(product(plane));
  const Value* none = builder().immediate(Size(-1));
  const Value* places =
      patches(viewed(value({Opcode::arange, {count}}), plane), windows, shape, std::int64_t{-1});
  const auto where = [&](const Value* condition, const Value* chosen, const Value* otherwise) {
    return value({Opcode::where, {condition, chosen, otherwise}});
  };
  const Value* largest = value({Opcode::amax, {terms}, {{"dims", dims}, {"keepdim", true}}});
  const Value* is_largest = value(
      {Opcode::and_, {value({Opcode::eq, {terms, largest}}), value({Opcode::ne, {places, none}})}});
  const Value* first = over_window(Opcode::amin, where(is_largest, places, count));
  const Value* last_nan =
      over_window(Opcode::amax, where(value({Opcode::ne, {terms, terms}}), places, none));
  return where(value({Opcode::eq, {first, count}}), last_nan, first);
}

}  // namespace hostjit::passes
