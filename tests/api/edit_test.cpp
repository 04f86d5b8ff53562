#include <barrier>
#include <thread>

#include "api/data.hpp"
#include "api/folder.hpp"

namespace hostjit::test {
namespace {

using Operands = Builder::Operands;
using Values = Builder::Values;

// At x = [1, 2] and n = 2: a = [-1, -2], b = [-4, -8], y = [-3, -6].
Program sample() {
  return parse(R"(func @f(%x: f32[N], %n: i64) -> (f32[N]) {
    %a = neg(%x)
    %b = for %i in range(0, %n, 1) carry(%c = %a) {
      %d = add(%c, %c)
      yield %d
    }
    %y = add(%b, %x)
    return %y
  })");
}

Floats run(const Program& program, Engine engine = Engine::interp) {
  return values(compile(program, {.engine = engine})({floats({2}, {1, 2}), 2L})[0]);
}

Value scale(Program& program, double factor) {
  append(program, [&](Builder& builder, const Values& results) {
    return Operands{builder.add("mul", {results[0], factor})};
  });
  return statements(program).back().operands[0];
}

std::string stale_refusal(const Program& program, Value value) {
  return refusal<ProgramError>([&] { name_of(program, value); });
}

static_assert(std::is_nothrow_move_constructible_v<Program> &&
              std::is_nothrow_move_assignable_v<Program> && std::is_nothrow_swappable_v<Program>);

TEST_CASE("a program can be walked") {
  const Program program = sample();
  std::string walked;
  for (const Statement& statement : statements(program)) {
    walked += std::to_string(statement.depth) + statement.operation;
    for (const Values& group : {statement.operands, statement.arguments, statement.results}) {
      for (const Value value : group) {
        walked += name_of(program, value);
      }
      walked += ' ';
    }
  }
  CHECK(walked == "0neg%x  %a 0for%n%a %i%c %b 1add%c%c  %d 1yield%d   0add%b%x  %y 0return%y   ");
  CHECK(statements(program)[0].text == "%a = neg(%x)");
  CHECK(type_of(program, value_named(program, "%d")) == "f32[N]");
  check_contains(refusal([&] { value_named(program, "z"); }), "there is no value %z");
}

TEST_CASE("a copy prints the same, maps its values, counts names on, and is edited apart") {
  Program original = sample();
  const Value first = scale(original, 2);
  const std::string text = original.text();
  std::map<Value, Value> new_values;
  Program copy = copy_of(original, new_values);
  CHECK(copy.text() == text);
  CHECK(new_values.size() == 9);
  for (const auto& [before, after] : new_values) {
    CHECK(name_of(original, before) == name_of(copy, after));
    check_contains(stale_refusal(copy, before), "belongs to another program");
    check_contains(stale_refusal(original, after), "belongs to another program");
  }
  CHECK(name_of(original, first) == "%0");
  CHECK(name_of(copy, scale(copy, 5)) == "%1");
  CHECK(original.text() == text);
  CHECK(run(copy) == Floats{-30, -60});
  CHECK(run(original) == Floats{-6, -12});
}

TEST_CASE("values are replaced, in blocks too, and keep their handles") {
  Program program = sample();
  const Value x = value_named(program, "x");
  const Value a = value_named(program, "a");
  const Value y = value_named(program, "y");
  replace(program, {value_named(program, "d")},
          [&](Builder& builder, Value d) { return builder.add("add", {d, x}); });
  CHECK(run(program) == Floats{0, 0});
  check_contains(refusal([&] { erase(program, {a}); }), "%a cannot be erased: this for uses it");
  replace(program, {a, value_named(program, "n")},
          [&](Builder&, Value value) { return value == a ? Operand(x) : Operand(1L); });
  erase(program, {a});
  CHECK(run(program, Engine::jit) == Floats{4, 8});
  CHECK(occurrences(program.text(), "neg") == 0);
  CHECK(name_of(program, y) == "%y");
  check_contains(stale_refusal(program, a), "erased or rolled back");
}

TEST_CASE("a refused edit changes nothing") {
  Program program = sample();
  const Program other = program;
  const Value a = value_named(program, "a");
  std::optional<Builder> kept;
  const std::pair<std::function<Operand(Builder&, Value)>, const char*> edits[] = {
      {[&](Builder&, Value) { return value_named(other, "x"); }, "belongs to another program"},
      {[&](Builder&, Value) { return value_named(program, "y"); }, "defined further down"},
      {[](Builder& in, Value old) { return in.add("sum", {old}); }, "must have the same rank"},
      {[](Builder& in, Value old) { return in.add("cast", {old}, "dtype=f64"); }, "is declared"},
      {[](Builder& in, Value) { return in.parameter("p", "f32[N]"); }, "must come before"},
      {[](Builder& in, Value old) { return in.finish({old}), old; }, "not with finish"},
      {[](Builder& in, Value old) { return refusal([&] { in.add("no", {}); }), old; }, "refused"},
      {[&](Builder& in, Value) { return kept = std::move(in), 1.0; }, "must have the same rank"},
      {[&](Builder&, Value old) { return erase(program, {}), old; }, "in the middle of an edit"}};
  for (const auto& edit : edits) {
    check_contains(refusal<ProgramError>([&] { replace(program, {a}, edit.first); }), edit.second);
    CHECK(program.text() == other.text());
  }
  CHECK_THROWS_AS(kept->add("neg", {a}), ProgramError);
  check_contains(refusal([&] { erase(program, {value_named(program, "x")}); }), "no operation");
}

TEST_CASE("a builder's values are those of its program") {
  Builder builder;
  const Value x = builder.parameter("x", "f32[N]");
  Program program = builder.finish({builder.add("neg", {x})});
  append(program, [&](Builder& more, const Values&) {
    return Operands{more.add("full", {1.0}, "", "f32[size(" + more.name(x) + ", 0) + N]"), x};
  });
  check_contains(program.text(), "-> (f32[2*N], f32[N])");
}

TEST_CASE("a segment holds just what lies between its inputs and outputs") {
  const Program program = sample();
  const auto at = [&](const char* name) { return value_named(program, name); };
  const Program loop = segment(program, {at("a"), at("n")}, {at("b")});
  check_contains(loop.text(), "func @f(%a: f32[N], %n: i64) -> (f32[N]) {\n  %b = for");
  CHECK(run(loop) == Floats{4, 8});
  CHECK(run(segment(program, {at("x"), at("n")}, {at("y")})) == run(program));
  check_contains(refusal([&] { segment(program, {at("b")}, {at("y")}); }), "needs %x");
  check_contains(refusal([&] { segment(program, {at("a")}, {at("d")}); }), "lies in a block");

  const Program other = parse(R"(func @f(%x: f32[N, 2]) {
    %flat = reshape(%x, shape=[2*N])
    %a = neg(%flat)
    %b = reshape(%a, shape=[N, 2])
    %t = alloc() : f32[N, 2]
    neg(%x, out=%t)
    %c = neg(%t)
    return %b, %c
  })");
  const auto cut = [&](const char* input, const char* output) {
    return segment(other, {value_named(other, input)}, {value_named(other, output)}).text();
  };
  check_contains(cut("flat", "a"), "(%flat: f32[?])");
  check_contains(refusal([&] { cut("flat", "b"); }), "needs N");
  check_contains(refusal([&] { cut("t", "c"); }), "%t is written");
}

