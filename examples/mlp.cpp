// Makes one small network twice, from text and with the builder, and runs both at two batch sizes.
#include <cstdint>
#include <hostjit/hostjit.hpp>
#include <iostream>
#include <vector>

namespace {

using Shape = std::vector<std::int64_t>;

hostjit::Program from_text(const hostjit::Tensor& hidden, const hostjit::Tensor& output) {
  constexpr const char* text = R"(
    func @mlp(%x: f32[B, 2]) -> (f32[B, 1]) {
      %hidden = constant(name="hidden") : f32[2, 2]
      %output = constant(name="output") : f32[1, 2]
      %h = linear(%x, %hidden)
      %a = relu(%h)
      %y = linear(%a, %output)
      return %y
    })";
  return hostjit::parse(text, {.weights = {{"hidden", hidden}, {"output", output}}});
}

hostjit::Program from_builder(const hostjit::Tensor& hidden, const hostjit::Tensor& output) {
  hostjit::Builder builder("mlp");
  const hostjit::Value x = builder.parameter("x", "f32[B, 2]");
  const hostjit::Value h = builder.add("linear", {x, builder.constant(hidden)});
  const hostjit::Value a = builder.add("relu", {h});
  return builder.finish({builder.add("linear", {a, builder.constant(output)})});
}

// The network's weights make it compute |a - b| for each pair.
bool gives_distances(const hostjit::Executable& network, std::vector<float> pairs,
                     const std::vector<float>& expected) {
  const hostjit::Tensor x(hostjit::DType::f32, pairs.data(), Shape{std::ssize(pairs) / 2, 2});
  const auto y = std::get<hostjit::Tensor>(network({x})[0]);
  const auto* first = static_cast<const float*>(y.data());
  const std::vector<float> distances(first, first + y.element_count());
  for (const float distance : distances) {
    std::cout << distance << ' ';
  }
  std::cout << '\n';
  return distances == expected;
}

}  // namespace

int main() {
  try {
    std::vector<float> differences{1, -1, -1, 1};
    std::vector<float> ones{1, 1};
    const hostjit::Tensor hidden(hostjit::DType::f32, differences.data(), Shape{2, 2});
    const hostjit::Tensor output(hostjit::DType::f32, ones.data(), Shape{1, 2});
    for (const auto& program : {from_text(hidden, output), from_builder(hidden, output)}) {
      std::cout << program.text();
      const hostjit::Executable network = hostjit::compile(program);
      if (!gives_distances(network, {5, 3}, {2}) ||
          !gives_distances(network, {0, 1, 4, 4, -2, 7}, {1, 0, 9})) {
        return 1;
      }
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
