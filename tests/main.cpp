#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int count, char** arguments) {
  // Tests exercise the compiler, and leave the user's cache alone.
  setenv("HOSTJIT_CACHE", "0", 1);
  return doctest::Context(count, arguments).run();
}
