#include "ir/windows.hpp"

#include <fmt/format.h>

#include <bit>

#include "base/panels.hpp"
#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir {
namespace {

constexpr int max_dims = 3;
// A transposed convolution is one plain one for each remainder of its strides.
constexpr std::int64_t max_phases = 4096;
// The channels in the widest vector.
constexpr std::int64_t least_channels = 16;
constexpr std::int64_t max_lane_group = 8;

// Null for an operation that has none.
const Type* filters_of(const OperationSpec& operation) {
  return operation.opcode == Opcode::pack_filters  ? &operation.operands[0]->type
         : operation.opcode == Opcode::convolution ? &operation.operands[1]->type
                                                   : nullptr;
}

Size per_group(Inference& in, Size channels, Size groups) {
  const Size each = floor_div(channels, max(groups, 1));
  in.require_equal(each * groups, channels, [&] {
    return in.needs("channels that its groups divide",
                    fmt::format("it has {} in {}", in.text(channels), in.text(groups)));
  });
  return each;
}

void require_alike(Inference& in) {
  if (in.tensor(0).dtype != in.tensor(1).dtype || in.tensor(0).dtype == DType::boolean ||
      in.tensor(0).rank() != in.tensor(1).rank()) {
    in.refuse("numbers of one dtype, in tensors of one rank", in.describe(0, 1));
  }
}

WindowMethod checked_method(Inference& in) {
  const std::optional<WindowMethod> method = window_method_of(in.operation());
  if (!method || !can_use(*method, in.operation())) {
    in.fail(fmt::format("this {} cannot have the method \"{}\"", in.name(),
                        in.operation().get<std::string>("method")));
  }
  return *method;
}

Type packed_type(Inference& in, const Type& filters) {
  const WindowMethod method = checked_method(in);
  const Windows windows = windows_of(in.operation());
  Size outputs = per_group(in, filters.shape.front(), windows.groups);
  Size inputs = filters.shape.back();
  if (windows.is_transposed) {
    std::swap(outputs, inputs);
  }
  const std::int64_t unit = method == WindowMethod::channels ? 1 : panel_columns(filters.dtype);
  const std::int64_t side = winograd_side(method);
  return Type::dense(filters.dtype,
                     {windows.groups * floor_div(outputs + (unit - 1), unit) * unit * inputs *
                      (side > 0 ? Size((side + 2) * (side + 2)) : windows.taps())});
}

}  // namespace

Size Windows::taps() const {
  Size count = 1;
  for (const Window& each : dims) {
    count = count * each.size;
  }
  return count;
}

bool Windows::is_static() const {
  return groups.is_constant() && std::ranges::all_of(dims, [](const Window& each) {
           return each.size.is_constant() && each.stride.is_constant() &&
                  each.dilation.is_constant();
         });
}

bool Windows::has_unit_strides() const {
  return std::ranges::all_of(dims, [](const Window& each) { return each.stride == 1; });
}

bool Windows::is_pointwise() const {
  return std::ranges::all_of(dims, [&](const Window& each) {
    return each.size == 1 && each.before == 0 && each.after == 0 &&
           (!is_transposed || each.stride == 1);
  });
}

Windows windows_of(const OperationSpec& operation) {
  const Type* filters = filters_of(operation);
  Windows windows{{}, operation.get<Size>("groups", 1), operation.get<bool>("transposed")};
  for (std::size_t dim = 0; dim + 2 < operation.operands[0]->type.shape.size(); ++dim) {
    const auto setting = [&](std::string_view name, Size otherwise) {
      const auto* list = operation.find<std::vector<Size>>(name);
      return list != nullptr ? (*list)[dim] : otherwise;
    };
    windows.dims.push_back({filters != nullptr ? filters->shape[dim + 1] : setting("window", 1),
                            setting("strides", 1), setting("dilations", 1), setting("before", 0),
                            setting("after", 0)});
  }
  return windows;
}

std::optional<WindowMethod> window_method_of(const OperationSpec& operation) {
  return operation.opcode == Opcode::quantized_convolution
             ? WindowMethod::direct
             : window_method_named(operation.get<std::string>("method"));
}

bool can_use(WindowMethod method, const OperationSpec& operation) {
  const Windows windows = windows_of(operation);
  const Type& first = operation.operands[0]->type;
  const Type* filters = filters_of(operation);
  std::int64_t phases = 1;
  for (const Window& each : windows.dims) {
    const std::int64_t stride = windows.is_transposed ? each.stride.constant().value_or(1) : 1;
    phases *= std::min(stride, max_phases + 1);
  }
  const bool is_wide = first.dtype == DType::f64 && method == WindowMethod::direct;
  if (!windows.is_static() || phases > max_phases || (first.dtype != DType::f32 && !is_wide)) {
    return false;
  }
  if (filters == nullptr) {
    return operation.opcode == Opcode::pool && method == WindowMethod::channels &&
           operation.get<std::string>("reduce") != "argmax" &&
           first.shape.back().constant() >= least_channels;
  }
  const std::int64_t all = filters->shape.front().constant().value_or(0);
  const std::int64_t each = filters->shape.back().constant().value_or(0);
  if (all == 0 || each == 0 || method == WindowMethod::direct) {
    return all > 0 && each > 0;
  }
  if (method == WindowMethod::channels) {
    return all >= least_channels && each <= max_lane_group &&
           std::has_single_bit(static_cast<std::uint64_t>(each)) && windows.groups * each == all;
  }
  return windows.dims.size() == 2 && windows.groups == 1 && std::min(all, each) >= least_channels &&
         std::ranges::all_of(windows.dims, [](const Window& it) {
           return it.size == 3 && it.stride == 1 && it.dilation == 1;
         });
}