TEST_CASE("swaps and moves take values along, and touch no third program") {
  Program first = sample();
  const Program third = first;
  Program same_container = first;
  Program other_container = sample();
  for (Program* second : {&same_container, &other_container}) {
    const Value of_first = value_named(first, "y");
    const Value of_second = scale(*second, 3);
    const Floats before = run(first);
    swap(first, *second);
    CHECK(run(first) == Floats{-9, -18});
    CHECK(run(*second) == before);
    CHECK(name_of(*second, of_first) == "%y");
    CHECK(name_of(first, of_second) == "%0");
    check_contains(stale_refusal(first, of_first), "belongs to another program");
  }
  const Value y = value_named(first, "y");
  const Program moved = std::move(first);
  CHECK(name_of(moved, y) == "%y");
  // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move): that is what is tested
  CHECK(first.empty());
  check_contains(stale_refusal(first, y), "the program is empty");
  first = third;
  // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  CHECK(run(first) == Floats{-3, -6});
  CHECK(third.text() == sample().text());
}

TEST_CASE("copying, moving or swapping a program onto itself is harmless") {
  Program program = sample();
  Program& itself = program;
  const Value y = value_named(program, "y");
  program = itself;
  program = std::move(itself);
  swap(program, program);
  CHECK(name_of(program, y) == "%y");
  CHECK(run(program) == Floats{-3, -6});
}

