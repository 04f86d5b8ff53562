// The options of each subcommand, and the exit status.
#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "commands.hpp"
#include "hostjit/inspect.hpp"

namespace hostjit::cli {
namespace {

constexpr int bad_input = 1;
constexpr int bad_usage = 2;

using Words = std::vector<std::string>;

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

std::string joined(const Words& words, const std::string& separator) {
  std::string text;
  for (const std::string& word : words) {
    text += (text.empty() ? "" : separator) + word;
  }
  return text;
}

// Decimal and in range. CLI11 itself would read "010" as octal, and clamp what is too large.
template <typename T>
T number_in(const std::string& option, const std::string& text, T least) {
  T value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || !(value >= least)) {
    const std::string kind = std::is_integral_v<T> ? "a whole number" : "a number";
    throw CLI::ValidationError(option, "expected " + kind + ", " + std::to_string(int(least)) +
                                           " or more and in range, but got '" + text + "'");
  }
  return value;
}

std::int64_t bytes_in(const std::string& option, const std::string& text) {
  const std::map<std::string, std::int64_t> units{
      {"", 1},          {"b", 1},         {"kb", 1'000},   {"mb", 1'000'000}, {"gb", 1'000'000'000},
      {"kib", 1 << 10}, {"mib", 1 << 20}, {"gib", 1 << 30}};
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto unit = units.find(lower_case(text.substr(digits)));
  std::int64_t bytes = 0;
  if (unit == units.end() ||
      __builtin_mul_overflow(number_in<std::int64_t>(option, text.substr(0, digits), 0),
                             unit->second, &bytes)) {
    throw CLI::ValidationError(
        option,
        "expected a whole number of bytes, KiB, MiB, GiB, kB, MB or GB, but got '" + text + "'");
  }
  return bytes;
}

// Whether `text` is `prefix` and a number, with any of `suffixes` after that.
bool is_numbered(const std::string& text, const std::string& prefix, const char* suffixes = "") {
  const std::size_t end = text.find_last_not_of(suffixes) + 1;
  return text.starts_with(prefix) && end > prefix.size() &&
         text.find_first_not_of("0123456789", prefix.size()) >= end;
}

Words pass_list(const std::string& option, const Words& lists, const Words& known) {
  Words passes;
  for (const std::string& list : lists) {
    std::istringstream names(lower_case(list));
    for (std::string name; std::getline(names >> std::ws, name, ',');) {
      name.erase(name.find_last_not_of(' ') + 1);
      if (std::ranges::find(known, name) != known.end()) {
        passes.push_back(name);
      } else if (name != "none") {
        throw CLI::ValidationError(
            option, "expected any of " + joined(known, ", ") + ", but got '" + name + "'");
      }
    }
  }
  return passes;
}

std::map<std::string, std::string> assignments(const std::string& option, const Words& texts) {
  std::map<std::string, std::string> values;
  for (const std::string& text : texts) {
    const std::size_t start = text.starts_with('%') ? 1 : 0;
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos || equals == start || equals + 1 == text.size()) {
      throw CLI::ValidationError(option, "expected NAME=VALUE, but got '" + text + "'");
    }
    const std::string name = text.substr(start, equals - start);
    if (!values.emplace(name, text.substr(equals + 1)).second) {
      throw CLI::ValidationError(option, name + " is given twice");
    }
  }
  return values;
}

// Adds options to one subcommand. They write to the request.
class Command {
 public:
  Command(CLI::App& app, Request& request, const std::string& name, const std::string& summary,
          void (*action)(const Request&))
      : command_(*app.add_subcommand(name, summary)), request_(request) {
    command_.final_callback([&request, action] { action(request); });
  }

  Command& with_file() {
    command_.add_option("file", request_.file, "The program")->required()->type_name("F.hir");
    command_.add_option("--entry", request_.entry, "The function (default: the only one, or main)")
        ->type_name("NAME");
    return *this;
  }

