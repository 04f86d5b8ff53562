// Makes each request to the allocator fail in turn.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "engine/native.hpp"
#include "passes/pipeline.hpp"
#include "random/differential.hpp"
#include "text/parser.hpp"

namespace hostjit::testing {
namespace {

// Returns the number of failures that it injected.
std::int64_t fail_each_request(const Reference& reference, const Runner& run) {
  const Sample& sample = reference.sample();
  const Outcome& expected = reference.outcomes().front();
  CheckingAllocator& allocator = *reference.allocator();
  const auto call = [&] { return observe_call(sample, sample.calls.front(), run, allocator); };
  const std::int64_t requests = call().requests;
  for (std::int64_t request = 0; request < requests; ++request) {
    INFO("request ", request);
    allocator.fail_request(request);
    const Outcome failed = call();
    CHECK(failed.is_run_error);
    CHECK(failed.error.value_or("").find("memory") != std::string::npos);
    CHECK(failed.fault.value_or("") == "");
    CHECK(difference(expected, call()).value_or("") == "");
  }
  return requests;
}

std::int64_t fail_each_request_of_each_engine(const Reference& reference) {
  INFO(reference.sample().text);
  std::int64_t failures =
      fail_each_request(reference, reference.interpreter(reference.function(), {.threads = 1}));
  for (const bool with_planning : {true, false}) {
    INFO("planning: ", with_planning);
    const passes::FunctionPtr lowered =
        passes::run(reference.function(), reference.pipeline(with_planning));
    const NativeFunction native(*lowered, {.threads = 1, .allocator = reference.allocator()});
    failures += fail_each_request(
        reference,
        reference.interpreter(*lowered,
                              {.deallocs_are_complete = true, .follow_plan = true, .threads = 1}));
    failures += fail_each_request(reference, [&](std::span<const Datum> arguments, Stats& stats) {
      return native.call(arguments, {}, stats);
    });
  }
  return failures;
}

// Every size symbol and `i64` is 3, and every element 1.
Sample sample_for(const std::string& text) {
  const auto function = text::parse(text);
  Call call;
  for (const ir::Parameter& parameter : function->parameters()) {
    const ir::Type& type = parameter.value->type;
    if (!type.is_tensor) {
      call.arguments.emplace_back(type.dtype == DType::i64   ? Number(std::int64_t{3})
                                  : type.dtype == DType::f64 ? Number(3.0)
                                                             : Number(false));
      continue;
    }
    Call::View view{call.storages.size(), 0, {}, {}};
    for (const ir::Size size : type.shape) {
      view.shape.push_back(ir::evaluate(size, [](ir::SymbolId) { return 3; }));
    }
    const Tensor& storage = call.storages.emplace_back(Tensor::empty(type.dtype, view.shape));
    for (std::int64_t index = 0; index < storage.element_count(); ++index) {
      write_element(type.dtype,
                    static_cast<std::byte*>(storage.data()) + index * size_of(type.dtype), 1.0);
    }
    call.arguments.emplace_back(view);
  }
  return {text, {call}, true, std::vector<bool>(function->result_types().size())};
}

TEST_CASE("a random program survives the failure of any allocation") {
  std::int64_t failures = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    failures += fail_each_request_of_each_engine(Reference(generate(seed)));
  }
  CHECK(failures > 200);
}

TEST_CASE("each case survives the failure of any allocation") {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator("tests/cases"), {});
  std::ranges::sort(paths);
  std::int64_t failures = 0;
  for (const std::filesystem::path& path : paths) {
    if (path.extension() == ".hir" && !path.filename().string().starts_with("refuse")) {
      std::stringstream text;
      text << std::ifstream(path).rdbuf();
      failures += fail_each_request_of_each_engine(Reference(sample_for(text.str())));
    }
  }
  CHECK(failures > 200);
}

}  // namespace
}  // namespace hostjit::testing
