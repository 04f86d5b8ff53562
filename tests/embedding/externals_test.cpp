#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "embedding/ledger.hpp"

namespace hostjit::test {
namespace {

std::int64_t count_of(const Datum& tensor) { return std::get<Tensor>(tensor).element_count(); }

// Goes wrong if its result overlaps its argument, or if either has gaps.
void reverse(const ExternalCall& call) {
  const float* from = data_of(call.arguments[0]);
  std::reverse_copy(from, from + count_of(call.arguments[0]), data_of(call.results[0]));
}

// Adds argument 1, reversed, to argument 0.
void accumulate(const ExternalCall& call) {
  const std::int64_t count = count_of(call.arguments[0]);
  for (std::int64_t index = 0; index < count; ++index) {
    data_of(call.arguments[0])[index] += data_of(call.arguments[1])[count - 1 - index];
  }
}

// The elements, twice over; their sum times argument 1; their count; whether argument 2 is false.
void describe(const ExternalCall& call) {
  const Floats all = values(call.arguments[0]);
  std::ranges::copy(all, std::ranges::copy(all, data_of(call.results[1])).out);
  call.results[0] =
      std::accumulate(all.begin(), all.end(), 0.0) * std::get<double>(call.arguments[1]);
  call.results[2] = std::int64_t{std::ssize(all)};
  call.results[3] = !std::get<bool>(call.arguments[2]);
}

const std::string declarations = R"(
  extern @reverse(%x: f32[N]) -> (f32[N])
  extern @accumulate(inout %t: f32[N], %x: f32[N]) -> (%t)
  extern @describe(%x: f32[A, B], %k: f64, %c: bool) -> (f64, f32[2*A*B], i64, bool) pure
)";

Options with_functions() {
  return {.functions = {{"reverse", reverse}, {"accumulate", accumulate}, {"describe", describe}}};
}

TEST_CASE("external functions see row-major tensors that overlap nothing that they write") {
  struct Case {
    const char* body;
    Floats result;
    Floats written;
  };
  const Case cases[] = {
      {"%r = call @reverse(%x)", {40, 30, 20, 10}, {1, 2, 3, 4}},
      {"%v = slice(%x, step=2) %r = call @reverse(%v)", {30, 10}, {1, 2, 3, 4}},
      {"call @reverse(%t, out=%t) %r = neg(%t)", {-4, -3, -2, -1}, {4, 3, 2, 1}},
      {"%v = slice(%t, step=2) %w = slice(%x, step=2) call @reverse(%w, out=%v) %r = copy(%v)",
       {30, 10},
       {30, 2, 10, 4}},
      {"%r = neg(%t) %u = call @accumulate(%t, %t)", {-1, -2, -3, -4}, {5, 5, 5, 5}},
      {"%a = neg(%t) %u = call @accumulate(%t, %x) %b = neg(%t) %r = sub(%a, %b)",
       {40, 30, 20, 10},
       {41, 32, 23, 14}},
      {"%v = slice(%t, step=2) %u = call @accumulate(%v, %v) store(%u, 9.0, 0) %r = copy(%u)",
       {9, 4},
       {9, 2, 4, 4}},
      {"%r = copy(%t) store(%r, 0.0, 0) %u = call @accumulate(%t, %x) copy(%r, out=%t)",
       {0, 2, 3, 4},
       {0, 2, 3, 4}},
      {"%a = neg(%x) %r = copy(%a) %u = call @accumulate(%a, %t) store(%r, 0.0, 0)",
       {0, -20, -30, -40},
       {1, 2, 3, 4}},
      {"%a = neg(%x) %r = call @accumulate(%a, %t)", {-6, -17, -28, -39}, {1, 2, 3, 4}},
      {"%r = for %i in range(0, 3, 1) carry(%a = %x) { %b = call @reverse(%a) %c = call "
       "@accumulate(%b, %t) yield %c }",
       {49, 38, 27, 16},
       {1, 2, 3, 4}},
      {"%m = reshape(%x, shape=[2, -1]) %p = permute(%m, dims=[1, 0]) %s, %twice, %n, %c = call "
       "@describe(%p, 0.5, false) assert(%c) %v = slice(%twice, stop=%n + 1) %r = add(%v, %s)",
       {60, 80, 70, 90, 60},
       {1, 2, 3, 4}},
  };
  for (const Case& each : cases) {
    INFO(std::string(each.body));
    const Program program = parse(declarations + "func @main(%x: f32[N], inout %t: f32[N]) {" +
                                  each.body + " return %r }");
    CHECK(parse(program.text()).text() == program.text());
    const Program lowered = parse(run_passes(program, pass_names()).text());
    for (const Options& options : all_ways(with_functions())) {
      const Executable f = compile(options.engine == Engine::jit ? program : lowered, options);
      for (const Executable& way :
           {f, compile(program, {.engine = Engine::interp, .functions = options.functions})}) {
        const Tensor t = floats({4}, {1, 2, 3, 4});
        CHECK(values(way({floats({4}, {10, 20, 30, 40}), t})[0]) == each.result);
        CHECK(values(t) == each.written);
        CHECK(way.stats().live_bytes == 0);
      }
    }
  }
}

TEST_CASE("a strided function gets the tensor itself, and an alias is the argument") {
  const Program program = parse(R"(
    extern @look(%x: f32[N]) -> (%x) strided
    func @main(%x: f32[N]) { %y = call @look(%x) return %y })");
  const Tensor base = floats({4}, {1, 2, 3, 4});
  const Tensor backwards = strided(base, 3, {2}, {-2});
  const auto look = [&](const ExternalCall& call) {
    CHECK(data_of(call.arguments[0]) == backwards.data());
    CHECK(std::get<Tensor>(call.results[0]).strides()[0] == -2);
    CHECK(call.stream == &base);
    CHECK(call.parameters[0].name == "x");
  };
  for (const Options& options : all_ways({.functions = {{"look", look}}})) {
    const std::vector<Datum> arguments{backwards};
    const Datum result =
        compile(program, options).call(arguments, {.stream = const_cast<Tensor*>(&base)})[0];
    CHECK(data_of(result) == backwards.data());
  }
}

TEST_CASE("calls keep their order and number, unless they are pure") {
  const std::string body = R"(
    func @main(%n: i64) {
      %unused = call @note(1)
      %a = call @note(2)
      %b = call @note(2)
      for %i in range(0, %n, 1) { %c = call @note(3) }
      %s = add(%a, %b)
      return %s
    })";
  Sizes seen;
  const auto note = [&](const ExternalCall& call) {
    seen.push_back(std::get<std::int64_t>(call.results[0] = call.arguments[0]));
  };
  const auto calls = [&](const std::string& effects, const Options& options) {
    seen.clear();
    const Program program = parse("extern @note(%k: i64) -> i64 " + effects + body);
    CHECK(std::get<std::int64_t>(compile(program, options)({2L})[0]) == 4);
    return seen;
  };
  for (const Options& options : all_ways({.functions = {{"note", note}}})) {
    CHECK(calls("", options) == Sizes{1, 2, 2, 3, 3});
  }
  CHECK(calls("pure", {.functions = {{"note", note}}}) == Sizes{2});
}

