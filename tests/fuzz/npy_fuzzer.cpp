// The first byte chooses the parameter's dtype, and the rest is a .npy file.
#include "cli/npy.hpp"
#include "hostjit/error.hpp"
#include "inputs.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hostjit;
  if (size == 0) {
    return 0;
  }
  const auto dtype = static_cast<DType>(data[0] % (static_cast<int>(DType::boolean) + 1));
  try {
    cli::read_npy(test::fuzz_file("input.npy", {reinterpret_cast<const char*>(data) + 1, size - 1}),
                  {"x", std::string(name_of(dtype)) + "[]", dtype, true, false});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
