#include "jit/kernels/check.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/element.hpp"
#include "hostjit/error.hpp"

namespace hostjit::testing {
namespace {

void* element(const Tensor& tensor, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t dim = tensor.rank(); dim-- > 0;) {
    offset += index % tensor.shape()[dim] * tensor.strides()[dim];
    index /= tensor.shape()[dim];
  }
  return static_cast<char*>(tensor.data()) + offset * size_of(tensor.dtype());
}

Number random_number(std::mt19937& random, DType dtype, Data data) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array reals{
      0.0,   -0.0,  1.0,  -1.0,    infinity, -infinity, std::numeric_limits<double>::quiet_NaN(),
      0.5,   -2.5,  3e-8, 6.1e-5,  65519.0,  65520.0,   1e-40,
      300.7, -3e38, 3e9,  -0x1p63, 0x1p63,   1.00390625};
  constexpr std::array<std::int64_t, 12> integers{
      0, 1, -1, 2, -128, 127, 255, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX, (1 << 24) + 1};
  const bool awkward = data != Data::moderate && random() % 3 == 0;
  if (is_float(dtype)) {
    return awkward ? reals[random() % reals.size()] : std::normal_distribution()(random);
  }
  if (dtype == DType::boolean) {
    return data == Data::nonzero || random() % 2 == 0;
  }
  if (data == Data::moderate) {
    return static_cast<std::int64_t>(random() % 5);
  }
  const std::int64_t value =
      awkward ? integers[random() % integers.size()] : static_cast<std::int64_t>(random() % 19) - 9;
  const bool becomes_zero = static_cast<std::uint64_t>(value) << (64 - 8 * size_of(dtype)) == 0;
  return data == Data::nonzero && becomes_zero ? 3 : value;
}

// Unless `dense`, dimensions may be permuted, stepped or reversed.
Tensor guarded_tensor(std::mt19937& random, DType dtype, std::span<const std::int64_t> shape,
                      bool dense) {
  const bool scrambles = !dense && random() % 3 != 0;
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (scrambles) {
    std::ranges::shuffle(order, random);
  }
  std::vector<std::int64_t> strides(shape.size());
  std::int64_t span = 1;
  std::int64_t start = 0;
  for (const std::size_t dim : order) {
    const std::int64_t step = span * (scrambles && random() % 3 == 0 ? 2 : 1);
    const std::int64_t reach = step * std::max<std::int64_t>(shape[dim] - 1, 0);
    const bool reversed = scrambles && random() % 3 == 0;
    strides[dim] = reversed ? -step : step;
    start += reversed ? reach : 0;
    span += reach;
  }
  const std::int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : span * size_of(dtype);
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const auto usable = static_cast<std::size_t>((bytes / page + 1) * page);
  const std::size_t length = usable + static_cast<std::size_t>(page);
  void* base = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mprotect(base, usable, PROT_READ | PROT_WRITE) == 0);
  std::memset(base, 0x55, usable);
  char* data = static_cast<char*>(base) + usable - bytes + (bytes > 0 ? start * size_of(dtype) : 0);
  return {dtype, data, shape, strides, {base, [length](void* at) { munmap(at, length); }}};
}

void fill(std::mt19937& random, const Tensor& tensor, Data data) {
  for (std::int64_t index = 0; index < tensor.element_count(); ++index) {
    write_element(tensor.dtype(), element(tensor, index),
                  random_number(random, tensor.dtype(), data));
  }
}

std::vector<Datum> random_arguments(std::mt19937& random,
                                    const std::vector<KernelRig::Parameter>& parameters, Data data,
                                    bool dense) {
  std::vector<Datum> arguments;
  for (const KernelRig::Parameter& parameter : parameters) {
    if (parameter.is_tensor) {
      arguments.emplace_back(guarded_tensor(random, parameter.dtype, parameter.shape, dense));
      fill(random, std::get<Tensor>(arguments.back()), data);
    } else {
      std::visit([&](auto number) { arguments.emplace_back(number); },
                 random_number(random, parameter.dtype, data));
    }
  }
  return arguments;
}

