#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "embedding/ledger.hpp"

namespace hostjit::test {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

const char* const counter = R"(
  extern @pause()
  func @f(inout %total: f32[1], %step: f64) {
    %before = copy(%total)
    call @pause()
    add(%before, %step, out=%total)
    return %total
  })";

Executable counting(Engine engine, ExternalFunction pause) {
  return compile(parse(counter), {.engine = engine, .functions = {{"pause", std::move(pause)}}})
      .with_state({{"total", floats({1}, {100})}});
}

TEST_CASE("a loop stops at its back edge, with nothing leaked") {
  const char* const loops[] = {
      "%k = while carry(%k = 0) { cond true } do { %j = add(%k, 1) yield %j }",
      "for %i in range(0, %n, 1) { store(%t, 1.0, 0) }",
      "for %i in range(0, %n, 1) { for %j in range(0, N, 1) { store(%t, 1.0, %j) } }",
      "for %i in range(0, 60, 1) { for %j in range(0, 60, 1) { for %k in range(0, 60, 1) { for %l "
      "in range(0, 60, 1) { for %m in range(0, 60, 1) { for %o in range(0, 60, 1) { store(%t, "
      "1.0, 0) } } } } } }",
      "%r = for %i in range(%n, 0, -1) carry(%a = %t) { %b = tanh(%a) yield %b } copy(%r, out=%t)",
  };
  const auto ledger = std::make_shared<Ledger>();
  const std::vector<Datum> arguments{floats({2}, {1, 2}), std::int64_t{1} << 62};
  for (const char* loop : loops) {
    const std::string text = std::string("func @f(inout %t: f32[N], %n: i64) { %held = neg(%t)\n") +
                             loop + " // here\nreturn %held }";
    for (const Options& options : all_ways({.allocator = ledger})) {
      const Executable f = compile(parse(text), options);
      const auto stopped = [&](const CallOptions& how) {
        return refusal<CancelledError>([&] { f.call(arguments, how); });
      };
      int polls = 0;
      check_contains(stopped({.should_stop = [&] { return ++polls == 3; }}), marked_place(text));
      check_contains(stopped({.deadline = Clock::now() + 2ms}), "passed its deadline");
      std::stop_source source;
      const std::jthread stopper([&] {
        std::this_thread::sleep_for(2ms);
        source.request_stop();
      });
      check_contains(stopped({.stop_token = source.get_token()}), "was cancelled");
    }
    CHECK(ledger->live == 0);
  }
}

TEST_CASE("a call with no loop stops between its kernels") {
  const Program program = parse(R"(func @f(inout %done: f32[1], %x: f32[N, N]) {
    %a = matmul(%x, %x)
    %b = matmul(%a, %a)
    %c = matmul(%b, %b)
    store(%done, 1.0, 0)
    return %c
  })");
  for (const Engine engine : both_engines) {
    const std::int64_t side = engine == Engine::jit ? 512 : 150;
    const Tensor done = floats({1}, {0});
    const std::vector<Datum> arguments{done, floats({side, side}, Floats(side * side, 0))};
    int polls = 0;
    CHECK_THROWS_AS(compile(program, {.engine = engine})
                        .call(arguments, {.should_stop = [&] { return ++polls == 2; }}),
                    CancelledError);
    CHECK(values(done) == Floats{0});
  }
}

TEST_CASE("the assertions that a function starts with explain a size that does not fit") {
  const Program program = parse(R"(func @f(%x: f32[N], %table: f32[4]) {
    %fits = le(N, 4)
    assert(%fits, message="at most four")
    %part = slice(%table, dim=0, stop=N)
    %y = add(%x, %part)
    return %y
  })");
  for (const Engine engine : both_engines) {
    const Executable f = compile(program, {.engine = engine});
    const auto refused = [&](std::int64_t size, std::int64_t table) {
      return refusal<ArgumentError>(
          [&] { f({floats({size}, Floats(size)), floats({table}, Floats(table))}); });
    };
    check_contains(refused(5, 4), "at most four");
    check_contains(refused(5, 3), "%table");
  }
}

TEST_CASE("a call that is cancelled already does not start") {
  const Tensor t = floats({1}, {1});
  const std::vector<Datum> arguments{t};
  const Executable f = compile(parse("func @f(inout %t: f32[1]) { neg(%t, out=%t) }"));
  CHECK_THROWS_AS(f.call(arguments, {.deadline = Clock::now()}), CancelledError);
  CHECK(values(t) == Floats{1});
  f.call(arguments, {.deadline = Clock::now() + 1h});
  CHECK(values(t) == Floats{-1});
}

