// IR text is refused, or else prints as text that parses back to itself.
#include <stdexcept>

#include "hostjit/error.hpp"
#include "inputs.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hostjit;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (test::may_leave_folder(input)) {
    return 0;
  }
  const ParseOptions options{.file_name = test::fuzz_folder() / "input.hir"};
  std::string printed;
  try {
    printed = text::print(*text::parse(input, options));
  } catch (const ProgramError&) {
    return 0;
  }
  if (text::print(*text::parse(printed, options)) != printed) {
    throw std::logic_error("this does not print as it parses:\n" + printed);
  }
  return 0;
}
