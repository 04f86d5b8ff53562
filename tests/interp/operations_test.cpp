#include <doctest/doctest.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "interp/interpreter.hpp"
#include "interp/layout.hpp"
#include "text/parser.hpp"

namespace hostjit::interp {
namespace {

// Statements are separated by `;`, and the last gives the result.
std::string program_for(const std::string& operands, std::string body, const std::string& type) {
  const std::size_t split = body.rfind(';');
  body.insert(split == std::string::npos ? 0 : split + 1, "%result = ");
  if (split != std::string::npos) {
    body[split] = '\n';
  }
  return "func @main() -> (" + type + ") {\n" + operands + body + "\nreturn %result\n}";
}

void check_elements(const Tensor& tensor, const std::string& expected_text) {
  const double tolerance = tensor.dtype() == DType::f64 ? 1e-14 : 1e-6;
  std::istringstream words(expected_text);
  Cursor cursor(tensor);
  std::int64_t count = 0;
  for (std::string word; words >> word; ++count) {
    REQUIRE(count < tensor.element_count());
    const double expected = std::stod(word);
    const double actual = std::visit([](auto x) { return static_cast<double>(x); }, cursor.read());
    INFO("element ", count, " is ", actual);
    CHECK((std::isfinite(expected) ? std::abs(actual - expected) <= tolerance * std::abs(expected)
           : std::isnan(expected)  ? std::isnan(actual)
                                   : actual == expected));
  }
  CHECK(count == tensor.element_count());
}

TEST_CASE("operations give what PyTorch gives") {
  std::ifstream table("tests/interp/operations.txt");
  std::string operands;
  int cases = 0;
  for (std::string line; std::getline(table, line);) {
    if (line.starts_with('#')) {
      continue;
    }
    if (line.find('|') == std::string::npos) {
      operands += line + "\n";
      continue;
    }
    INFO(line);
    const std::string expected = line.substr(line.rfind('|') + 2);
    const std::size_t type_end = expected.find(']') + 1;
    const auto function = text::parse(
        program_for(operands, line.substr(0, line.find('|')), expected.substr(0, type_end)));
    Stats stats;
    check_elements(std::get<Tensor>(run(*function, {}, {}, stats).at(0)),
                   expected.substr(type_end));
    ++cases;
  }
  CHECK(cases > 100);
}

// Whether the addresses, in row-major order, are a linear function of the indices into `shape`.
bool some_strides_fit(const std::vector<std::byte*>& addresses, const Shape& shape) {
  std::size_t inner = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    const auto size = static_cast<std::size_t>(shape[dim]);
    for (std::size_t flat = 0; flat < addresses.size(); ++flat) {
      if (flat / inner % size != 0 &&
          addresses[flat] - addresses[flat - inner] != addresses[inner] - addresses[0]) {
        return false;
      }
    }
    inner *= size;
  }
  return true;
}

std::vector<std::byte*> addresses_of(const Tensor& tensor) {
  std::vector<std::byte*> addresses;
  for (Cursor cursor(tensor); std::ssize(addresses) < tensor.element_count();) {
    addresses.push_back(cursor.next());
  }
  return addresses;
}

TEST_CASE("a reshape is a view exactly when some strides can show it") {
  const std::vector<Shape> shapes{{2, 3, 2}, {1, 12, 1}, {4, 1, 3},
                                  {2, 2, 3}, {6, 2, 1},  {1, 2, 6}};
  const Shape steps{-2, -1, 0, 1, 2, 3, 6};
  std::vector<std::byte> memory(256);
  for (const Shape& from : shapes) {
    for (std::size_t choice = 0; choice < std::size_t{7} * 7 * 7; ++choice) {
      const Shape strides{steps[choice % 7], steps[choice / 7 % 7], steps[choice / 49]};
      const Tensor tensor(DType::u8, &memory[128], from, strides);
      const std::vector<std::byte*> addresses = addresses_of(tensor);
      for (const Shape& to : shapes) {
        const std::optional<Tensor> view = viewed(tensor, to);
        REQUIRE(view.has_value() == some_strides_fit(addresses, to));
        REQUIRE((!view || addresses_of(*view) == addresses));
      }
    }
  }
}

}  // namespace
}  // namespace hostjit::interp