bool agree(DType dtype, Number actual, Number expected, bool exact) {
  if (!is_float(dtype)) {
    return actual == expected;
  }
  const double got = std::get<double>(actual);
  const double wanted = std::get<double>(expected);
  if (std::isnan(wanted) || exact || std::isinf(wanted)) {
    return std::isnan(wanted) ? std::isnan(got)
                              : got == wanted && std::signbit(got) == std::signbit(wanted);
  }
  constexpr std::array tolerances{2e-5, 1e-12, 2e-3, 1.6e-2};
  return std::abs(got - wanted) <=
         tolerances.at(static_cast<std::size_t>(dtype)) * (1 + std::abs(wanted));
}

// Empty if there is none.
std::string first_difference(const Tensor& actual, const Tensor& expected, bool exact) {
  const auto text = [](Number number) {
    return std::visit([](auto value) { return fmt::to_string(value); }, number);
  };
  for (std::int64_t index = 0; index < expected.element_count(); ++index) {
    const Number got = read_element(actual.dtype(), element(actual, index));
    const Number wanted = read_element(expected.dtype(), element(expected, index));
    if (!agree(expected.dtype(), got, wanted, exact)) {
      return fmt::format("element {} of [{}] is {}, not {}", index,
                         fmt::join(expected.shape(), ", "), text(got), text(wanted));
    }
  }
  return {};
}

bool have_one_type(const Datum& first, const Datum& second) {
  const auto& left = std::get<Tensor>(first);
  const auto& right = std::get<Tensor>(second);
  return left.dtype() == right.dtype() && std::ranges::equal(left.shape(), right.shape());
}

void check_call(std::mt19937& random, const KernelRig& rig, std::vector<Datum> arguments,
                const Trial& trial, bool dense) {
  const std::vector<Datum> expected = rig.interpret(arguments);
  const std::size_t first_out = arguments.size();
  for (const Datum& result : expected) {
    const auto& tensor = std::get<Tensor>(result);
    arguments.emplace_back(guarded_tensor(random, tensor.dtype(), tensor.shape(), dense));
  }
  for (const bool in_place : {false, true}) {
    if (in_place && !(trial.in_place && have_one_type(arguments[0], arguments[first_out]))) {
      break;
    }
    CAPTURE(in_place);
    arguments[first_out] = arguments[in_place ? 0 : first_out];
    CHECK(rig.run(arguments, 1 + static_cast<std::int64_t>(random() % 5)) == 0);
    for (std::size_t position = 0; position < expected.size(); ++position) {
      CHECK(first_difference(std::get<Tensor>(arguments[first_out + position]),
                             std::get<Tensor>(expected[position]), trial.exact) == "");
    }
  }
}

}  // namespace

Tensor random_tensor(std::mt19937& random, DType dtype, std::span<const std::int64_t> shape,
                     Data data) {
  Tensor tensor = Tensor::empty(dtype, shape);
  fill(random, tensor, data);
  return tensor;
}

void check_group(const Group& group, const Trial& trial) {
  CAPTURE(group.parameters);
  CAPTURE(group.body);
  std::mt19937 random(1);
  const auto check_variant = [&](bool dense, const Processor& processor) {
    CAPTURE(dense);
    CAPTURE(processor.name);
    const KernelRig rig(group, dense, processor);
    for (const auto& sizes : trial.sizes) {
      check_call(random, rig, random_arguments(random, rig.parameters(sizes), trial.data, dense),
                 trial, dense);
    }
  };
  check_variant(true, {});
  if (trial.everywhere) {
    check_variant(false, {});
    check_variant(true, runnable_processors().back());
    for (const Processor& processor : imitated_processors()) {
      check_variant(true, processor);
    }
  }
}

}  // namespace hostjit::testing