TEST_CASE("errors and statistics belong to each caller") {
  const Executable f = compile(
      parse("func @f(%n: i64, %i: i64) { %t = full(1.0) : f32[%n] %v = load(%t, %i) return %v }"));
  const auto run = [&](std::int64_t size) {
    bool own = true;
    for (int round = 0; round < 200; ++round) {
      const std::string message = refusal([&] { f({size, size}); });
      own = own && occurrences(message, std::to_string(size)) > 0;
      f({size, 0L});
      std::this_thread::yield();
      own = own && f.stats().peak_bytes == 4 * size;
    }
    return own;
  };
  auto first = std::async(std::launch::async, run, 1024);
  auto second = std::async(std::launch::async, run, 4096);
  CHECK(first.get());
  CHECK(second.get());
  CHECK(f.stats().peak_bytes == 0);
}

TEST_CASE("calls that change an executable's state run one at a time, and a clone starts afresh") {
  for (const Engine engine : both_engines) {
    const Executable f = counting(engine, [](const ExternalCall&) { std::this_thread::yield(); });
    const Datum first = f({1.0})[0];
    {
      std::vector<std::jthread> callers(4);
      for (std::jthread& caller : callers) {
        caller = std::jthread([copy = f] {
          for (int round = 0; round < 100; ++round) {
            copy({1.0});
          }
        });
      }
    }
    CHECK(values(first) == Floats{101});
    CHECK(values(f.clone()({2.0})[0]) == Floats{102});
    CHECK(values(f.state("total")) == Floats{501});
    check_contains(refusal<ArgumentError>([&] { f({}); }), "takes 1 argument besides its state");
    check_contains(refusal([&] { f.with_state({{"step", floats({1}, {0})}}); }),
                   "no inout parameter");
    check_contains(refusal([&] { f.with_state({{"total", floats({2}, {0, 0})}}); }),
                   "must be f32[1], but is f32[2]");
  }
}

TEST_CASE("a caller that waits for its turn can be stopped, and cannot wait for itself") {
  std::function<void()> inside;
  const Executable f = counting(Engine::jit, [&](const ExternalCall&) { inside(); });
  const std::vector<Datum> one{1.0};
  inside = [&] {
    std::async(std::launch::async, [&] {
      CHECK_THROWS_AS(f.call(one, {.deadline = Clock::now() + 1ms}), CancelledError);
    }).get();
    check_contains(refusal([&] { f(one); }), "from inside its own call");
  };
  CHECK(values(f(one)[0]) == Floats{101});
}

// The sanitizers' own locks do not survive a fork among threads.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
bool holds_in_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(refusal([&] { _exit(claim() ? 0 : 1); }).empty() ? 2 : 3);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_CASE("a child of fork can call and compile, whatever the parent's other threads were doing") {
  const Program program =
      parse("func @f(%x: f32[N, N]) { %p = matmul(%x, %x) %s = sum(%p, dims=[1]) return %s }");
  const Executable f = compile(program, {.threads = 2});
  constexpr std::int64_t side = 128;
  const Tensor x = floats({side, side}, Floats(side * side, 1));
  const auto is_right = [&](const Executable& executable, const Tensor& input) {
    return data_of(executable({input})[0])[side - 1] == side * side;
  };
  REQUIRE(is_right(f, x));
  const auto keep_doing = [](const std::function<void()>& work) {
    return std::jthread([work](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        work();
      }
    });
  };
  const Tensor small = floats({1, 1}, {1});
  const std::jthread others[] = {keep_doing([&] { f({x}); }), keep_doing([&] { f({small}); }),
                                 keep_doing([&] { compile(program); })};
  for (int round = 0; round < 8; ++round) {
    CHECK(holds_in_child([&] {
      return is_right(f, x) &&
             (round % 4 != 0 || is_right(f, strided(x, 0, {side, side}, {1, side})));
    }));
    CHECK(is_right(f, x));
  }
}

TEST_CASE("a child of fork can use state that another thread had its turn at") {
  std::promise<void> entered;
  std::promise<void> forked;
  const pid_t parent = getpid();
  const Executable f = counting(Engine::jit, [&](const ExternalCall&) {
    if (getpid() == parent) {
      entered.set_value();
      forked.get_future().wait();
    }
  });
  const std::jthread caller([&] { f({1.0}); });
  entered.get_future().wait();
  CHECK(holds_in_child([&] { return *data_of(f({5.0})[0]) == 105; }));
  forked.set_value();
}
#endif

}  // namespace
}  // namespace hostjit::test