  Command& with_program() {
    Options& options = request_.options;
    with_file();
    add("--device", "cpu|cuda[:N]", "Where it runs", [&options](const std::string& text) {
      options.device = lower_case(text);
      if (options.device != "cpu" && options.device != "cuda" &&
          !is_numbered(options.device, "cuda:")) {
        throw CLI::ValidationError("--device", "expected cpu or cuda[:N], but got '" + text + "'");
      }
    });
    add_choice("--engine", options.engine, {"jit", "interp"}, "Native code, or the interpreter");
    add_choice("--alloca", options.alloca_lowering, {"auto", "hoist", "stacksave"},
               "How an alloca of static size gets its stack");
    add("--precision", "TEXT",
        "exact, bf16, int8 or int4; or by weights' names: int4,lm_head.*=int8",
        [&options](const std::string& text) { options.precision = text; });
    add_number("--threads", options.threads, 0,
               "The most threads (default: the processors at hand)");
    add_number("--streams", options.streams, 0, "The most iterations of a stream_for in flight");
    add_number("--split", options.split, 0,
               "Split chains of matmuls into a stream_for of this many parts");
    add_number("--rank-timeout", options.rank_timeout, 0.0,
               "The longest wait for other ranks, in seconds (default: 60)");
    add("--memory-limit", "BYTES", "Refuse a call that needs more, such as 64MiB",
        [&options](const std::string& text) {
          options.memory_limit = bytes_in("--memory-limit", text);
        });
    command_
        .add_option("--thin-rows", options.cuda.thin_rows,
                    "On a GPU, matmuls of more rows go to cuBLAS (default: 16)")
        ->type_name("N");
    command_.add_flag("--tf32", options.cuda.tf32, "Let f32 matmuls on a GPU use TF32");
    command_.add_flag_callback(
        "--no-graphs", [&options] { options.cuda.graphs = false; },
        "Launch every kernel by itself, not as a CUDA graph");
    command_.add_flag("--cross-check", options.cross_check,
                      "Stop at the first operation that differs from the interpreter or gives NaN");
    command_.add_flag("--profile", options.profile, "Time each operation of run or bench");
    add_list("--skip-passes", "A,B", "Leave out any of " + joined(optional_pass_names(), ", "),
             [&options](const Words& lists) {
               options.skip_passes = pass_list("--skip-passes", lists, optional_pass_names());
             });
    return *this;
  }

  Command& with_inputs() {
    Request& request = request_;
    add_list("--input", "NAME=VALUE", "An argument: x=x.npy, or n=5",
             [&request](const Words& texts) { request.inputs = assignments("--input", texts); });
    add_list("--dim", "NAME=SIZE", "The value of a size symbol: B=4",
             [&request](const Words& texts) {
               for (const auto& [name, text] : assignments("--dim", texts)) {
                 request.dims[name] = number_in<std::int64_t>("--dim " + name, text, 0);
               }
             });
    return *this;
  }

  Command& with_seed() {
    add_number("--seed", request_.seed, std::uint32_t{0}, "For the tensors that are not given");
    return *this;
  }

  CLI::Option* with_output(const std::string& value, const std::string& help) {
    return command_.add_option("-o,--output", request_.output, help)->type_name(value);
  }

  Command& with_passes_and_format() {
    Request& request = request_;
    add_list("--passes", "A,B", "Or none (default: " + joined(pass_names(), ",") + ")",
             [&request](const Words& lists) {
               request.passes = pass_list("--passes", lists, pass_names());
             });
    add_choice("--emit", request.emit, {"ir", "llvm", "asm", "ptx"}, "What to print");
    add("--arch", "sm_NN", "The GPU that PTX is for", [&request](const std::string& text) {
      request.options.cuda.architecture = lower_case(text);
      if (!is_numbered(request.options.cuda.architecture, "sm_", "af")) {
        throw CLI::ValidationError("--arch", "expected one like sm_90, but got '" + text + "'");
      }
    });
    return *this;
  }

