// Breaks the output of insert-deallocs, to show that the verifier and the random programs would
// each notice a fault in that pass.
#include <doctest/doctest.h>

#include <algorithm>

#include "analysis/ownership.hpp"
#include "hostjit/error.hpp"
#include "ir/rewriter.hpp"
#include "passes/pipeline.hpp"
#include "random/differential.hpp"
#include "text/printer.hpp"

namespace hostjit::testing {
namespace {

enum class Fault : std::uint8_t { too_early, twice, never };

// The last operation before `dealloc` in its block that reads or writes the buffer by its own name.
const ir::Operation* last_access(const ir::Operation& dealloc) {
  const ir::Operation* found = nullptr;
  for (const ir::Operation* operation : dealloc.parent->operations) {
    const bool touches = operation->info().computes() || operation->opcode == ir::Opcode::load ||
                         operation->opcode == ir::Opcode::store ||
                         operation->opcode == ir::Opcode::fused;
    if (operation->id < dealloc.id && touches &&
        std::ranges::count(operation->operands, dealloc.operands[0]) +
                std::ranges::count(operation->outs, dealloc.operands[0]) >
            0) {
      found = operation;
    }
  }
  return found;
}

class Mutator final : public ir::Rewriter {
 public:
  Mutator(const ir::Function& function, const ir::Operation& dealloc, Fault fault)
      : Rewriter(function),
        dealloc_(dealloc),
        fault_(fault),
        moved_before_(fault == Fault::too_early ? last_access(dealloc) : nullptr) {}

 private:
  void rewrite(const ir::Operation& operation) override {
    if (&operation == moved_before_) {
      copy(dealloc_);
    }
    const int times = &operation != &dealloc_ ? 1 : fault_ == Fault::twice ? 2 : 0;
    for (int time = 0; time < times; ++time) {
      copy(operation);
    }
  }

  const ir::Operation& dealloc_;
  Fault fault_;
  const ir::Operation* moved_before_;
};

bool is_refused(const ir::Function& function) {
  try {
    analysis::verify_ownership(function, analysis::Deallocs::complete);
  } catch (const ProgramError&) {
    return true;
  }
  return false;
}

struct Score {
  int mutants = 0;
  int caught_by_running = 0;
};

Score try_mutants(Fault fault) {
  Score score;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Reference reference(generate(seed));
    std::vector<std::string> names = reference.pipeline(false);
    names.erase(std::ranges::find(names, "insert-deallocs") + 1, names.end());
    const passes::FunctionPtr right = passes::run(reference.function(), names);
    for (const ir::Operation& operation : right->operations()) {
      if (operation.opcode != ir::Opcode::dealloc ||
          (fault == Fault::too_early && last_access(operation) == nullptr)) {
        continue;
      }
      const passes::FunctionPtr mutant = Mutator(*right, operation, fault).run();
      INFO("seed ", seed, ", operation ", operation.id, " of\n", text::print(*right));
      CHECK(is_refused(*mutant));
      ++score.mutants;
      score.caught_by_running +=
          reference.compare(reference.interpreter(*mutant, {.deallocs_are_complete = true})) ? 1
                                                                                             : 0;
    }
  }
  return score;
}

TEST_CASE("the verifier refuses every mutant, and running them exposes each kind") {
  for (const Fault fault : {Fault::too_early, Fault::twice, Fault::never}) {
    const Score score = try_mutants(fault);
    MESSAGE("kind ", static_cast<int>(fault), ": ", score.caught_by_running, " of ", score.mutants,
            " caught by running");
    CHECK(score.mutants > 50);
    // A run cannot see a mutant that it never reaches, or one on a tensor that is only borrowed.
    CHECK(score.caught_by_running > score.mutants / 2);
  }
}

}  // namespace
}  // namespace hostjit::testing
