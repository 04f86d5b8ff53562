#include "api/data.hpp"
#include "api/folder.hpp"

namespace hostjit::test {
namespace {

int executable_mappings() { return occurrences(read_file("/proc/self/maps"), " r-xp "); }

TEST_CASE("live executables do not each take mappings, of which a process has few") {
  constexpr int count = 40;
  const int before = executable_mappings();
  std::vector<Executable> executables;
  executables.reserve(count);
  for (int number = 0; number < count; ++number) {
    executables.push_back(compile(
        parse("func @f(%x: f32[1]) { %y = add(%x, " + std::to_string(number) + ".5) return %y }")));
  }
  // They fill whatever holes earlier tests left. Kept apart, they would take two each.
  CHECK(executable_mappings() - before < count);
  for (float expected = 1.5F; const Executable& executable : executables) {
    CHECK(values(executable({floats({1}, {1})})[0]) == Floats{expected++});
  }
}

}  // namespace
}  // namespace hostjit::test
