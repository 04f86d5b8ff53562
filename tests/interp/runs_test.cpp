// Control flow, errors and the memory model.
#include <doctest/doctest.h>

#include <limits>

#include "hostjit/error.hpp"
#include "interp/interpreter.hpp"
#include "text/parser.hpp"

namespace hostjit::interp {
namespace {

constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
const Settings complete{.deallocs_are_complete = true};

struct Run {
  std::vector<Datum> results;
  Stats stats;

  std::int64_t integer() const { return std::get<std::int64_t>(results.at(0)); }
  std::int64_t* data(std::size_t position) const {
    return static_cast<std::int64_t*>(std::get<Tensor>(results.at(position)).data());
  }
};

// The body starts on line 2.
Run run_body(const std::string& body, std::int64_t n, const Settings& settings = {},
             const std::string& types = "i64") {
  const auto function = text::parse("func @main(%n: i64) -> (" + types + ") {\n" + body + "\n}");
  Run done;
  done.results = run(*function, std::vector<Datum>{n}, settings, done.stats);
  return done;
}

template <typename Exception>
std::string message_of(const std::string& body, std::int64_t n, const Settings& settings = {}) {
  try {
    run_body(body + "\nreturn %n", n, settings);
  } catch (const Exception& error) {
    return error.what();
  }
  return "no error";
}

TEST_CASE("loops count their trips, up to the ends of i64") {
  const auto trips = [](const std::string& range, std::int64_t n) {
    return run_body("%r = for %i in range(" + range +
                        ") carry(%k = 0) {\n%j = add(%k, 1)\nyield %j\n}\nreturn %r",
                    n)
        .integer();
  };
  CHECK(trips("0, %n, 3", 10) == 4);
  CHECK(trips("0, %n, 1", -5) == 0);
  CHECK(trips("%n, 0, -2", 5) == 3);
  CHECK(trips("%n - 3, %n, 2", most) == 2);
  CHECK(trips("1, %n, %n", most) == 1);
  CHECK(trips("-2, %n, %n", -most) == 1);
}

TEST_CASE("a while loop swaps what it carries") {
  const std::string fibonacci = R"(
    %x, %y = while carry(%a = 0, %b = 1) {
      %more = lt(%a, %n)
      cond %more
    } do {
      %c = add(%a, %b)
      yield %b, %c
    }
    return %x)";
  CHECK(run_body(fibonacci, 0).integer() == 0);
  CHECK(run_body(fibonacci, 100).integer() == 144);
}

TEST_CASE("a fault of the data is a RunError with its place") {
  struct Case {
    const char* body;
    std::int64_t n;
    const char* message;
  };
  for (const Case& each : {
           Case{"%a = add(%n, 0)\n%b = rem(1, %a)", 0, "division by zero"},
           Case{"%a = arange(3)\n%b = floordiv(%a, %n)", 0, "division by zero"},
           Case{"%a = full(%n) : i64[2]\n%b = index_select(%a, %a)", -1,
                "index -1 is out of range"},
           Case{"%a = full(%n) : i64[2]\n%b = index(%a, %a)", -3, "index -3 is out of range"},
           Case{"%a = add(%n, 0)\nfor %i in range(0, 1, %a) {\n}", 0, "step"},
           Case{"%a = eq(%n, 1)\nassert(%a, message=\"not one\")", 0, "not one"},
           Case{"%a = alloc(order=[1, 0]) : u8[2, %n]\n%b = view(%a, shape=[-1])", 2, "viewed"},
           Case{"%a = add(%n, 0)\n%b = alloc() : f32[%a]", -1, "negative"},
           Case{"%a = add(%n, 0)\n%b = alloc() : f32[%a]", most / 2, "overflows"},
           Case{"%a = add(%n, 0)\n%b = alloca() : u8[%a, %a]", most / 2, "overflows"},
           Case{"%a = add(%n, 0)\n%b = alloc() : u8[%a]", 5000, "memory limit"},
       }) {
    const std::string message = message_of<RunError>(each.body, each.n, {.memory_limit = 4096});
    INFO(message);
    CHECK(message.starts_with("<text>:3:"));
    CHECK(message.find(each.message) < message.find('\n'));
  }
}

TEST_CASE("sizes that the arguments decide are refused first") {
  CHECK(message_of<ArgumentError>("%a = rem(1, %n)\n%b = alloc() : f32[%n - 1]", 0)
            .starts_with("<text>:3:"));
}

TEST_CASE("a misuse of memory is caught") {
  const std::string buffer = "%t = full(1) : i64[2]\n%v = slice(%t, start=1)\n";
  for (const auto& [body, message] : std::initializer_list<std::pair<std::string, std::string>>{
           {buffer + "dealloc(%t)\n%x = load(%v, 0)", "after its last dealloc"},
           {buffer + "dealloc(%t)\nfull(0, out=%v)", "after its last dealloc"},
           {buffer + "%u = retain(%t)\ndealloc(%t)\ndealloc(%u)\ndealloc(%t)", "freed twice"},
           {"%t = alloca_scope {\n%a = alloca() : i64[]\nyield %a\n}\nstore(%t, 1)", "its scope"},
           {"%t = constant(values=[1]) : i64[1]\nstore(%t, 2, 0)", "is written"},
       }) {
    INFO(body);
    CHECK(message_of<std::logic_error>(body, 0, complete).find(message) != std::string::npos);
  }
}

TEST_CASE("temporaries are counted, and results are not") {
  const std::string loop = R"(
    %first = full(1) : i64[16]
    %y = for %i in range(0, %n, 1) carry(%a = %first) {
      %b = add(%a, %a)
      yield %b
    }
    return %y)";
  const Run implicit = run_body(loop, 10, {}, "i64[16]");
  CHECK(implicit.data(0)[15] == 1024);
  CHECK(implicit.stats.allocations == 10);
  CHECK(implicit.stats.peak_bytes == 3 * 128);
  CHECK(implicit.stats.live_bytes == 0);
  CHECK(run_body(loop, 0, {}, "i64[16]").stats.peak_bytes == 0);
  CHECK(run_body(loop, 10, complete, "i64[16]").stats.live_bytes == 10 * 128);
}