TEST_CASE("a function that fails ends the call at its place, with nothing leaked") {
  const std::string text = R"(
    extern @f(%x: f32[N], %i: i64) -> (f32[N], i64)
    func @main(%x: f32[N]) {
      %y = for %i in range(0, 5, 1) carry(%a = %x) {
        %b = neg(%a)
        %c, %k = call @f(%b, %i) // here
        yield %c
      }
      return %y
    })";
  const std::pair<ExternalFunction, const char*> cases[] = {
      {[](const ExternalCall&) { throw std::out_of_range("no {0} luck"); }, "no {0} luck"},
      {[](const ExternalCall&) { throw 7; }, "it threw something that is no std::exception"},
      {[](const ExternalCall& call) { call.results[1] = 0.5; }, "result 1 must be i64"},
      {[](const ExternalCall& call) { call.results[0] = call.arguments[0]; },
       "result 0 must be filled, not replaced"},
  };
  const auto ledger = std::make_shared<Ledger>();
  for (const auto& each : cases) {
    const auto third_time = [&](const ExternalCall& call) {
      std::get<std::int64_t>(call.arguments[1]) == 2 ? each.first(call) : reverse(call);
    };
    for (const Options& options :
         all_ways({.allocator = ledger, .functions = {{"f", third_time}}})) {
      const std::string message =
          refusal<RunError>([&] { compile(parse(text), options)({floats({2}, {1, 2})}); });
      check_contains(message, marked_place(text));
      check_contains(message, std::string("@f failed: ") + each.second);
      CHECK(ledger->live == 0);
    }
  }
  CHECK(ledger->requests > 0);
}

