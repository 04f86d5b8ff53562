// Reads the steps and the memory plan off a compiled function.
#include <algorithm>

#include "analysis/lifetimes.hpp"
#include "engine/options.hpp"
#include "engine/program_access.hpp"
#include "hostjit/error.hpp"
#include "hostjit/inspect.hpp"
#include "jit/code.hpp"
#include "text/printer.hpp"

namespace hostjit {
namespace {

using ir::Opcode;
using Place = Explanation::Place;

constexpr std::int64_t assumed_size = 16;

class Explainer {
 public:
  Explainer(const ir::Function& function, bool on_gpu)
      : function_(function), on_gpu_(on_gpu), aliases_(function) {}

  Explanation run(const std::map<std::string, std::int64_t>& sizes, const jit::Interface& code) {
    result_.function = function_.name();
    choose_sizes(sizes);
    for (const ir::Operation& operation : function_.operations()) {
      if (!operation.outs.empty() || operation.opcode == Opcode::scatter) {
        add_step(operation, code.kernel_names[operation.id]);
      }
    }
    for (const ir::Operation& operation : function_.operations()) {
      if (operation.opcode == Opcode::alloc || operation.opcode == Opcode::alloca) {
        add_buffer(operation);
      }
    }
    result_.lower_bound_bytes = analysis::lower_bound(needed_, needed_bytes_);
    return std::move(result_);
  }

 private:
  void choose_sizes(const std::map<std::string, std::int64_t>& given) {
    const auto choose = [&](ir::Size size) {
      for (const ir::SymbolId id : size.symbols()) {
        if (function_.symbol(id).value->is_parameter()) {
          const std::string name = symbol_name(function_, id);
          result_.sizes[name] = given.contains(name) ? given.at(name) : assumed_size;
        }
      }
    };
    for (const ir::Value& value : function_.values()) {
      std::ranges::for_each(value.type.shape, choose);
    }
    for (const auto& [name, value] : result_.sizes) {
      if (value < 0 && !name.starts_with('%')) {
        throw ArgumentError("the size " + name + " cannot be negative");
      }
    }
  }

  void add_step(const ir::Operation& operation, const std::string& kernel) {
    const bool blas = std::ranges::any_of(operation.members(), [&](const ir::Operation* member) {
      return member->opcode == Opcode::matmul && on_gpu_
                 ? true
                 : member->get<std::string>("method") == "blas";
    });
    Explanation::Step step{blas ? "blas" : "kernel",
                           !kernel.empty() ? kernel
                           : blas          ? "gemm"
                                           : std::string(operation.info().name),
                           {},
                           operation.location.line,
                           operation.parent->depth};
    for (const ir::Operation* member : operation.members()) {
      if (member->opcode != Opcode::yield) {
        step.operations.push_back(text::print(function_, *member));
      }
    }
    result_.steps.push_back(std::move(step));
    step_ids_.push_back(operation.id);
  }

  int steps_before(std::int64_t id) const {
    return static_cast<int>(std::ranges::lower_bound(step_ids_, id) - step_ids_.begin());
  }

  void add_buffer(const ir::Operation& operation) {
    const ir::Value& value = *operation.result();
    const std::optional<analysis::BufferLife> life = analysis::life_of(operation, aliases_);
    const auto* offset = operation.find<ir::Size>("offset");
    Place place = life && life->returned ? Place::result : Place::pool;
    place = offset != nullptr                    ? Place::arena
            : operation.opcode == Opcode::alloca ? Place::stack
                                                 : place;
    const ir::Size bytes = offset != nullptr
                               ? analysis::arena_bytes(value.type) * operation.integer("copies", 1)
                               : value.type.bytes();
    const analysis::Lifetime held =
        life ? life->held : analysis::Lifetime{operation.id, function_.body().terminator().id};
    const Explanation::Buffer& buffer = result_.buffers.emplace_back(Explanation::Buffer{
        value.name, function_.to_string(value.type), place, value_of(bytes),
        offset != nullptr ? value_of(*offset) : 0, steps_before(held.begin),
        std::max(steps_before(held.end), steps_before(held.begin) + 1), operation.location.line});
    if (offset != nullptr && life) {
      result_.arena_bytes = std::max(result_.arena_bytes, buffer.offset + buffer.bytes);
      needed_.push_back(life->needed);
      needed_bytes_.push_back(buffer.bytes);
    }
  }

  std::int64_t value_of(ir::Size size) const {
    return evaluate_by_name(function_, size, result_.sizes).value_or(-1);
  }

  const ir::Function& function_;
  bool on_gpu_;
  analysis::Aliases aliases_;
  Explanation result_{};
  std::vector<std::int64_t> step_ids_;
  std::vector<analysis::Lifetime> needed_;
  analysis::SizeSample needed_bytes_;
};

}  // namespace

Explanation explain(const Program& program, const std::map<std::string, std::int64_t>& sizes,
                    const Options& options) {
  const std::unique_ptr<ir::Function> lowered =
      lower(ProgramAccess::body(at_precision(program, options)), options);
  const jit::Code code(*lowered, options.alloca_lowering,
                       target_of(options).gpu ? named_architecture(options) : 0);
  return Explainer(*lowered, target_of(options).gpu).run(sizes, code.interface());
}

}  // namespace hostjit
