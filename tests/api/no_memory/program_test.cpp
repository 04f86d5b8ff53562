// A program of its own, since it replaces `operator new`.
#include <cstdlib>
#include <new>

#include "api/data.hpp"

namespace {

// How many more allocations succeed; all of them, if negative.
long& allocations_left() {
  static long left = -1;
  return left;
}

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  long& left = allocations_left();
  if (left == 0) {
    return nullptr;
  }
  left -= left > 0 ? 1 : 0;
  return std::malloc(bytes + 1);
}

void* operator new(std::size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace hostjit::test {
namespace {

bool succeeds_with(long allocations, const std::function<void()>& work) {
  bool succeeded = true;
  allocations_left() = allocations;
  try {
    work();
  } catch (const std::bad_alloc&) {
    succeeded = false;
  }
  allocations_left() = -1;
  return succeeded;
}

Program sample() { return parse("func @f(%x: f32[N, M]) { %a = exp(%x) %y = neg(%x) return %y }"); }

TEST_CASE("copying, moving, swapping, clearing and rolling back need no memory") {
  const Program source = sample();
  Program target = parse("func @g() { return }");
  CHECK(succeeds_with(0, [&] {
    target = source;
    const Rollback guard(target);
    Program other = std::move(target);
    swap(other, target);
    target.clear();
  }));
  CHECK(target.text() == source.text());
}

TEST_CASE("an edit that runs out of memory, at any point, changes nothing") {
  const auto doubled = [](Builder& in, Value value) {
    return in.add("concat", {value, value}, "dim=0");
  };
  const std::function<void(Program&, Value)> edits[] = {
      [&](Program& program, Value a) { replace(program, {a}, doubled); },
      [&](Program& program, Value a) { erase(program, {a}); },
      [&](Program& program, Value a) { program = segment(program, {a}, {a}); },
      [&](Program& program, Value a) {
        append(program,
               [&](Builder& in, const auto&) { return Builder::Operands{doubled(in, a)}; });
      }};
  for (const auto& edit : edits) {
    Program expected = sample();
    edit(expected, value_named(expected, "a"));
    Program program = sample();
    const Value a = value_named(program, "a");
    long allocations = 0;
    for (; !succeeds_with(allocations, [&] { edit(program, a); }); ++allocations) {
      REQUIRE(program.text() == sample().text());
      REQUIRE(name_of(program, a) == "%a");
    }
    CHECK(allocations > 10);
    CHECK(program.text() == expected.text());
  }
}

}  // namespace
}  // namespace hostjit::test
