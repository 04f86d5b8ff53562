// The shape rules of views, and of the operations on storage and on single elements.
#include <fmt/format.h>

#include <algorithm>

#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir::rules {
namespace {

// A slice bound beyond this is past any dimension. PyTorch writes "to the end" as the greatest i64.
constexpr std::int64_t beyond_any_size = std::int64_t{1} << 62;

std::string shape_text(const Inference& in, std::span<const Size> shape) {
  std::vector<std::string> sizes;
  for (const Size size : shape) {
    sizes.push_back(in.text(size));
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

std::size_t working_dim(Inference& in) {
  in.tensor(0);
  const int dim = in.dimension(in.operation().integer("dim"), in.operand(0));
  in.operation().dims = {dim};
  return static_cast<std::size_t>(dim);
}

// `index + size` for a negative index, else `index`.
Size wrap(Size index, Size size) { return index + size * min(max(0 - index, 0), 1); }

// Where in dimension `dim` of operand 0 an index points, which must be in range.
Size position_of(Inference& in, std::size_t dim, Size index) {
  const Size size = in.tensor(0).shape[dim];
  const auto message = [&] {
    return fmt::format("index {} is out of range in dimension {}: {}", in.text(index), dim,
                       in.describe(0));
  };
  in.require_at_most(index, size - 1, message);
  in.require_at_most(0 - size, index, message);
  return wrap(index, size);
}

// A bound of a slice, wrapped and clamped into [0, size].
Size clamped(Size bound, Size size) {
  if (const auto constant = bound.constant(); constant && *constant < 0) {
    return *constant < -beyond_any_size ? 0 : max(size + bound, 0);
  }
  if (provably_at_most(0, bound)) {
    return provably_at_most(beyond_any_size, bound) ? size : min(bound, size);
  }
  return wrap(max(min(bound, size), 0 - size), size);
}

std::vector<Size> target_shape(Inference& in) {
  const Size count = in.tensor(0).element_count();
  const auto written = in.operation().get<std::vector<Size>>("shape");
  const auto found = [&] {
    return fmt::format("{} and the shape is {}", in.describe(0), shape_text(in, written));
  };
  std::vector<Size> shape = written;
  const auto free = std::ranges::find(shape, Size(-1));
  if (free != shape.end()) {
    *free = 1;
  }
  for (const Size size : shape) {
    in.require_non_negative(size);
  }
  if (free != shape.end()) {
    const Size known = product(shape);
    in.require_at_most(1, known, [&] { return in.needs("no empty dimension beside -1", found()); });
    *free = floor_div(count, known);
  }
  in.require_equal(count, product(shape),
                   [&] { return in.needs("as many elements as before", found()); });
  return shape;
}

// Splits the input into runs of dimensions that step evenly through memory, and gives each run to
// the new dimensions that have as many elements.
std::optional<std::vector<Size>> view_strides(const Type& input, std::span<const Size> shape) {
  struct Run {
    Size count;
    Size stride;
  };
  std::vector<Run> runs;
  for (std::size_t dim = input.shape.size(); dim-- > 0;) {
    if (input.shape[dim] == 1) {
      continue;
    }
    if (!runs.empty() && input.strides[dim] == runs.back().stride * runs.back().count) {
      runs.back().count = runs.back().count * input.shape[dim];
    } else {
      runs.push_back({input.shape[dim], input.strides[dim]});
    }
  }
  if (input.is_dense()) {
    runs = {{input.element_count(), 1}};
  }
  std::vector<Size> strides(shape.size());
  std::size_t run = 0;
  Size covered = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = covered * runs[run].stride;
    covered = covered * shape[dim];
    if (covered == runs[run].count && run + 1 < runs.size()) {
      ++run;
      covered = 1;
    }
  }
  return run + 1 == runs.size() ? std::optional(strides) : std::nullopt;
}

std::vector<std::size_t> permutation(const Inference& in, std::string_view attribute,
                                     const Type& type) {
  const auto dims = in.operation().get<std::vector<Size>>(attribute);
  std::vector<std::size_t> order;
  for (const Size dim : dims) {
    const std::int64_t named = *dim.constant();
    const auto each = static_cast<std::size_t>(named < 0 ? named + type.rank() : named);
    if (each < type.shape.size() && std::ranges::count(order, each) == 0) {
      order.push_back(each);
    }
  }
  if (order.size() != dims.size() || order.size() != type.shape.size()) {
    in.refuse(fmt::format("each dimension of the shape {} once", shape_text(in, type.shape)),
              fmt::format("has {}", shape_text(in, dims)));
  }
  return order;
}

Type element_type(DType dtype) {
  return Type::scalar(is_float(dtype) ? DType::f64 : is_integer(dtype) ? DType::i64 : dtype);
}

void address_element(Inference& in, std::size_t first_index) {
  const Type& tensor = in.tensor(0);
  if (in.operand_count() - first_index != tensor.shape.size()) {
    in.refuse("one index for each dimension",
              fmt::format("has {} and {}", in.operand_count() - first_index, in.describe(0)));
  }
  for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    const Size position = position_of(in, dim, in.as_size(first_index + dim));
    in.operation().offset = in.operation().offset + position * tensor.strides[dim];
  }
}

}  // namespace

