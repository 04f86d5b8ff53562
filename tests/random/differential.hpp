// Compares a program as written with what each pass, and then the JIT, makes of it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "interp/interpreter.hpp"
#include "ir/function.hpp"
#include "random/outcome.hpp"

namespace hostjit::testing {

// A sample, and what the interpreter says that each of its calls does.
class Reference {
 public:
  // Throws if the text is refused.
  explicit Reference(Sample sample);

  const Sample& sample() const { return sample_; }
  const ir::Function& function() const { return *function_; }
  const std::vector<Outcome>& outcomes() const { return outcomes_; }
  const std::shared_ptr<CheckingAllocator>& allocator() const { return allocator_; }
  // The passes for this sample's arguments.
  std::vector<std::string> pipeline(bool with_planning) const;

  Runner interpreter(const ir::Function& function, interp::Settings settings) const;
  // The first way in which a call through `run` differs.
  std::optional<std::string> compare(const Runner& run) const;

 private:
  Sample sample_;
  std::unique_ptr<ir::Function> function_;
  std::shared_ptr<CheckingAllocator> allocator_ = std::make_shared<CheckingAllocator>();
  std::vector<Outcome> outcomes_;
};

enum class Effort : std::uint8_t {
  // Every check after every pass, and the JIT with planning on and off.
  full,
  // The seed picks whether to plan, and one pass to check beside the last.
  quick,
};

struct Finding {
  std::string stage;  // a pass, or an engine
  std::string message;
  std::string text;  // the program at that stage, if there is one
};

struct Tally {
  std::int64_t operations = 0;
  std::int64_t kernels = 0;
  std::int64_t calls = 0;
  std::int64_t failing_calls = 0;

  // Throws if the interpreter itself went wrong.
  void add(const Reference& reference);
};

std::optional<Finding> check_seed(std::uint64_t seed, Effort effort, Tally& tally);

}  // namespace hostjit::testing
