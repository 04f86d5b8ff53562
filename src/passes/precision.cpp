#include "passes/precision.hpp"

#include <fmt/format.h>

#include <sstream>

#include "hostjit/error.hpp"

namespace hostjit::passes {
namespace {

std::string trimmed(std::string text) {
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  return text.erase(text.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace

std::vector<PrecisionRule> precision_rules(std::string_view text) {
  std::vector<PrecisionRule> rules;
  std::istringstream parts{std::string(text)};
  for (std::string part; std::getline(parts, part, ',');) {
    const std::size_t sign = part.rfind('=');
    const std::string given = trimmed(part.substr(sign + 1));
    std::string name = given;
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const bool is_fine = name == "int8/32";
    rules.push_back({sign == std::string::npos ? "*" : trimmed(part.substr(0, sign)),
                     is_fine ? Format::int8 : format_named(name),
                     is_fine ? Quantized::subgroup : Quantized::default_group});
    if (rules.back().format.value_or(Format::whole) == Format::whole && name != "exact") {
      throw ProgramError(
          fmt::format("precision must be one of exact, int8, int4, bf16, but is '{}'", given));
    }
  }
  return rules;
}

}  // namespace hostjit::passes
