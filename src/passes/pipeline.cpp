#include "passes/pipeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analysis/ownership.hpp"
#include "analysis/streams.hpp"
#include "base/log.hpp"
#include "hostjit/error.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"

namespace hostjit::passes {
namespace {

struct Pass {
  std::string_view name;
  FunctionPtr (*run)(const ir::Function&, const Target&);  // null for the one that only checks
  bool optional;
  // If set, the pass changes only functions that have such an operation, and is not run on others.
  bool (*concerns)(const ir::Operation&) = nullptr;
};

// A pass that does the same for every target.
template <FunctionPtr (*pass)(const ir::Function&)>
FunctionPtr anywhere(const ir::Function& function, const Target& /*target*/) {
  return pass(function);
}

bool is_loop(const ir::Operation& operation) { return operation.is_loop(); }

bool is_external(const ir::Operation& operation) { return operation.callee != nullptr; }

bool is_scope(const ir::Operation& operation) {
  return operation.opcode == ir::Opcode::alloca_scope;
}

bool is_constant(const ir::Operation& operation) { return operation.weight != nullptr; }

bool is_matmul(const ir::Operation& operation) {
  return operation.category() == ir::Category::matrix;
}

bool is_window(const ir::Operation& operation) {
  return operation.category() == ir::Category::window;
}

bool is_put_or_sort(const ir::Operation& operation) {
  return operation.opcode == ir::Opcode::index_put || operation.opcode == ir::Opcode::argsort;
}

bool is_write(const ir::Operation& operation) {
  return !operation.outs.empty() || operation.opcode == ir::Opcode::store ||
         operation.opcode == ir::Opcode::scatter;
}

bool is_static_alloc(const ir::Operation& operation) {
  return operation.opcode == ir::Opcode::alloc && operation.result()->type.bytes().is_constant();
}

constexpr bool needed = false;
constexpr bool optional = true;

constexpr auto passes = std::to_array<Pass>({
    {"forget-assumptions", anywhere<forget_assumptions>, needed},
    {"assume-dense-arguments", anywhere<assume_dense_arguments>, optional},
    {"inline-scopes", anywhere<inline_scopes>, optional, is_scope},
    // Before `decompose` turns a `concat` into writes, which are never dropped or folded.
    {"simplify", simplify, optional},
    {"select-convolution", select_convolution, needed, is_window},
    {"use-winograd", anywhere<use_winograd>, optional, is_window},
    {"start-collectives", anywhere<start_collectives>, needed, ir::is_collective},
    // While `linear` is whole, and nothing has a destination yet.
    {"split-streams", split_streams, optional},
    {"join-matmuls", join_matmuls, optional, is_matmul},
    {"share-heads", anywhere<share_heads>, optional, is_over_heads},
    {"recognize-layers", recognize_layers, optional, is_in_a_layer},
    {"decompose-indexing", decompose_indexing, needed, is_put_or_sort},
    {"write-in-place", anywhere<write_in_place>, optional, is_write},
    // Known strides settle which reshapes are views.
    {"infer-layouts", anywhere<infer_layouts>, optional, is_loop},
    {"decompose", decompose, needed},
    // Again, for the casts and transposes of constants that `decompose` makes.
    {"simplify", simplify, optional},
    // It does nothing any more, but programs name it.
    {"read-windows", anywhere<drop_unused>, optional, [](const ir::Operation&) { return false; }},
    {"hoist-invariants", anywhere<hoist_invariants>, optional, is_loop},
    {"pack-weights", pack_weights, optional, is_constant},
    {"select-matmul", select_matmul, optional, is_matmul},
    // Before `fuse`, which can then fold its copies into their neighbours.
    {"prepare-collectives", anywhere<prepare_collectives>, needed, ir::is_collective},
    {"fuse", fuse, optional},
    {"prepare-calls", anywhere<prepare_calls>, needed, is_external},
    {"insert-allocs", anywhere<insert_allocs>, needed},
    {"overlap-collectives", anywhere<overlap_collectives>, optional, ir::is_collective},
    {"insert-deallocs", anywhere<insert_deallocs>, needed},
    {"verify-ownership", nullptr, needed},
    // These three read lifetimes off the deallocs.
    {"reuse-buffers", reuse_buffers, optional},
    {"promote-allocas", promote_allocas, optional, is_static_alloc},
    {"plan-memory", anywhere<plan_memory>, optional},
});

const Pass& pass_named(const std::string& name) {
  const auto* found = std::ranges::find(passes, name, &Pass::name);
  if (found == passes.end()) {
    throw ProgramError(
        fmt::format("there is no pass '{}'; the passes are {}", name, fmt::join(pipeline(), ", ")));
  }
  return *found;
}

// Only a function with all its deallocs tells when its buffers die.
bool reads_lifetimes(const Pass& pass) {
  return pass.name == "reuse-buffers" || pass.name == "promote-allocas" ||
         pass.name == "plan-memory";
}

}  // namespace

std::vector<std::string> pipeline(std::span<const std::string> skipped) {
  for (const std::string& name : skipped) {
    if (!pass_named(name).optional) {
      throw ProgramError(fmt::format("the pass '{}' cannot be skipped", name));
    }
  }
  std::vector<std::string> names;
  for (const Pass& pass : passes) {
    if (std::ranges::find(skipped, pass.name) == skipped.end()) {
      names.emplace_back(pass.name);
    }
  }
  return names;
}

std::vector<std::string> optimisations() {
  std::vector<std::string> names;
  for (const Pass& pass : passes) {
    if (pass.optional && std::ranges::find(names, pass.name) == names.end()) {
      names.emplace_back(pass.name);
    }
  }
  return names;
}

FunctionPtr run(const ir::Function& function, std::span<const std::string> names,
                const Observer& observe, const Target& target) {
  // First, before a pass can erase the user's fault.
  analysis::verify_ownership(function, analysis::Deallocs::as_written);
  analysis::verify_streams(function);
  analysis::Deallocs deallocs = analysis::Deallocs::as_written;
  FunctionPtr latest;
  for (const std::string& name : names) {
    PhaseTimer timer;
    const Pass& pass = pass_named(name);
    const ir::Function& current = latest != nullptr ? *latest : function;
    try {
      if (pass.run == nullptr) {
        analysis::verify_ownership(current, deallocs);
      } else if (pass.concerns == nullptr ||
                 std::ranges::any_of(current.operations(), pass.concerns)) {
        FunctionPtr next = pass.run(current, target);
        latest = next != nullptr ? std::move(next) : std::move(latest);
        const bool complete = pass.name == "insert-deallocs" ||
                              (reads_lifetimes(pass) && deallocs == analysis::Deallocs::complete);
        deallocs = complete ? analysis::Deallocs::complete : analysis::Deallocs::as_written;
      }
    } catch (const ir::SizeError& error) {
      function.fail({}, error.what());
    }
    timer.lap(name);
    if (observe) {
      observe(name, latest != nullptr ? *latest : function);
    }
  }
  return latest != nullptr ? std::move(latest) : ir::clone(function);
}

}  // namespace hostjit::passes
