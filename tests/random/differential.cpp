#include "random/differential.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analysis/ownership.hpp"
#include "engine/native.hpp"
#include "passes/pipeline.hpp"
#include "random/dice.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

namespace hostjit::testing {
namespace {

void demand(const std::optional<std::string>& difference) {
  if (difference) {
    throw std::runtime_error(*difference);
  }
}

// One way through the pipeline. A check that fails throws, and `place` says where.
class Trial {
 public:
  Trial(const Reference& reference, Effort effort, int split, Finding& place)
      : reference_(reference), effort_(effort), split_(split), place_(place) {}

  // The pass at `chosen` is checked whatever the effort.
  passes::FunctionPtr lower(const ir::Function& written, const std::vector<std::string>& names,
                            std::size_t chosen, std::string_view note) {
    std::size_t position = 0;
    place_.stage = fmt::format("{}{}", names.front(), note);
    passes::FunctionPtr lowered =
        passes::run(written, names,
                    [&](std::string_view pass, const ir::Function& function) {
                      settings_.deallocs_are_complete |= pass == "insert-deallocs";
                      settings_.follow_plan |= pass == "plan-memory";
                      if (effort_ == Effort::full || position == chosen) {
                        check_pass(pass, function);
                      }
                      if (position == chosen) {
                        chosen_text_ = place_.text;
                      }
                      if (++position < names.size()) {
                        place_.stage = fmt::format("{}{}", names[position], note);
                      }
                    },
                    {.split = split_});
    check_interpreted(*lowered);
    return lowered;
  }

  const std::string& chosen_text() const { return chosen_text_; }

  // Returns the number of kernels.
  std::int64_t check_native(const ir::Function& lowered, AllocaLowering lowering) {
    place_.stage =
        fmt::format("the JIT with {}, after {}",
                    lowering == AllocaLowering::hoist ? "hoist" : "stacksave", place_.stage);
    const NativeFunction native(
        lowered, {.alloca_lowering = lowering, .threads = 2, .allocator = reference_.allocator()});
    demand(reference_.compare([&](std::span<const Datum> arguments, Stats& stats) {
      return native.call(arguments, {}, stats);
    }));
    return native.kernel_count();
  }

 private:
  void check_interpreted(const ir::Function& function) const {
    demand(reference_.compare(reference_.interpreter(function, settings_)));
  }

  void demand_same_text(const ir::Function& function, std::string_view cause) const {
    if (const std::string again = text::print(function); again != place_.text) {
      demand(fmt::format("{} gives another text:\n{}", cause, again));
    }
  }

  void check_pass(std::string_view pass, const ir::Function& function) {
    const std::string before = std::exchange(place_.text, text::print(function));
    if (before == place_.text && pass != "insert-deallocs") {
      return;
    }
    check_interpreted(function);
    const auto parsed = text::parse(place_.text);
    demand_same_text(*parsed, "parsing");
    analysis::verify_ownership(*parsed, analysis::Deallocs::as_written);
    if (pass == "insert-deallocs") {
      demand_same_text(*passes::insert_deallocs(function), "a second run of the pass");
    }
  }

  const Reference& reference_;
  Effort effort_;
  int split_;
  Finding& place_;
  interp::Settings settings_;
  std::string chosen_text_;
};

void run_trials(std::uint64_t seed, Effort effort, Finding& place, Tally& tally) {
  const Reference reference(generate(seed));
  tally.add(reference);
  Dice dice(~seed);
  const AllocaLowering lowering = dice.one_of({AllocaLowering::hoist, AllocaLowering::stacksave});
  const int split = seed % 4 == 0 ? 3 : 0;
  const bool plans_first = dice.percent(65);
  // No pass may count on an optimisation having run before it.
  const std::string skipped =
      dice.percent(20)
          ? dice.one_of({"inline-scopes", "simplify", "write-in-place", "infer-layouts", "fuse",
                         "hoist-invariants", "reuse-buffers", "promote-allocas"})
          : "";
  std::string midway;
  for (const bool with_planning : {plans_first, !plans_first}) {
    std::vector<std::string> names = reference.pipeline(with_planning);
    std::erase(names, skipped);
    Trial trial(reference, effort, split, place);
    const passes::FunctionPtr lowered =
        trial.lower(reference.function(), names, dice.below(names.size()),
                    fmt::format("{}{}{}", with_planning ? "" : ", without planning",
                                skipped.empty() ? "" : ", without ", skipped));
    tally.kernels += trial.check_native(*lowered, lowering);
    if (effort == Effort::quick) {
      return;
    }
    midway = trial.chosen_text();
  }
  Trial(reference, effort, split, place)
      .lower(*text::parse(midway), reference.pipeline(true), 0, ", compiling a pass's text again");
}

}  // namespace

Reference::Reference(Sample sample)
    : sample_(std::move(sample)), function_(text::parse(sample_.text)) {
  for (const Call& call : sample_.calls) {
    outcomes_.push_back(observe_call(sample_, call, interpreter(*function_, {}), *allocator_));
  }
}

std::vector<std::string> Reference::pipeline(bool with_planning) const {
  std::vector<std::string> skipped;
  if (!with_planning) {
    skipped = {"reuse-buffers", "promote-allocas", "plan-memory"};
  }
  if (!sample_.dense) {
    skipped.emplace_back("assume-dense-arguments");
  }
  return passes::pipeline(skipped);
}

Runner Reference::interpreter(const ir::Function& function, interp::Settings settings) const {
  settings.allocator = allocator_;
  return [&function, settings](std::span<const Datum> arguments, Stats& stats) {
    return interp::run(function, arguments, settings, stats);
  };
}

std::optional<std::string> Reference::compare(const Runner& run) const {
  for (std::size_t number = 0; number < outcomes_.size(); ++number) {
    const Outcome actual = observe_call(sample_, sample_.calls[number], run, *allocator_);
    if (const std::optional<std::string> found = difference(outcomes_[number], actual)) {
      return fmt::format("call {}: {}", number, *found);
    }
  }
  return std::nullopt;
}

void Tally::add(const Reference& reference) {
  operations += std::ssize(reference.function().operations());
  for (const Outcome& outcome : reference.outcomes()) {
    demand(outcome.fault);
    ++calls;
    failing_calls += outcome.error ? 1 : 0;
  }
}

std::optional<Finding> check_seed(std::uint64_t seed, Effort effort, Tally& tally) {
  Finding place{"the program as written", "", ""};
  try {
    run_trials(seed, effort, place, tally);
    return std::nullopt;
  } catch (const std::exception& error) {
    place.message = error.what();
  }
  // Only the full check can name the first pass that is wrong.
  Tally ignored;
  return effort == Effort::quick ? check_seed(seed, Effort::full, ignored).value_or(place) : place;
}

}  // namespace hostjit::testing