TEST_CASE("programs may be cleared in any order") {
  std::vector<std::size_t> order{0, 1, 2};
  do {
    std::vector<Program> programs{sample(), {}, {}};
    scale(programs[1] = programs[0], 1);
    scale(programs[2] = programs[1], 1);
    for (const std::size_t position : order) {
      CHECK(run(programs[position]) == Floats{-3, -6});
      programs[position].clear();
      CHECK(programs[position].empty());
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE_FIXTURE(Folder, "a weight is shared, and released with its last user") {
  const auto mappings = [&] {
    return occurrences(read_file("/proc/self/maps"), (path / "m.safetensors").string());
  };
  Builder builder;
  const Value weight = builder.constant(floats({32}, Floats(32, 1)));
  builder.finish({builder.add("mul", {weight, builder.add("arange", {32L})}), weight})
      .save(path / "m.hir");
  for (const Engine engine : both_engines) {
    Program original = load(path / "m.hir");
    Program copy = original;
    scale(copy, 2);
    std::optional executable = compile(original, {.engine = engine});
    original.clear();
    CHECK(mappings() == 1);
    const Value constant = statements(copy)[0].results[0];
    replace(copy, {constant},
            [](Builder& in, Value) { return in.add("full", {1.0}, "", "f32[32]"); });
    erase(copy, {constant});
    CHECK(mappings() == 1);
    CHECK(values((*executable)({})[0])[31] == 31);
    executable.reset();
    CHECK(mappings() == 0);
  }
}

TEST_CASE("a guard undoes one program's edits and names, while another is edited") {
  Program program = sample();
  Program other = program;
  const Value y = value_named(program, "y");
  std::optional<Value> undone;
  {
    const Rollback outer(program);
    undone = scale(program, 2);
    scale(other, 3);
    Rollback inner(program);
    scale(program, 2);
    inner.commit();
    CHECK(run(program) == Floats{-12, -24});
  }
  CHECK(program.text() == sample().text());
  CHECK(run(other) == Floats{-9, -18});
  CHECK(name_of(program, y) == "%y");
  check_contains(stale_refusal(program, *undone), "erased or rolled back");
  {
    Rollback guard(program);
    CHECK(name_of(program, scale(program, 5)) == "%0");
    guard.commit();
  }
  check_contains(stale_refusal(program, *undone), "erased or rolled back");
  {
    const Rollback guard(program);
    other = std::move(program);
  }
  CHECK(run(program) == Floats{-15, -30});  // NOLINT(bugprone-use-after-move): it was put back
  // NOLINTNEXTLINE(bugprone-use-after-move)
  check_contains(stale_refusal(program, y), "belongs to another program");
}

TEST_CASE("eight threads copy, edit, roll back, compile, run and destroy in one container") {
  constexpr int count = 8;
  std::optional<Program> shared = sample();
  std::barrier copied(count, [&]() noexcept { shared.reset(); });
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int thread = 0; thread < count; ++thread) {
    threads.emplace_back([&, thread] {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `shared` goes next
      const Program own = *shared;
      copied.arrive_and_wait();
      for (int round = 0; round < 4; ++round) {
        Program program = own;
        const int repeats = 4 * thread + round + 1;
        {
          const Rollback guard(program);
          scale(program, 100);
        }
        // Each makes size expressions that the container has not seen.
        append(program, [&](Builder& builder, const Values& results) {
          const std::string type = "f32[" + std::to_string(repeats) + "*N]";
          const Value total = builder.add("sum", {builder.add("full", {0.5}, "", type)});
          return Operands{builder.add("mul", {results[0], total})};
        });
        const auto factor = static_cast<float>(repeats);
        CHECK(run(program, Engine::jit) == Floats{-3 * factor, -6 * factor});
      }
    });
  }
}

}  // namespace
}  // namespace hostjit::test
