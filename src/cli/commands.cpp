#include "commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "arguments.hpp"
#include "display.hpp"
#include "files.hpp"
#include "hostjit/communicator.hpp"
#include "hostjit/files.hpp"
#include "hostjit/inspect.hpp"
#include "interrupt.hpp"
#include "page.hpp"
#include "results.hpp"

namespace hostjit::cli {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

std::string optimised_text(const Program& program, const Request& request) {
  std::vector passes = request.passes.value_or(pass_names());
  std::erase_if(passes,
                [&](const auto& pass) { return contains(request.options.skip_passes, pass); });
  return run_passes(program, passes, request.options).text();
}

// Code needs the passes that are not optional, whatever `--passes` lists.
std::string code_text(const Program& program, const Request& request) {
  Options options = request.options;
  for (const std::string& pass : optional_pass_names()) {
    if (request.passes && !contains(*request.passes, pass)) {
      options.skip_passes.push_back(pass);
    }
  }
  const CodeFormat format = request.emit == Emit::llvm  ? CodeFormat::llvm
                            : request.emit == Emit::ptx ? CodeFormat::ptx
                                                        : CodeFormat::assembly;
  return emit_code(program, format, options);
}

}  // namespace

void run_command(const Request& request) {
  const Program program = load(request.file, request.entry);
  const Executable executable = compile(program, request.options);
  const std::vector arguments = Arguments(program, request).complete();
  const std::vector results = Interruptible().call(executable, arguments);
  const std::shared_ptr<Communicator> ranks = executable.communicator();
  const int rank = ranks != nullptr ? ranks->rank() : 0;
  if (!request.output.empty()) {
    write_results(request, results, rank, ranks != nullptr ? ranks->size() : 1);
  }
  const std::string who =
      ranks != nullptr && ranks->size() > 1 ? fmt::format("rank {}: ", rank) : "";
  for (std::size_t index = 0; index < results.size(); ++index) {
    fmt::print("{}result {}: {}\n", who, index, datum_text(results[index]));
  }
  const std::vector parameters = program.parameters();
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].is_inout) {
      fmt::print("{}inout %{}: {}\n", who, parameters[index].name, datum_text(arguments[index]));
    }
  }
  print_profile(executable, request);
}

void opt_command(const Request& request) {
  const Program program = load(request.file, request.entry);
  const std::string text =
      request.emit == Emit::ir ? optimised_text(program, request) : code_text(program, request);
  if (request.output.empty()) {
    fmt::print("{}", text);
  } else {
    write_file(request.output, {text});
  }
}

void explain_command(const Request& request) {
  const Program program = load(request.file, request.entry);
  const Explanation explanation =
      explain(program, Arguments(program, request).sizes(), request.options);
  write_file(request.output,
             {explanation_page(explanation, std::filesystem::path(request.file).filename())});
  fmt::print("{}: {} steps, {} buffers, an arena of {} (lower bound {})\n", request.output,
             explanation.steps.size(), explanation.buffers.size(),
             bytes_text(explanation.arena_bytes), bytes_text(explanation.lower_bound_bytes));
}

void signature_command(const Request& request) {
  const Program program = load(request.file, request.entry);
  const auto list = [](const char* noun, const std::vector<Parameter>& all) {
    for (std::size_t index = 0; index < all.size(); ++index) {
      const Parameter& each = all[index];
      fmt::print("{} {}: {}{}{}\n", noun, index, each.is_inout ? "inout " : "",
                 each.name.empty() ? "" : "%" + each.name + ": ", each.type);
    }
  };
  list("parameter", program.parameters());
  list("result", program.results());
}

void verify_command(const Request& request) {
  verify(request.file);
  fmt::print("{}: intact\n", request.file);
}

void info_command(const Request& /*request*/) {
  const auto rows = system_info();
  std::size_t width = 0;
  for (const auto& [label, text] : rows) {
    width = std::max(width, label.size());
  }
  for (const auto& [label, text] : rows) {
    fmt::print("{:{}}  {}\n", label, width, text);
  }
}

}  // namespace hostjit::cli
