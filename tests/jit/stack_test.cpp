// No loop grows the stack, and no size overruns it.
#include <fmt/format.h>
#include <pthread.h>

#include <functional>

#include "api/data.hpp"

namespace hostjit::test {
namespace {

constexpr std::int64_t iterations = 100'000'000;

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{256} << 10U) == 0);
  pthread_t thread{};
  const auto start = [](void* argument) -> void* {
    (*static_cast<std::function<void()>*>(argument))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// Makes %v, which is %i, by way of an alloca. With %m = 16 it reads the slot that it wrote, which
// the compiler cannot know.
std::string through_alloca(std::string_view size) {
  return fmt::format(
      "%t = alloca() : i64[{}] %j = and(%i, 15) store(%t, %i, %j) %p = add(%i, %m) %k = and(%p, "
      "15) %v = load(%t, %k) ",
      size);
}

Program function(const std::string& body) {
  return parse("func @f(%n: i64, %m: i64) -> (i64) {" + body + " return %total }");
}

Program counted(const std::string& iteration) {
  return function("%total = for %i in range(0, %n, 1) carry(%sum = 0) {" + iteration +
                  "%next = add(%sum, %v) yield %next }");
}

// The program adds up the numbers below %n, with one alloca of 16 integers at a time.
void check_long_run(const Program& program, AllocaLowering lowering) {
  const Executable f = compile(program, {.alloca_lowering = lowering});
  on_small_stack([&] {
    CHECK(std::get<std::int64_t>(f({iterations, 16L})[0]) == iterations * (iterations - 1) / 2);
    CHECK(f.stats().peak_bytes == 16 * 8);
    CHECK(f.stats().allocations == 0);
  });
}

TEST_CASE("10^8 iterations with an alloca run on a stack of 256 KiB") {
  for (const char* size : {"16", "%m"}) {
    const std::string step = through_alloca(size);
    const Program programs[] = {
        counted(step),
        function("%total = for %o in range(0, %n, 1000) carry(%outer = 0) { %end = add(%o, 1000)"
                 "%part = for %i in range(%o, %end, 1) carry(%sum = %outer) {" +
                 step + "%next = add(%sum, %v) yield %next } yield %part }"),
        function("%count, %total = while carry(%i = 0, %sum = 0) { %more = lt(%i, %n) cond %more } "
                 "do {" +
                 step + "%next = add(%sum, %v) %i2 = add(%i, 1) yield %i2, %next }"),
        counted("%c = ge(%i, %m) %v = if %c { %r = alloca_scope {" + step +
                "yield %v } yield %r } else { yield %i }"),
    };
    for (const Program& program : programs) {
      check_long_run(program, AllocaLowering::hoist);
    }
  }
  check_long_run(counted(through_alloca("16")), AllocaLowering::stacksave);
}

TEST_CASE("each lowering uses its own intrinsics") {
  const auto intrinsics = [](const char* size, AllocaLowering lowering) {
    const std::string code =
        emit_code(counted(through_alloca(size)), CodeFormat::llvm, {.alloca_lowering = lowering});
    return std::vector{occurrences(code, "call void @llvm.lifetime.start"),
                       occurrences(code, "call void @llvm.lifetime.end"),
                       occurrences(code, "call ptr @llvm.stacksave"),
                       occurrences(code, "call void @llvm.stackrestore")};
  };
  CHECK(intrinsics("16", AllocaLowering::hoist) == std::vector{1, 1, 0, 0});
  CHECK(intrinsics("16", AllocaLowering::automatic) == std::vector{1, 1, 0, 0});
  CHECK(intrinsics("16", AllocaLowering::stacksave) == std::vector{0, 0, 1, 1});
  CHECK(intrinsics("%m", AllocaLowering::hoist) == std::vector{0, 0, 1, 1});
}

// The bytes of a painted stack that a call changes.
std::size_t stack_touched(const Executable& f) {
  constexpr std::size_t size = std::size_t{1} << 20U;
  const Tensor stack = Tensor::empty(DType::u8, Sizes{size});
  auto* bytes = static_cast<volatile unsigned char*>(stack.data());
  std::fill_n(bytes, size, 0xA5);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstack(&attributes, stack.data(), size) == 0);
  pthread_t thread{};
  const auto start = [](void* argument) -> void* {
    (*static_cast<const Executable*>(argument))({1L, 16L});
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, const_cast<Executable*>(&f)) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return size -
         static_cast<std::size_t>(
             std::find_if(bytes, bytes + size, [](unsigned char byte) { return byte != 0xA5; }) -
             bytes);
}

TEST_CASE("100 successive scopes of 4 KiB take a frame under 16 KiB") {
  const std::string scope = "alloca_scope { %t = alloca() : i64[512] full(%n, out=%t) }";
  const std::size_t baseline = stack_touched(compile(function("%total = neg(%n)")));
  for (const AllocaLowering lowering : {AllocaLowering::hoist, AllocaLowering::stacksave}) {
    const Executable f =
        compile(function(repeated(scope, 100) + "%total = neg(%n)"), {.alloca_lowering = lowering});
    CHECK(stack_touched(f) < baseline + 16 * 1024L);
    f({1L, 16L});
    CHECK(f.stats().peak_bytes == 4096);
  }
}

TEST_CASE("allocas past the stack budget come from the heap") {
  std::string many;
  for (int each = 0; each < 40; ++each) {
    many += fmt::format(
        "%s{0} = alloca() : i64[2048] full({0}, out=%s{0}) %d{0} = alloca() : i64[%m] full({0}, "
        "out=%d{0}) ",
        each);
  }
  const Program program = counted(many + "%a = load(%s39, 0) %b = load(%d7, -1) %v = add(%a, %b) ");
  for (const AllocaLowering lowering : {AllocaLowering::hoist, AllocaLowering::stacksave}) {
    const Executable f = compile(program, {.alloca_lowering = lowering});
    on_small_stack([&] {
      for (const std::int64_t size : {1, 2048, 100'000}) {
        CHECK(std::get<std::int64_t>(f({3L, size})[0]) == 3 * (39 + 7));
        CHECK(f.stats().peak_bytes == (2048 + size) * 8 * 40);
        CHECK(f.stats().live_bytes == 0);
      }
      for (const std::int64_t size : {-1L, INT64_MIN, 1L << 50, 1L << 61}) {
        CHECK_THROWS_AS(f({3L, size}), RunError);
      }
    });
  }
}

}  // namespace
}  // namespace hostjit::test
