#include "cuda/kernel_trial.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <hostjit/hostjit.hpp>
#include <iterator>
#include <limits>
#include <random>
#include <sstream>

namespace hostjit::test {
namespace {

std::string with_sizes(const std::string& text, const Sizes& sizes) {
  std::string result;
  for (const char letter : text) {
    result += sizes.contains(letter) ? std::to_string(sizes.at(letter)) : std::string(1, letter);
  }
  return result;
}

Executable compile_on(const std::string& device, const std::string& parameters, std::string body) {
  std::ranges::replace(body, ';', '\n');
  Options options;
  options.device = device;
  options.engine = device == "cpu" ? Engine::interp : Engine::jit;
  options.cuda.checked = true;
  return compile(parse("func @f(" + parameters + ") {\n" + body + "\n}"), options);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) {
    return tensor.clone();
  }
  std::string shape;
  for (const std::int64_t size : tensor.shape()) {
    shape += (shape.empty() ? "" : ", ") + std::to_string(size);
  }
  const Executable cast =
      compile_on("cpu", "%x: " + std::string(name_of(tensor.dtype())) + "[" + shape + "]",
                 "%y = cast(%x, dtype=" + std::string(name_of(dtype)) + "); return %y");
  return std::get<Tensor>(cast({tensor}).front());
}

template <typename T>
std::span<T> elements(const Tensor& dense) {
  return {static_cast<T*>(dense.data()), static_cast<std::size_t>(dense.element_count())};
}

Tensor random_tensor(std::mt19937& random, DType dtype, const std::vector<std::int64_t>& shape,
                     bool awkward) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array special{
      0.0, -0.0, 4.5, 4.5, infinity, -infinity, std::numeric_limits<double>::quiet_NaN()};
  const Tensor values = Tensor::empty(DType::f64, shape);
  // About two a row, so that some rows have none.
  const auto rarity = static_cast<std::size_t>(shape.empty() ? 0 : shape.back()) / 2 + 2;
  std::uniform_real_distribution<double> uniform(-2, 2);
  for (double& value : elements<double>(values)) {
    if (dtype > DType::bf16) {
      value = static_cast<double>(random() % 5);
    } else {
      value = awkward && random() % rarity == 0 ? special.at(random() % special.size())
                                                : uniform(random);
    }
  }
  return converted(values, dtype);
}

// `parameters` has its sizes written out.
std::vector<Datum> random_arguments(std::string parameters, bool awkward) {
  std::ranges::replace_if(parameters, [](char each) { return each == ',' || each == '['; }, ' ');
  std::mt19937 random(static_cast<unsigned>(parameters.size()));
  std::vector<Datum> arguments;
  std::istringstream text(parameters);
  for (std::string parameter; std::getline(text, parameter, ']');) {
    std::istringstream words(parameter.substr(parameter.find(':') + 1));
    std::string dtype;
    words >> dtype;
    const std::vector<std::int64_t> shape(std::istream_iterator<std::int64_t>(words), {});
    arguments.emplace_back(
        random_tensor(random, dtype_named(dtype).value_or(DType::f32), shape, awkward));
  }
  return arguments;
}

// Empty if there is none. Long sums are allowed the error of a random walk.
std::string first_difference(const Tensor& actual, const Tensor& expected, std::int64_t terms) {
  if (actual.dtype() != expected.dtype() || !std::ranges::equal(actual.shape(), expected.shape())) {
    return "the types differ";
  }
  constexpr std::array tolerances{1e-5, 1e-12, 2e-3, 1.6e-2};
  const auto kind = static_cast<std::size_t>(expected.dtype());
  const double relative = kind < tolerances.size() ? tolerances.at(kind) : 0;
  const double absolute = relative == 0 ? 0 : std::min(relative, 2e-7) * std::sqrt(terms);
  const Tensor got = converted(actual, DType::f64);
  const Tensor wanted = converted(expected, DType::f64);
  for (std::size_t index = 0; index < elements<double>(got).size(); ++index) {
    const double left = elements<double>(got)[index];
    const double right = elements<double>(wanted)[index];
    const bool agree = std::isfinite(right)
                           ? std::abs(left - right) <= absolute + relative * std::abs(right)
                           : left == right || (std::isnan(left) && std::isnan(right));
    if (!agree) {
      std::ostringstream text;
      text.precision(10);
      text << "element " << index << " is " << left << ", not " << right;
      return text.str();
    }
  }
  return {};
}

void check_sizes(const KernelTrial& trial, const std::string& parameters, const std::string& body,
                 std::span<const Sizes> all_sizes) {
  CAPTURE(parameters);
  CAPTURE(body);
  const Executable device = compile_on("cuda", parameters, body);
  const Executable oracle = compile_on("cpu", parameters, body);
  for (const Sizes& sizes : all_sizes) {
    const std::string given = with_sizes(trial.parameters, sizes);
    CAPTURE(given);
    const std::vector<Datum> arguments = random_arguments(given, trial.awkward);
    const std::vector<Datum> expected = oracle(arguments);
    std::vector<Datum> actual;
    REQUIRE_NOTHROW(actual = device(arguments));
    const std::int64_t terms =
        arguments.empty() ? 0 : std::get<Tensor>(arguments.front()).element_count();
    for (std::size_t result = 0; result < expected.size(); ++result) {
      CHECK(first_difference(std::get<Tensor>(actual[result]), std::get<Tensor>(expected[result]),
                             std::max<std::int64_t>(terms, 100)) == "");
    }
  }
}

}  // namespace

void check_symbolic(const KernelTrial& trial) {
  check_sizes(trial, trial.parameters, trial.body, trial.sizes);
}

void check_static(const KernelTrial& trial) {
  for (const Sizes& sizes : trial.sizes) {
    check_sizes(trial, with_sizes(trial.parameters, sizes), with_sizes(trial.body, sizes),
                {&sizes, 1});
  }
}

}  // namespace hostjit::test
