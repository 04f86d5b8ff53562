// A small tensor framework over hostjit. Its operators trace into IR, and it adds an operation that
// hostjit lacks: the median of each row.
#include <algorithm>
#include <cstdint>
#include <hostjit/hostjit.hpp>
#include <iostream>
#include <string>
#include <vector>

namespace {

// What the framework's users compute with.
struct Array {
  hostjit::Builder* trace;
  hostjit::Value value;
};

Array apply(const char* operation, const Array& left, const Array& right) {
  return {left.trace, left.trace->add(operation, {left.value, right.value})};
}

Array operator-(const Array& left, const Array& right) { return apply("sub", left, right); }
Array operator*(const Array& left, const Array& right) { return apply("mul", left, right); }

class Framework {
 public:
  using Operation = std::function<Array(const Array&)>;

  // `signature` is the shape rule and the effects, as after `extern @name` in IR text.
  Operation define(const std::string& name, const std::string& signature,
                   hostjit::ExternalFunction body) {
    options_.functions[name] = std::move(body);
    return [declaration = "@" + name + signature](const Array& x) {
      return Array{x.trace, x.trace->add_call(declaration, {x.value}).front()};
    };
  }

  hostjit::Executable jit(const std::string& input_type, const Operation& model) const {
    hostjit::Builder trace;
    const Array output = model({&trace, trace.parameter("x", input_type)});
    return hostjit::compile(trace.finish({output.value}), options_);
  }

 private:
  hostjit::Options options_;
};

void row_medians(const hostjit::ExternalCall& call) {
  const auto& x = std::get<hostjit::Tensor>(call.arguments[0]);
  auto* medians = static_cast<float*>(std::get<hostjit::Tensor>(call.results[0]).data());
  const std::int64_t columns = x.shape()[1];
  if (columns == 0) {
    throw std::invalid_argument("an empty row has no median");
  }
  for (std::int64_t row = 0; row < x.shape()[0]; ++row) {
    const float* first = static_cast<const float*>(x.data()) + row * columns;
    std::vector<float> values(first, first + columns);
    std::ranges::nth_element(values, values.begin() + columns / 2);
    medians[row] = values[values.size() / 2];
  }
}

bool run() {
  Framework framework;
  const auto median =
      framework.define("median", "(%x: f32[R, C]) -> (f32[R, 1]) pure", row_medians);
  // The operation is pure, so its two calls become one.
  const hostjit::Executable spread =
      framework.jit("f32[B, N]", [&](const Array& x) { return (x - median(x)) * (x - median(x)); });
  std::cout << spread.program().text();

  std::vector<float> input{1, 9, 4, 7, 5, 6};
  const std::vector<std::int64_t> shape{2, 3};
  const auto result = std::get<hostjit::Tensor>(
      spread({hostjit::Tensor(hostjit::DType::f32, input.data(), shape)}).front());
  const std::span output(static_cast<const float*>(result.data()), input.size());
  std::ranges::for_each(output, [](float value) { std::cout << value << ' '; });
  std::cout << '\n';
  return std::ranges::equal(output, std::vector<float>{9, 25, 0, 1, 1, 0});
}

}  // namespace

int main() {
  try {
    return run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