void reshape(Inference& in) {
  Type type = in.tensor(0);
  type.shape = target_shape(in);
  const auto strides = view_strides(in.tensor(0), type.shape);
  in.operation().proved_view = strides.has_value();
  type.strides = strides.value_or(std::vector<Size>(type.shape.size()));
  in.set_result(std::move(type));
}

void viewable(Inference& in) {
  in.operation().shape = target_shape(in);
  in.set_result(Type::scalar(DType::boolean));
}

void permute(Inference& in) {
  const Type& input = in.tensor(0);
  Type type = input;
  const std::vector<std::size_t> order = permutation(in, "dims", input);
  for (std::size_t dim = 0; dim < order.size(); ++dim) {
    type.shape[dim] = input.shape[order[dim]];
    type.strides[dim] = input.strides[order[dim]];
  }
  in.set_result(std::move(type));
}

void pack(Inference& in) {
  if (!in.operand(0).is(Opcode::constant) || !in.operand(0).producer->weight->can_be_packed()) {
    in.refuse("a constant matrix of floats that has elements", in.describe(0));
  }
  in.operation().dims = {in.dimension(in.operation().integer("dim"), in.operand(0))};
  in.set_result(in.tensor(0));
}

void slice(Inference& in) {
  const std::size_t dim = working_dim(in);
  Type type = in.tensor(0);
  const Size size = type.shape[dim];
  const auto start = in.operation().get<Size>("start", 0);
  Size step = in.operation().get<Size>("step", 1);
  in.require_at_most(1, step,
                     [&] { return in.needs("a positive step", "it is " + in.text(step)); });
  if (!step.is_constant() || !provably_at_most(step, std::int64_t{1} << 20)) {
    // Any step past the size takes one element; this one cannot overflow a stride.
    step = max(min(step, size), 1);
  }
  const Size first = clamped(start, size);
  const Size stop = clamped(in.operation().get<Size>("stop", size), size);
  // A start that is not negative needs no clamping here, which keeps the size simple.
  const bool plain = provably_at_most(0, start) && !provably_at_most(beyond_any_size, start);
  const Size span = max(stop - (plain ? start : first), 0);
  in.operation().offset = first * type.strides[dim];
  type.shape[dim] = floor_div(span + step - 1, step);
  type.strides[dim] = type.strides[dim] * step;
  in.set_result(std::move(type));
}

void select(Inference& in) {
  const std::size_t dim = working_dim(in);
  Type type = in.tensor(0);
  in.operation().offset =
      position_of(in, dim, in.operation().get<Size>("index")) * type.strides[dim];
  type.shape.erase(type.shape.begin() + in.operation().dims.front());
  type.strides.erase(type.strides.begin() + in.operation().dims.front());
  in.set_result(std::move(type));
}

void expand(Inference& in) {
  const Type& input = in.tensor(0);
  const auto written = in.operation().get<std::vector<Size>>("shape");
  const auto message = [&] {
    return in.needs("a shape that its operand broadcasts to",
                    fmt::format("{} and the shape is {}", in.describe(0), shape_text(in, written)));
  };
  if (written.size() < input.shape.size()) {
    in.fail(message());
  }
  const std::size_t added = written.size() - input.shape.size();
  Type type = input;
  type.shape = written;
  type.strides.assign(written.size(), 0);
  for (std::size_t dim = 0; dim < written.size(); ++dim) {
    if (dim < added || (input.shape[dim - added] == 1 && written[dim] != -1)) {
      in.require_non_negative(written[dim]);
      continue;
    }
    const Size size = input.shape[dim - added];
    type.shape[dim] = written[dim] == -1 ? size : in.require_equal(written[dim], size, message);
    type.strides[dim] = input.strides[dim - added];
  }
  in.set_result(std::move(type));
}

