// Running a program on a GPU beside the interpreter, through the public interface.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "checks.hpp"
#include "cuda/census.hpp"
#include "hostjit/hostjit.hpp"

namespace hostjit::test {

using Shape = std::vector<std::int64_t>;

inline constexpr Device first_gpu{Device::Kind::cuda};

inline std::string listed(std::span<const std::int64_t> sizes) {
  std::string text;
  for (const std::int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  }
  return "[" + text + "]";
}

inline std::string type_of(const Tensor& tensor) {
  return std::string(name_of(tensor.dtype())) + listed(tensor.shape());
}

// A dense host tensor of that dtype.
inline Tensor converted(const Tensor& tensor, DType dtype) {
  const Program cast = parse("func @main(%x: " + type_of(tensor) + ") { %y = cast(%x, dtype=" +
                             std::string(name_of(dtype)) + ")\n return %y }");
  return std::get<Tensor>(compile(cast, {.engine = Engine::interp})({copy_to(tensor, {})})[0])
      .clone();
}

inline std::vector<double> doubles_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    const Tensor dense = converted(*tensor, DType::f64);
    const auto* first = static_cast<const double*>(dense.data());
    return {first, first + dense.element_count()};
  }
  return {std::holds_alternative<double>(datum) ? std::get<double>(datum)
          : std::holds_alternative<bool>(datum)
              ? std::get<bool>(datum)
              : static_cast<double>(std::get<std::int64_t>(datum))};
}

inline Tensor tensor_of(DType dtype, const Shape& shape, const std::vector<double>& values) {
  const Tensor tensor = Tensor::empty(DType::f64, shape);
  REQUIRE(std::ssize(values) == tensor.element_count());
  std::ranges::copy(values, static_cast<double*>(tensor.data()));
  return converted(tensor, dtype);
}

// Whole numbers from -3 to 3, whose sums of products are exact in any order.
inline Tensor small_numbers(DType dtype, const Shape& shape, unsigned seed = 1) {
  std::mt19937 random(seed);
  std::vector<double> values(Tensor(dtype, nullptr, shape).element_count());
  std::ranges::generate(values, [&] { return static_cast<double>(random() % 7) - 3; });
  return tensor_of(dtype, shape, values);
}

inline std::vector<Datum> on_gpu(std::vector<Datum> arguments) {
  for (Datum& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument)) {
      *tensor = copy_to(*tensor, first_gpu);
    }
  }
  return arguments;
}

// The first element that is further than `tolerance * (1 + |expected|)` away, or nothing.
inline std::string mismatch(const std::vector<double>& actual, const std::vector<double>& expected,
                            double tolerance) {
  if (actual.size() != expected.size()) {
    return "the sizes differ";
  }
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const double got = actual[index];
    const double wanted = expected[index];
    if (got != wanted && !(std::isnan(got) && std::isnan(wanted)) &&
        !(std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * (1 + std::abs(wanted)))) {
      return "element " + std::to_string(index) + " is " + std::to_string(got) + ", not " +
             std::to_string(wanted);
    }
  }
  return "";
}

// How one call on the GPU differs from the interpreter's, or nothing. The arguments are on the
// host, and are not written.
inline std::string difference_on_gpu(const Executable& executable,
                                     const std::vector<Datum>& arguments, double tolerance = 0) {
  const auto expected = compile(executable.program(), {.engine = Engine::interp})(arguments);
  try {
    const std::vector<Datum> results = executable(on_gpu(arguments));
    executable.check_calls();
    for (std::size_t position = 0; position < results.size(); ++position) {
      const auto* tensor = std::get_if<Tensor>(&results[position]);
      if (tensor != nullptr && type_of(*tensor) != type_of(std::get<Tensor>(expected[position]))) {
        return "a result is " + type_of(*tensor);
      }
      const std::string found =
          mismatch(doubles_of(results[position]), doubles_of(expected[position]), tolerance);
      if (!found.empty()) {
        return "result " + std::to_string(position) + ": " + found;
      }
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

inline Executable compiled_for_gpu(const std::string& text, const CudaOptions& options = {}) {
  return compile(parse(text), {.device = "cuda", .cuda = options});
}

}  // namespace hostjit::test