TEST_CASE("a declaration's sizes are checked before the function runs") {
  const Program program = parse(R"(
    extern @pairs(%x: f32[2*N + 2], %y: f32[N], %k: i64) -> (f32[%k])
    func @main(%x: f32[A], %y: f32[B], %k: i64) { %r = call @pairs(%x, %y, %k) return %r })");
  const auto zeros = [](std::int64_t size) { return floats({size}, Floats(size)); };
  for (const Options& options : all_ways({.functions = {{"pairs", [](const ExternalCall&) {}}}})) {
    const Executable f = compile(program, options);
    const auto error = [&](std::int64_t x, std::int64_t y, std::int64_t k) {
      return refusal<ArgumentError>([&] { f({zeros(x), zeros(y), k}); });
    };
    CHECK(count_of(f({zeros(6), zeros(2), 3L})[0]) == 3);
    check_contains(error(5, 1, 0), "%x of @pairs must be f32[2*N + 2]");
    check_contains(error(0, 0, 0), "%x of @pairs must be f32[2*N + 2]");
    check_contains(error(6, 3, 0), "but %x is f32[A] (6 is not 8)");
    check_contains(error(6, 2, -1), "a size cannot be negative");
  }
}

TEST_CASE("a wrong declaration or call is refused") {
  const auto in_main = [](const std::string& body) {
    return declarations + "func @main(%x: f32[N], %m: f64[2], inout %t: f32[N]) {" + body + "}";
  };
  const std::pair<std::string, const char*> cases[] = {
      {"extern @f() -> (f32[?])", "must follow from the arguments"},
      {"extern @f() -> (f32[N])", "N is not a size symbol"},
      {"extern @f(inout %t: f32[2]) pure", "a pure function cannot have an inout"},
      {"extern @f(%k: i64) -> (%k)", "only a tensor can be both"},
      {"extern @f(%k: i64, %k: i64)", "%k is already defined"},
      {"extern @f() extern @f()", "@f is already declared"},
      {in_main("call @other()"), "no `extern @other(…)` stands above this"},
      {in_main("call(%x)"), "expected the name of an extern"},
      {in_main("%r = call @reverse()"), "@reverse takes 1 argument, but is given 0"},
      {in_main("%r = call @reverse(%m)"), "%x of @reverse must be f32[N], but %m is f64[2]"},
      {in_main("%r = call @reverse(1.0)"), "%x of @reverse must be f32[N]"},
      {in_main("call @reverse(%x)"), "this call has 1 result, but 0 are named"},
      {in_main("%r = call @reverse(%x) : f32[N]"), "takes its types from the declaration"},
      {in_main("call @reverse(%x, out=[%t, %t])"), "makes 1 tensor, but out= names 2"},
      {in_main("call @reverse(%t, out=%x)"), "write to the argument %x"},
      {in_main("%r = call @accumulate(%x, %t)"), "write to the argument %x"},
      {in_main("%a = neg(%x) %r = call @accumulate(%a, %t) dealloc(%a) return %r"),
       "use after free"},
      {in_main("%r = launch @reverse(%x, grid=[1], block=[])"), "one to three sizes"},
      {in_main("%r = launch @reverse(%x, grid=[N], block=[1])"), "launch needs a CUDA device"},
      {"extern @f() func @main() { call @f() }", "no function named 'f' was given"},
  };
  for (const auto& each : cases) {
    check_contains(refusal<ProgramError>([&] { compile(parse(each.first), with_functions()); }),
                   each.second);
  }
}

TEST_CASE("a function is bound by name at each compilation, also after a save") {
  Builder builder;
  const Value x = builder.parameter("x", "f32[N]");
  const char* declaration = "@f(%x: f32[N]) -> (f32[N])";
  const Value y = builder.add_call(declaration, {builder.add_call(declaration, {x})[0]})[0];
  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     ("hostjit-externals-" + std::to_string(getpid()) + ".hir");
  builder.finish({y}).save(path);
  const Program loaded = load(path);
  std::filesystem::remove(path);
  CHECK(occurrences(loaded.text(), "extern @f(%x: f32[N]) -> (f32[N])\n") == 1);
  for (const float step : {1.0F, 10.0F}) {
    const auto add_step = [step](const ExternalCall& call) {
      *data_of(call.results[0]) = *data_of(call.arguments[0]) + step;
    };
    const Executable f = compile(loaded, {.functions = {{"f", add_step}}});
    CHECK(values(f({floats({1}, {5})})[0]) == Floats{5 + 2 * step});
  }

  Builder other;
  other.add_call("@f()", {});
  check_contains(refusal([&] { other.add_call("@f() pure", {}); }), "differs from the earlier");
}

}  // namespace
}  // namespace hostjit::test