  Command& with_timing() {
    CLI::Option* seconds =
        add_number("--seconds", request_.seconds, 0.0, "How long to measure (default: 1)");
    add_number("--calls", request_.calls, std::int64_t{1}, "Or how many calls")->excludes(seconds);
    command_.add_flag("--json", request_.json, "Print one JSON object");
    return *this;
  }

 private:
  CLI::Option* add(const std::string& name, const std::string& value, const std::string& help,
                   const std::function<void(const std::string&)>& take) {
    return command_.add_option_function<std::string>(name, take, help)->type_name(value);
  }

  // Repeatable, with one value each time, so that the program's file may follow it.
  void add_list(const std::string& name, const std::string& value, const std::string& help,
                const std::function<void(const Words&)>& take) {
    command_.add_option_function<Words>(name, take, help)
        ->type_name(value)
        ->allow_extra_args(false);
  }

  template <typename Target, typename T>
  CLI::Option* add_number(const std::string& name, Target& target, T least,
                          const std::string& help) {
    return add(name, "N", help, [name, &target, least](const std::string& text) {
      target = number_in(name, text, least);
    });
  }

  // `choices` are in the order of the enumeration.
  template <typename Enum>
  void add_choice(const std::string& name, Enum& target, const Words& choices,
                  const std::string& help) {
    add(name, joined(choices, "|"), help, [name, &target, choices](const std::string& text) {
      const auto choice = std::ranges::find(choices, lower_case(text));
      if (choice == choices.end()) {
        throw CLI::ValidationError(
            name, "expected one of " + joined(choices, ", ") + ", but got '" + text + "'");
      }
      target = static_cast<Enum>(choice - choices.begin());
    });
  }

  CLI::App& command_;
  Request& request_;
};

int dispatch(int argc, char** argv) {
  CLI::App app("Compiles tensor programs to native code, and runs them.", "hostjit");
  app.set_version_flag("--version", "hostjit " + version());
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  Request request;
  Command(app, request, "run", "Run a program, and print its results", run_command)
      .with_program()
      .with_inputs()
      .with_seed()
      .with_output("DIR", "Write the results there, as 0.npy, 1.npy, ...");
  Command(app, request, "opt", "Print a program after passes, or its code", opt_command)
      .with_program()
      .with_passes_and_format()
      .with_output("FILE", "Write it there instead");
  Command(app, request, "bench", "Measure compile time, latency and memory", bench_command)
      .with_program()
      .with_inputs()
      .with_seed()
      .with_timing();
  Command(app, request, "explain", "Draw the kernels and the memory plan", explain_command)
      .with_program()
      .with_inputs()
      .with_output("page.html", "The page to write")
      ->required();
  Command(app, request, "signature", "List a program's parameters and results", signature_command)
      .with_file();
  Command(app, request, "verify", "Check the checksums of a saved program", verify_command)
      .with_file();
  Command(app, request, "info", "Print versions, CPU features, BLAS and GPUs", info_command);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return bad_usage;
  }
  if (std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
  return 0;
}

int report(std::string_view message) {
  const bool has_place = message.substr(0, message.find('\n')).find("error: ") != message.npos;
  std::cerr << (has_place ? "" : "hostjit: error: ") << message
            << (message.ends_with('\n') ? "" : "\n");
  return bad_input;
}

}  // namespace
}  // namespace hostjit::cli

int main(int argc, char** argv) {
  try {
    return hostjit::cli::dispatch(argc, argv);
  } catch (const hostjit::CancelledError& error) {
    hostjit::cli::report(error.what());
    // By the signal, so that a shell's loop around the command ends too.
    std::raise(SIGINT);
    return 128 + SIGINT;
  } catch (const std::bad_alloc&) {
    return hostjit::cli::report("out of memory");
  } catch (const std::exception& error) {
    return hostjit::cli::report(error.what());
  }
}
