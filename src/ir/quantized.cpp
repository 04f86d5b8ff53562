#include "ir/quantized.hpp"

#include <fmt/format.h>

#include <bit>

#include "ir/inference.hpp"
#include "ir/rules.hpp"
#include "ir/windows.hpp"

namespace hostjit::ir {
namespace {

constexpr std::int64_t max_side = std::int64_t{1} << 40;

Quantized checked_layout(const Inference& in) {
  const Operation& operation = in.operation();
  if (!format_named(operation.get<std::string>("format"))) {
    in.fail(
        fmt::format("'format' of {} must be one of {}", in.name(), fmt::join(format_names, ", ")));
  }
  const bool has_rows = operation.opcode != Opcode::quantize;
  if (has_rows && operation.get<std::vector<Size>>("shape").size() != 2) {
    in.fail(fmt::format("'shape' of {} must have two sizes", in.name()));
  }
  const Quantized layout = layout_of(operation);
  if (layout.k < 1 || (has_rows && layout.n < 1) || std::max(layout.n, layout.k) > max_side) {
    in.fail(fmt::format("the sizes of {} must be integers from 1 to 2^40", in.name()));
  }
  if (layout.group < Quantized::subgroup || layout.group > Quantized::max_group ||
      !std::has_single_bit(static_cast<std::uint64_t>(layout.group))) {
    in.fail(fmt::format("'group' of {} must be 32, 64, 128 or 256", in.name()));
  }
  return layout;
}

// The shape of an operand but for its last size, which it requires.
std::vector<Size> rows_of(Inference& in, std::size_t position, DType dtype, std::int64_t length) {
  const Type& type = in.tensor(position);
  const auto message = [&] {
    return in.needs(fmt::format("rows of {} elements of {}", length, name_of(dtype)),
                    in.describe(position));
  };
  if (type.dtype != dtype || type.rank() == 0) {
    in.fail(message());
  }
  in.require_equal(type.shape.back(), length, message);
  return {type.shape.begin(), type.shape.end() - 1};
}

void require_panels(Inference& in, std::size_t position, const Quantized& layout) {
  if (rows_of(in, position, DType::u8, layout.panel_bytes()) !=
      std::vector<Size>{layout.panels()}) {
    in.refuse(fmt::format("a matrix of {} panels", layout.panels()), in.describe(position));
  }
}

bool is_rounded_for(const Quantized& rows, const Quantized& matrix) {
  const auto kind = [](Format format) { return format == Format::int4 ? Format::int8 : format; };
  return kind(rows.format) == kind(matrix.format) && rows.group == matrix.group;
}

void give_rows(Inference& in, DType dtype, std::vector<Size> shape, std::int64_t length) {
  shape.emplace_back(length);
  in.set_result(Type::dense(dtype, std::move(shape)));
}

}  // namespace

Quantized layout_of(const Operation& operation) {
  const auto shape = operation.get<std::vector<Size>>("shape", {0, operation.integer("size")});
  return {format_named(operation.get<std::string>("format")).value_or(Format::int8),
          operation.integer("group", Quantized::default_group), shape[0].constant().value_or(0),
          shape[1].constant().value_or(0)};
}

Quantized pixel_layout_of(const Operation& convolution) {
  Quantized layout = layout_of(convolution);
  layout.k /= windows_of(convolution).taps().constant().value_or(1);
  return layout;
}

void rules::quantize(Inference& in) {
  const Quantized layout = checked_layout(in);
  give_rows(in, DType::u8, rows_of(in, 0, DType::f32, layout.k), layout.row_bytes());
}

void rules::quantized_linear(Inference& in) {
  const Quantized layout = checked_layout(in);
  require_panels(in, 1, layout);
  if (in.operand(0).is(Opcode::quantize)) {
    const Quantized rows = layout_of(*in.operand(0).producer);
    if (!is_rounded_for(rows, layout) || rows.k != layout.k) {
      in.fail("quantized_linear needs rows that were rounded for its format, K and group");
    }
  }
  give_rows(in, DType::f32, rows_of(in, 0, DType::u8, layout.row_bytes()), layout.n);
}

void rules::quantized_convolution(Inference& in) {
  const Quantized layout = checked_layout(in);
  require_panels(in, 1, layout);
  const std::int64_t taps = checked_windows(in).taps().constant().value_or(0);
  if (taps == 0 || layout.k % taps != 0 || layout.k / taps % layout.group != 0) {
    in.fail("quantized_convolution needs whole groups for each tap of its window");
  }
  const Quantized pixel = pixel_layout_of(in.operation());
  if (in.operand(0).is(Opcode::quantize)) {
    if (!is_rounded_for(layout_of(*in.operand(0).producer), layout)) {
      in.fail("quantized_convolution needs pixels that were rounded for its format and group");
    }
  }
  rows_of(in, 0, DType::u8, pixel.row_bytes());
  in.set_result(Type::dense(DType::f32, slid_shape(in, layout.n)));
}

void rules::quantized_lookup(Inference& in) {
  const Quantized layout = checked_layout(in);
  require_panels(in, 0, layout);
  if (in.tensor(1).dtype != DType::i64) {
    in.refuse("indices of i64", in.describe(1));
  }
  give_rows(in, DType::f32, in.tensor(1).shape, layout.k);
}

}  // namespace hostjit::ir