TEST_CASE("an operation reads its operands before it writes over them") {
  const Run shifted = run_body(R"(
    %t = arange(3)
    %from = slice(%t, stop=-1)
    %to = slice(%t, start=1)
    fused(out=[%to]) {
      %a = add(%from, 10)
      yield %a
    }
    add(%from, 100, out=%to)
    return %t)",
                               0, {}, "i64[3]");
  CHECK(std::vector(shifted.data(0), shifted.data(0) + 3) ==
        std::vector<std::int64_t>{0, 100, 110});
}

TEST_CASE("results in the arena are copied out, and still alias") {
  const Run done = run_body(R"(
    %t = alloc(offset=64*%n) : i64[4]
    arange(4, out=%t)
    %tail = slice(%t, start=2)
    return %tail, %t)",
                            3, {.follow_plan = true}, "i64[2], i64[4]");
  CHECK(done.data(0) == done.data(1) + 2);
  CHECK(done.data(0)[1] == 3);
  CHECK(done.stats.peak_bytes == 4 * 64);
}

TEST_CASE("an empty buffer in the arena may have a size that only the run knows") {
  const std::string body = "%m = rem(%n, 4)\n%t = alloc(offset=0) : f32[%m, 0]\nreturn %m";
  CHECK(run_body(body, 7, {.follow_plan = true}).integer() == 3);
}

TEST_CASE("following a wrong plan gives a wrong result") {
  const auto doubled = [](const std::string& place) {
    return run_body(
               "%one = full(1) : i64[]\n"
               "%y = for %i in range(0, %n, 1) carry(%a = %one) {\n"
               "%b = alloc(" +
                   place +
                   ") : i64[]\n"
                   "add(%a, %a, out=%b)\nyield %b\n}\n%r = item(%y)\nreturn %r",
               5, {.follow_plan = true})
        .integer();
  };
  CHECK(doubled("offset=0, copies=2") == 32);
  CHECK(doubled("offset=0") != 32);
}

TEST_CASE("a view of an argument has the argument's owner") {
  const auto function = text::parse(
      "func @main(%x: u8[2*N + 1]) -> (u8[N]) {\n%y = slice(%x, start=N + 1)\nreturn %y\n}");
  const Tensor x = Tensor::empty(DType::u8, std::vector<std::int64_t>{7});
  Stats stats;
  const auto y = std::get<Tensor>(run(*function, std::vector<Datum>{x}, {}, stats).at(0));
  CHECK(y.owner().get() == x.owner().get());
  CHECK(static_cast<char*>(y.data()) - static_cast<char*>(x.data()) == 4);
}

}  // namespace
}  // namespace hostjit::interp
