#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "embedding/ledger.hpp"
#include "hostjit/hostjit.h"

namespace hostjit::test {
namespace {

using ExecutableHandle = std::unique_ptr<hostjit_executable, void (*)(hostjit_executable*)>;

ExecutableHandle compiled(const char* text, const hostjit_compile_options* options = nullptr) {
  hostjit_program* program = nullptr;
  hostjit_executable* executable = nullptr;
  REQUIRE(hostjit_program_parse(text, nullptr, &program) == HOSTJIT_OK);
  REQUIRE(hostjit_compile(program, options, &executable) == HOSTJIT_OK);
  hostjit_program_free(program);
  return {executable, hostjit_executable_free};
}

struct Vector {
  explicit Vector(Floats elements) : data(std::move(elements)), size(std::ssize(data)) {}

  hostjit_value value() const { return {HOSTJIT_TENSOR, {.tensor = &tensor}}; }

  Floats data;
  std::int64_t size;
  DLTensor tensor{data.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0};
};

Floats elements(const hostjit_value& value) {
  const DLTensor& tensor = *value.as.tensor;
  return values(Tensor(DType::f32, tensor.data, {tensor.shape, 1}, {tensor.strides, 1}));
}

void check_failure(hostjit_status status, hostjit_status wanted, const char* message) {
  CHECK(status == wanted);
  check_contains(hostjit_last_error(), message);
}

TEST_CASE("a program is parsed, copied, saved and loaded, and its results outlive everything") {
  const Vector weight({10, 20});
  const hostjit_named_tensor weights[] = {{"w", &weight.tensor}};
  const hostjit_parse_options parsing{sizeof(parsing), "f", nullptr, weights, 1};
  hostjit_program* program = nullptr;
  REQUIRE(hostjit_program_parse("func @g() {} func @f(%x: f32[2], %k: i64, %r: f64, %c: bool) { %w "
                                "= constant(name=\"w\") : f32[2] "
                                "%y = add(%x, %w) %m = gt(%x, 2.0) return %y, %m, %k, %r, %c }",
                                &parsing, &program) == HOSTJIT_OK);
  hostjit_program* copy = nullptr;
  REQUIRE(hostjit_program_copy(program, &copy) == HOSTJIT_OK);
  hostjit_program_free(program);
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("hostjit-c-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  REQUIRE(hostjit_program_save(copy, (folder / "f.hir").c_str()) == HOSTJIT_OK);
  hostjit_program_free(copy);
  REQUIRE(hostjit_program_load((folder / "f.hir").c_str(), nullptr, &program) == HOSTJIT_OK);
  std::filesystem::remove_all(folder);
  char* text = nullptr;
  REQUIRE(hostjit_program_text(program, &text) == HOSTJIT_OK);
  check_contains(text, "%y = add(%x, %w)");
  std::free(text);

  Ledger ledger;
  const hostjit_allocator allocator{
      [](void* self, const hostjit_request* request) {
        return static_cast<Ledger*>(self)->allocate({request->bytes, request->alignment});
      },
      [](void* self, void* memory, const hostjit_request*) {
        static_cast<Ledger*>(self)->release(memory, {});
      },
      &ledger};
  const hostjit_compile_options compiling{.struct_size = sizeof(compiling),
                                          .allocator = &allocator};
  hostjit_executable* executable = nullptr;
  REQUIRE(hostjit_compile(program, &compiling, &executable) == HOSTJIT_OK);
  hostjit_program_free(program);
  Vector x({0, 1, 2, 3});
  std::int64_t stride = 2;
  x.size = 2;
  x.tensor.strides = &stride;
  x.tensor.byte_offset = sizeof(float);
  const hostjit_value arguments[] = {x.value(),
                                     {HOSTJIT_I64, {.i64 = -7}},
                                     {HOSTJIT_F64, {.f64 = 0.5}},
                                     {HOSTJIT_BOOL, {.boolean = true}}};
  std::array<hostjit_value, 5> results{};
  CHECK(hostjit_executable_result_count(executable) == 5);
  REQUIRE(hostjit_call(executable, arguments, 4, results.data(), 5, nullptr) == HOSTJIT_OK);
  hostjit_stats stats{.struct_size = offsetof(hostjit_stats, allocations), .allocations = -1};
  CHECK(hostjit_executable_stats(executable, &stats) == HOSTJIT_OK);
  CHECK(stats.kernels > 0);
  CHECK(stats.allocations == -1);
  hostjit_executable_free(executable);

  CHECK(elements(results[0]) == Floats{11, 23});
  CHECK(results[1].as.tensor->dtype.code == 6);
  CHECK(results[2].as.i64 == -7);
  CHECK(results[3].as.f64 == 0.5);
  CHECK(results[4].as.boolean);
  CHECK(ledger.live == 2);
  hostjit_values_release(results.data(), results.size());
  hostjit_values_release(results.data(), results.size());
  CHECK(ledger.live == 0);
}

TEST_CASE("each failure has its status, and a message for the thread that had it") {
  hostjit_program* program = nullptr;
  check_failure(hostjit_program_parse("func", nullptr, &program), HOSTJIT_PROGRAM_ERROR,
                "<text>:1:5");
  check_failure(hostjit_program_parse(nullptr, nullptr, &program), HOSTJIT_ARGUMENT_ERROR,
                "is null");
  check_failure(hostjit_program_parse("", nullptr, nullptr), HOSTJIT_ARGUMENT_ERROR, "is null");
  check_failure(hostjit_program_load("no/such.hir", nullptr, &program), HOSTJIT_PROGRAM_ERROR,
                "such.hir");
  CHECK(program == nullptr);

  const ExecutableHandle f =
      compiled("func @f(%x: f32[N]) { %v = item(%x) %c = gt(%v, 0.0) assert(%c) }");
  const auto call_with = [&](const std::function<void(DLTensor&)>& spoil) {
    Vector x({-1});
    spoil(x.tensor);
    const hostjit_value argument = x.value();
    return hostjit_call(f.get(), &argument, 1, nullptr, 0, nullptr);
  };
  const std::pair<std::function<void(DLTensor&)>, const char*> cases[] = {
      {[](DLTensor& x) { x.dtype.bits = 64; }, "argument %x must be f32[N], but is f64[1]"},
      {[](DLTensor& x) { x.dtype.lanes = 4; }, "argument 0 has a dtype that hostjit lacks"},
      {[](DLTensor& x) { x.ndim = -1; }, "argument 0 has rank -1"},
      {[](DLTensor& x) { x.shape = nullptr; }, "argument 0 has no shape"},
      {[](DLTensor& x) { x.shape[0] = -1; }, "argument 0: the shape [-1] is negative"},
      {[](DLTensor& x) { x.data = nullptr; }, "argument 0 has no data"},
      {[](DLTensor& x) { x.byte_offset = 1; }, "not aligned"},
      {[](DLTensor& x) { x.device.device_type = kDLMetal; }, "device type 8"},
  };
  for (const auto& [spoil, message] : cases) {
    check_failure(call_with(spoil), HOSTJIT_ARGUMENT_ERROR, message);
  }
  hostjit_value result{};
  check_failure(hostjit_call(f.get(), nullptr, 0, &result, 1, nullptr), HOSTJIT_ARGUMENT_ERROR,
                "has 0 results");
  check_failure(hostjit_call(nullptr, nullptr, 0, nullptr, 0, nullptr), HOSTJIT_ARGUMENT_ERROR,
                "is null");
  const hostjit_status status = call_with([](DLTensor&) {});
  std::thread([] { hostjit_cancel_token_create(nullptr); }).join();
  check_failure(status, HOSTJIT_RUN_ERROR, "an assertion failed");
}

TEST_CASE("programs share a store of weights, and take a precision") {
  const Vector weight(std::vector<float>(std::size_t{16} * 128, 0.5F));
  std::int64_t shape[] = {16, 128};
  DLTensor matrix = weight.tensor;
  matrix.ndim = 2;
  matrix.shape = shape;
  matrix.strides = nullptr;
  const hostjit_named_tensor named{"w", &matrix};
  hostjit_weights* store = nullptr;
  REQUIRE(hostjit_weights_create(&named, 1, &store) == HOSTJIT_OK);
  const hostjit_parse_options parsing{.struct_size = sizeof(parsing), .store = store};
  hostjit_program* program = nullptr;
  REQUIRE(hostjit_program_parse(
              R"(func @f(%x: f32[128]) { %w = constant(name="w") %y = linear(%x, %w) return %y })",
              &parsing, &program) == HOSTJIT_OK);
  hostjit_weights_free(store);
  for (const auto& [precision, row_bytes] :
       {std::pair{"exact", 512}, {"bf16", 256}, {"int8", 132}, {"int4", 76}}) {
    const hostjit_compile_options options{.struct_size = sizeof(options), .precision = precision};
    hostjit_executable* executable = nullptr;
    REQUIRE(hostjit_compile(program, &options, &executable) == HOSTJIT_OK);
    const Vector x(std::vector<float>(128, 3));
    const hostjit_value argument = x.value();
    hostjit_value result{};
    REQUIRE(hostjit_call(executable, &argument, 1, &result, 1, nullptr) == HOSTJIT_OK);
    CHECK(static_cast<const float*>(result.as.tensor->data)[15] == doctest::Approx(128 * 3 * 0.5));
    hostjit_stats stats{.struct_size = sizeof(stats)};
    REQUIRE(hostjit_executable_stats(executable, &stats) == HOSTJIT_OK);
    CHECK(stats.weight_bytes == 16 * row_bytes);
    hostjit_values_release(&result, 1);
    hostjit_executable_free(executable);
  }
  hostjit_program_free(program);
}

TEST_CASE("options from an older or a newer header work, unless they ask for what is not here") {
  const ExecutableHandle f = compiled("func @f() {}");
  struct {
    hostjit_call_options options;
    std::int64_t newer;
  } grown{{.timeout_ns = -1}, 0};
  const auto call_with_size = [&](std::size_t size) {
    grown.options.struct_size = size;
    return hostjit_call(f.get(), nullptr, 0, nullptr, 0, &grown.options);
  };
  CHECK(call_with_size(offsetof(hostjit_call_options, timeout_ns)) == HOSTJIT_OK);
  check_failure(call_with_size(sizeof(grown)), HOSTJIT_CANCELLED, "deadline");
  grown.options.timeout_ns = INT64_MAX;
  CHECK(call_with_size(sizeof(grown)) == HOSTJIT_OK);
  grown.newer = 1;
  check_failure(call_with_size(sizeof(grown)), HOSTJIT_ARGUMENT_ERROR, "newer than hostjit");
  check_failure(call_with_size(0), HOSTJIT_ARGUMENT_ERROR, "struct_size");
}

TEST_CASE("a C function gets its user data and the stream, and can fail or cancel") {
  hostjit_cancel_token* token = nullptr;
  REQUIRE(hostjit_cancel_token_create(&token) == HOSTJIT_OK);
  const auto next = [](void* user_data, const hostjit_external_call* call) {
    CHECK(call->stream == user_data);
    const std::int64_t number = call->arguments[0].as.i64;
    if (number == 1000) {
      hostjit_cancel(static_cast<hostjit_cancel_token*>(user_data));
    } else if (number == -2) {
      std::snprintf(call->message, call->message_capacity, "too low");
    }
    call->results[0].as.i64 = number + 1;
    return number < 0 ? 42 : 0;
  };
  const hostjit_function functions[] = {{"next", next, token}};
  const hostjit_compile_options compiling{
      .struct_size = sizeof(compiling), .functions = functions, .function_count = 1};
  const ExecutableHandle f = compiled(
      "extern @next(%k: i64) -> i64 func @f(%k: i64) { %r = for %i in range(0, 3, 1) carry(%a = "
      "%k) { %b = call @next(%a) yield %b } return %r }",
      &compiling);
  const hostjit_call_options calling{
      .struct_size = sizeof(calling), .stream = token, .cancel_token = token};
  hostjit_value result{};
  const auto from = [&](std::int64_t start) {
    const hostjit_value argument{HOSTJIT_I64, {.i64 = start}};
    return hostjit_call(f.get(), &argument, 1, &result, 1, &calling);
  };
  CHECK(from(5) == HOSTJIT_OK);
  CHECK(result.as.i64 == 8);
  check_failure(from(-1), HOSTJIT_RUN_ERROR, "@next failed: it returned 42");
  check_failure(from(-2), HOSTJIT_RUN_ERROR, "@next failed: too low");
  check_failure(from(999), HOSTJIT_CANCELLED, "was cancelled");
  hostjit_cancel_token_free(token);
}

TEST_CASE("a program lists its parameters and results") {
  hostjit_program* program = nullptr;
  REQUIRE(hostjit_program_parse("func @f(inout %ids: i64[B, 4], %scale: f64) { %score = "
                                "cast(%ids, dtype=f32) return %score, 3 }",
                                nullptr, &program) == HOSTJIT_OK);
  CHECK(hostjit_program_parameter_count(program) == 2);
  CHECK(hostjit_program_result_count(program) == 2);
  hostjit_port port{};
  const auto text = [&] { return std::string(port.name) + ": " + port.type; };
  REQUIRE(hostjit_program_parameter(program, 0, &port) == HOSTJIT_OK);
  CHECK(text() == "ids: i64[B, 4]");
  CHECK((port.kind == HOSTJIT_TENSOR && port.is_inout));
  CHECK((port.dtype.code == kDLInt && port.dtype.bits == 64));
  REQUIRE(hostjit_program_parameter(program, 1, &port) == HOSTJIT_OK);
  CHECK((port.kind == HOSTJIT_F64 && !port.is_inout));
  REQUIRE(hostjit_program_result(program, 0, &port) == HOSTJIT_OK);
  CHECK(text() == "score: f32[B, 4]");
  REQUIRE(hostjit_program_result(program, 1, &port) == HOSTJIT_OK);
  CHECK(text() == ": i64");
  CHECK(hostjit_program_result(program, 2, &port) == HOSTJIT_ARGUMENT_ERROR);
  CHECK(hostjit_program_parameter(program, 0, nullptr) == HOSTJIT_ARGUMENT_ERROR);
  CHECK(hostjit_program_parameter_count(nullptr) == 0);
  hostjit_program_free(program);
}

TEST_CASE("arguments are passed by name, in any order") {
  const Vector initial({100});
  const hostjit_named_tensor state{"t", &initial.tensor};
  hostjit_executable* stateful = nullptr;
  REQUIRE(hostjit_executable_with_state(
              compiled("func @f(%a: f32[1], inout %t: f32[1], %b: f32[1]) { %d = sub(%a, %b) %y = "
                       "add(%d, %t) return %y }")
                  .get(),
              &state, 1, &stateful) == HOSTJIT_OK);
  const ExecutableHandle f(stateful, hostjit_executable_free);
  const Vector one({1});
  const Vector ten({10});
  const hostjit_value arguments[] = {one.value(), ten.value()};
  hostjit_value result{};
  const auto call_with = [&](std::vector<const char*> names) {
    const hostjit_call_options calling{.struct_size = sizeof(calling),
                                       .argument_names = names.data()};
    return hostjit_call(f.get(), arguments, names.size(), &result, 1, &calling);
  };
  REQUIRE(call_with({"b", "%a"}) == HOSTJIT_OK);
  CHECK(elements(result) == Floats{109});
  hostjit_values_release(&result, 1);
  check_failure(call_with({"a", "a"}), HOSTJIT_ARGUMENT_ERROR, "%a is given twice");
  check_failure(call_with({"a", "c"}), HOSTJIT_ARGUMENT_ERROR, "no argument %c");
  check_failure(call_with({"a"}), HOSTJIT_ARGUMENT_ERROR, "%b is missing");
  check_failure(call_with({"a", nullptr}), HOSTJIT_ARGUMENT_ERROR, "is null");
}

TEST_CASE("state, clones and result buffers work from C") {
  const Vector initial({1, 2});
  const hostjit_named_tensor state{"t", &initial.tensor};
  hostjit_executable* first = nullptr;
  hostjit_executable* second = nullptr;
  REQUIRE(hostjit_executable_with_state(
              compiled("func @f(inout %t: f32[N]) { add(%t, %t, out=%t) %y = neg(%t) return %y }")
                  .get(),
              &state, 1, &first) == HOSTJIT_OK);
  const Vector out({0, 0});
  const DLTensor* const buffers[] = {&out.tensor};
  const hostjit_call_options calling{.struct_size = sizeof(calling), .result_buffers = buffers};
  hostjit_value result{};
  const auto step = [&](const hostjit_executable* executable) {
    REQUIRE(hostjit_call(executable, nullptr, 0, &result, 1, &calling) == HOSTJIT_OK);
    hostjit_values_release(&result, 1);
    return out.data;
  };
  CHECK(step(first) == Floats{-2, -4});
  REQUIRE(hostjit_executable_clone(first, &second) == HOSTJIT_OK);
  CHECK(step(first) == Floats{-4, -8});
  hostjit_executable_free(first);
  CHECK(step(second) == Floats{-2, -4});
  REQUIRE(hostjit_executable_state(second, "t", &result) == HOSTJIT_OK);
  hostjit_executable_free(second);
  CHECK(elements(result) == Floats{2, 4});
  hostjit_values_release(&result, 1);
}

}  // namespace
}  // namespace hostjit::test