Windows checked_windows(Inference& in) {
  const int dims = in.tensor(0).rank() - 2;
  if (dims < 1 || dims > max_dims) {
    in.refuse("a tensor of rank 3, 4 or 5", in.describe(0));
  }
  for (const Attribute& attribute : in.operation().attributes) {
    const auto* list = std::get_if<std::vector<Size>>(&attribute.value);
    if (list != nullptr && attribute.name != "shape" && std::ssize(*list) != dims) {
      in.refuse(fmt::format("{} of '{}'", dims, attribute.name),
                fmt::format("has {}", list->size()));
    }
  }
  Windows windows = windows_of(in.operation());
  const auto require_positive = [&](Size size, std::string_view what) {
    in.require_at_most(1, size, [&] {
      return in.needs(fmt::format("positive {}", what), "has " + in.text(size));
    });
  };
  require_positive(windows.groups, "groups");
  for (const Window& each : windows.dims) {
    require_positive(each.size, "sizes of its window");
    require_positive(each.stride, "strides");
    require_positive(each.dilation, "dilations");
  }
  return windows;
}

std::vector<Size> slid_shape(Inference& in, Size channels) {
  const Windows windows = windows_of(in.operation());
  std::vector<Size> shape = in.tensor(0).shape;
  shape.back() = channels;
  for (std::size_t dim = 1; const Window& each : windows.dims) {
    Size& size = shape[dim];
    const Size padding = each.before + each.after;
    const Size spread = windows.is_transposed ? (size - 1) * each.stride + each.span() : 0;
    in.require_at_most(windows.is_transposed ? padding : each.span(),
                       windows.is_transposed ? spread : size + padding, [&] {
                         return in.needs(
                             fmt::format("a window that fits in dimension {}", dim),
                             fmt::format("it spans {}, the padding is {} and {}",
                                         in.text(each.span()), in.text(padding), in.describe(0)));
                       });
    size = windows.is_transposed ? spread - padding
                                 : floor_div(size + padding - each.span(), max(each.stride, 1)) + 1;
    ++dim;
  }
  return shape;
}

void rules::convolution(Inference& in) {
  require_alike(in);
  const Windows windows = checked_windows(in);
  const Type& image = in.tensor(0);
  const Type& filters = in.tensor(1);
  per_group(in, filters.shape.front(), windows.groups);
  Size outputs = filters.shape.front();
  Size inputs = filters.shape.back() * windows.groups;
  if (windows.is_transposed) {
    std::swap(outputs, inputs);
  }
  in.require_equal(image.shape.back(), inputs,
                   [&] { return in.needs("filters for the image's channels", in.describe(0, 1)); });
  if (in.operation().find<std::string>("method") != nullptr) {
    if (in.operand_count() < 3 || in.tensor(2).dtype != image.dtype ||
        in.tensor(2).shape != packed_type(in, filters).shape) {
      in.fail("a convolution with a method needs what pack_filters made for that");
    }
  } else if (in.operand_count() > 2) {
    const auto message = [&] {
      return in.needs("a bias for each channel of the result", in.describe(1, 2));
    };
    if (in.tensor(2).dtype != image.dtype || in.tensor(2).rank() != 1) {
      in.fail(message());
    }
    in.require_equal(in.tensor(2).shape.front(), outputs, message);
  }
  in.set_result(Type::dense(image.dtype, slid_shape(in, outputs)));
}

void rules::convolution_gradient(Inference& in) {
  require_alike(in);
  const Windows windows = checked_windows(in);
  const Type& gradient = in.tensor(1);
  std::vector<Size> shape = slid_shape(in, gradient.shape.back());
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    in.require_equal(gradient.shape[dim], shape[dim],
                     [&] { return in.needs("a pixel for each window", in.describe(0, 1)); });
  }
  per_group(in, shape.back(), windows.groups);
  shape.front() = shape.back();
  std::ranges::transform(windows.dims, shape.begin() + 1, &Window::size);
  shape.back() = per_group(in, in.tensor(0).shape.back(), windows.groups);
  in.set_result(Type::dense(gradient.dtype, std::move(shape)));
}

void rules::pool(Inference& in) {
  const Windows windows = checked_windows(in);
  const Type& image = in.tensor(0);
  const auto reduce = in.operation().get<std::string>("reduce");
  if (reduce != "sum" && (windows.is_transposed || (reduce != "max" && reduce != "argmax"))) {
    in.fail("'reduce' of pool must be \"sum\" or, unless it is transposed, \"max\" or \"argmax\"");
  }
  if (image.dtype == DType::boolean) {
    in.refuse("numbers", in.describe(0));
  }
  if (in.operation().find<std::string>("method") != nullptr) {
    checked_method(in);
  }
  in.set_result(Type::dense(reduce == "argmax" ? DType::i64 : image.dtype,
                            slid_shape(in, image.shape.back())));
}

void rules::pack_filters(Inference& in) {
  checked_windows(in);
  in.set_result(packed_type(in, in.tensor(0)));
}

}  // namespace hostjit::ir
