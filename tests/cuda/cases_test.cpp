// Each program in tests/cases does on a GPU what its comments say.
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "cuda/oracle.hpp"

namespace hostjit::test {
namespace {

using nlohmann::json;

struct StatedCall {
  json arguments;
  json results;  // null if it fails
};

std::vector<StatedCall> calls_in(const std::filesystem::path& path) {
  std::vector<StatedCall> calls;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("// args:")) {
      calls.push_back({json::parse(line.substr(line.find('['))), {}});
    } else if (line.starts_with("// results:")) {
      calls.back().results = json::parse(line.substr(line.find('[')));
    }
  }
  return calls;
}

Shape shape_of(const json& value) {
  Shape shape;
  for (const json* level = &value; level != nullptr && level->is_array();
       level = level->empty() ? nullptr : &level->front()) {
    shape.push_back(std::ssize(*level));
  }
  return shape;
}

void flatten(const json& value, std::vector<double>& numbers) {
  if (!value.is_array()) {
    numbers.push_back(value.is_boolean() ? value.get<bool>() : value.get<double>());
    return;
  }
  for (const json& part : value) {
    flatten(part, numbers);
  }
}

std::vector<double> numbers_in(const json& value) {
  std::vector<double> numbers;
  flatten(value, numbers);
  return numbers;
}

Datum argument_for(const Parameter& parameter, const json& value) {
  if (parameter.is_tensor) {
    return copy_to(tensor_of(parameter.dtype, shape_of(value), numbers_in(value)), first_gpu);
  }
  return parameter.dtype == DType::i64   ? Datum(value.get<std::int64_t>())
         : parameter.dtype == DType::f64 ? Datum(value.get<double>())
                                         : Datum(value.get<bool>());
}

// Hundreds of thousands of launches, or millions of elements.
bool is_long(const Executable& executable, const StatedCall& call) {
  return executable.stats().kernels > 0 &&
         std::ranges::any_of(call.arguments, [](const json& argument) {
           return argument.is_number_integer() && argument >= 100'000 && argument <= 100'000'000;
         });
}

void check_call(const Executable& executable, const StatedCall& call) {
  INFO(call.arguments.dump());
  std::vector<Datum> arguments;
  for (const Parameter& parameter : executable.program().parameters()) {
    arguments.push_back(argument_for(parameter, call.arguments.at(arguments.size())));
  }
  if (call.results.is_null()) {
    // The place in the program shows that this is its error, and not the driver's.
    check_contains(refusal([&] { executable(arguments); }), ".hir:");
  } else {
    const std::vector<Datum> results = executable(arguments);
    REQUIRE(results.size() == call.results.size());
    for (std::size_t position = 0; position < results.size(); ++position) {
      const json& expected = call.results[position];
      if (const auto* tensor = std::get_if<Tensor>(&results[position])) {
        CHECK(listed(tensor->shape()) == listed(shape_of(expected)));
      }
      CHECK(mismatch(doubles_of(results[position]), numbers_in(expected), 1e-5) == "");
    }
  }
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    CHECK(mismatch(doubles_of(arguments[position]), numbers_in(call.arguments[position]), 1e-7) ==
          "");
  }
  CHECK(executable.stats().live_bytes == 0);
}

TEST_CASE("every case gives its stated results, with and without graphs") {
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator("tests/cases"),
                                              {});
  // They take minutes: millions of launches, or of waits.
  const bool makes_long_calls = std::getenv("HOSTJIT_LONG_TESTS") != nullptr;
  std::size_t checked = 0;
  for (const std::filesystem::path& path : paths) {
    INFO(path.string());
    const std::vector<StatedCall> calls = calls_in(path);
    if (calls.empty()) {
      continue;
    }
    ++checked;
    for (const bool graphs : {false, true}) {
      CHECK(leaks_of([&] {
              const Executable executable = compile(
                  load(path), {.device = "cuda", .cuda = {.graphs = graphs, .checked = true}});
              for (const int round : graphs ? std::vector{0, 1, 2} : std::vector{0}) {
                for (const StatedCall& call : calls) {
                  if (!is_long(executable, call) || (round == 0 && makes_long_calls)) {
                    check_call(executable, call);
                  }
                }
              }
            }) == "");
    }
  }
  CHECK(checked >= 15);
}

}  // namespace
}  // namespace hostjit::test