void shard(Inference& in) {
  const std::size_t dim = working_dim(in);
  Type type = in.tensor(0);
  const auto index = in.operation().get<Size>("index");
  const auto count = in.operation().get<Size>("count");
  const auto message = [&] {
    return in.needs("an index from 0 to below the count",
                    fmt::format("they are {} and {}", in.text(index), in.text(count)));
  };
  in.require_at_most(1, count, message);
  in.require_at_most(0, index, message);
  in.require_at_most(index, count - 1, message);
  const Size first = floor_div(index * type.shape[dim], count);
  in.operation().offset = first * type.strides[dim];
  type.shape[dim] = floor_div((index + 1) * type.shape[dim], count) - first;
  in.set_result(std::move(type));
}

void unfold(Inference& in) {
  const std::size_t dim = working_dim(in);
  Type type = in.tensor(0);
  const Size length = type.shape[dim];
  const auto spacing = [&](std::string_view name) {
    const auto given = in.operation().get<Size>(name, 1);
    in.require_at_most(1, given, [&] {
      return in.needs(fmt::format("a positive {}", name), "it is " + in.text(given));
    });
    // Any spacing past the length has the same effect; this one cannot overflow a stride.
    const bool is_small = given.is_constant() && provably_at_most(given, std::int64_t{1} << 20);
    return is_small ? given : max(min(given, length + 1), 1);
  };
  const Size step = spacing("step");
  const Size dilation = spacing("dilation");
  const auto size = in.operation().get<Size>("size");
  in.require_non_negative(size);
  const Size span = dilation == 1 ? size : max(dilation * (size - 1) + 1, 0);
  in.require_at_most(span, length, [&] {
    return in.needs(fmt::format("a window that fits in dimension {}", dim),
                    fmt::format("its size is {} and {}", in.text(size), in.describe(0)));
  });
  type.shape[dim] = floor_div(length - span, step) + 1;
  type.shape.push_back(size);
  type.strides.push_back(type.strides[dim] * dilation);
  type.strides[dim] = type.strides[dim] * step;
  in.set_result(std::move(type));
}

void size(Inference& in) {
  working_dim(in);
  in.set_result(Type::scalar(DType::i64));
}

void item(Inference& in) {
  in.require_equal(in.tensor(0).element_count(), 1,
                   [&] { return in.needs("exactly one element", in.describe(0)); });
  in.set_result(element_type(in.tensor(0).dtype));
}

void load(Inference& in) {
  address_element(in, 1);
  in.set_result(element_type(in.tensor(0).dtype));
}

void store(Inference& in) {
  in.scalar(1);
  address_element(in, 2);
}

void constant(Inference& in) {
  if (in.operation().weight == nullptr) {
    in.fail("constant needs values=, or name=");
  }
  const Weight& weight = *in.operation().weight;
  in.set_result(Type::dense(weight.dtype(), {weight.shape().begin(), weight.shape().end()}));
}

void alloc(Inference& in) {
  Type type = in.declared_type();
  if (in.operation().find<std::vector<Size>>("order") != nullptr) {
    const std::vector<std::size_t> order = permutation(in, "order", type);
    Size stride = 1;
    for (std::size_t level = order.size(); level-- > 0;) {
      type.strides[order[level]] = stride;
      stride = stride * type.shape[order[level]];
    }
  }
  if (in.operation().integer("copies", 1) < 1) {
    in.fail("'copies' of alloc must be positive");
  }
  in.set_result(std::move(type));
}

void retain(Inference& in) { in.set_result(in.tensor(0)); }

void dealloc(Inference& in) { in.tensor(0); }

void assertion(Inference& in) {
  if (in.scalar(0).dtype != DType::boolean) {
    in.refuse("a bool", in.describe(0));
  }
}

}  // namespace hostjit::ir::rules
