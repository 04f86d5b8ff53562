// The input is a byte, a program's text, a zero byte, and its weights file. If the first byte is
// odd, the text is given the right checksums, since a fuzzer would never get past them.
#include "engine/saved_text.hpp"
#include "hostjit/error.hpp"
#include "hostjit/files.hpp"
#include "inputs.hpp"
#include "jit/digest.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hostjit;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t end = input.find('\0', 1);
  if (end == std::string_view::npos || test::may_leave_folder(input.substr(0, end))) {
    return 0;
  }
  std::string text(input.substr(1, end - 1));
  const std::string_view weights = input.substr(end + 1);
  test::fuzz_file("w.safetensors", weights);
  try {
    if (data[0] % 2 == 1) {
      Manifest manifest;
      manifest.weights_file = "w.safetensors";
      manifest.weights_checksum = jit::checksum(weights);
      manifest.attached["state"] = "w";
      text = seal("w.hir", manifest, text);
    }
    Attachments attachments;
    // Printing reads every weight, and so shows one that lies outside its file.
    load(test::fuzz_file("w.hir", text), "", attachments).text();
  } catch (const ProgramError&) {
    return 0;
  }
  return 0;
}
