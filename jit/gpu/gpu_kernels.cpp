#include "jit/gpu/gpu_kernels.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "analysis/aliases.hpp"
#include "jit/gpu/attention/plans.hpp"
#include "jit/gpu/chains.hpp"
#include "jit/gpu/lane0.hpp"
#include "jit/gpu/pointwise.hpp"
#include "jit/gpu/quantized_rows.hpp"
#include "jit/gpu/rows.hpp"
#include "jit/gpu/target.hpp"
#include "jit/gpu/thin_matmul.hpp"
#include "jit/objects.hpp"
#include "kernel/signature.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit {
namespace {

namespace cuda = runtime::cuda;

using kernel::GpuSchedule;

void emit_scheduled(gpu::Thread& thread, const kernel::Kernel& kernel, const GpuSchedule& schedule,
                    const kernel::Signature& signature) {
  gpu::Points points(thread, kernel, schedule, [&](const kernel::Argument& argument) {
    const auto* value = std::get_if<const ir::Value*>(&argument);
    const std::size_t slot = signature.slot(argument);
    return value != nullptr && (*value)->is_tensor() ? thread.address(slot) : thread.word(slot);
  });
  if (schedule.kind == GpuSchedule::Kind::elements) {
    gpu::emit_elements(points);
  } else if (schedule.kind == GpuSchedule::Kind::tiles) {
    gpu::emit_tiles(points);
  } else {
    gpu::emit_rows(points, signature.arguments().size());
  }
}

// How the kernel's name tells its schedule from the others of an operation.
std::string suffix(const GpuSchedule& schedule) {
  if (schedule.kind == GpuSchedule::Kind::tiles) {
    return "_tiled";
  }
  const int lanes = schedule.vectors.lanes;
  return schedule.wide ? "_general" : lanes > 1 ? fmt::format("_x{}", lanes) : "";
}

}  // namespace

class GpuKernels::State {
 public:
  explicit State(int architecture) : target_(architecture) { target_.prepare(module_); }

  std::vector<GpuPlan> add(const ir::Function& function, const ir::Operation& operation) {
    if (operation.opcode == ir::Opcode::attention) {
      return add_written(function, operation, gpu::plan_attention(operation));
    }
    if (operation.opcode == ir::Opcode::quantized_linear) {
      return add_written(function, operation, gpu::plan_thin_matmul(operation, {}));
    }
    if (operation.opcode == ir::Opcode::quantize ||
        operation.opcode == ir::Opcode::quantized_lookup) {
      return add_written(function, operation, {gpu::plan_quantized_rows(operation)});
    }
    if (operation.opcode == ir::Opcode::lane0) {
      return {add_lane0(function, operation)};
    }
    const kernel::Kernel kernel = kernel::lower(function, operation);
    if (kernel.matmul) {
      function.fail(operation.location, "a GPU kernel cannot hold a matmul");
    }
    const kernel::Signature signature(kernel);
    bool reads_doubles = false;
    analysis::for_each_read(operation, [&](const ir::Value& read) {
      reads_doubles = reads_doubles || (read.type.rank() > 0 && read.type.dtype == DType::f64);
    });
    std::vector<GpuPlan> plans;
    for (const kernel::GpuOption& option : kernel::schedule_for_gpu(kernel, cuda::scratch_bytes)) {
      const GpuSchedule& schedule = option.schedule;
      GpuPlan& plan =
          plans.emplace_back(GpuPlan{option.conditions.aligned, option.conditions.at_most, {}});
      for (const kernel::GpuGrid& grid : option.launches) {
        GpuLaunch& launch =
            plan.launches.emplace_back(GpuLaunch{0, signature.arguments(), grid.blocks,
                                                 grid.threads, schedule.splits, kernel.may_fail()});
        launch.arguments.insert(launch.arguments.end(), grid.words.begin(), grid.words.end());
        // Tiles and the parts of a row count on the size of their blocks.
        // Reductions of `f64` take more registers than a chain's many threads have.
        const bool is_step = !option.is_rare && option.launches.size() == 1 &&
                             schedule.kind != GpuSchedule::Kind::tiles &&
                             (schedule.kind == GpuSchedule::Kind::elements || !reads_doubles);
        find_or_emit(
            function, operation, launch,
            {schedule.key() + signature.key(), kernel::summarize(kernel) + suffix(schedule),
             schedule.threads, schedule.wide, is_step ? gpu::Role::step : gpu::Role::none},
            [&](gpu::Thread& thread) {
              GpuSchedule own = schedule;
              own.threads = thread.is_link() ? int{cuda::chain_threads} : own.threads;
              emit_scheduled(thread, kernel, own, signature);
            });
      }
    }
    return plans;
  }

  std::vector<GpuPlan> add_written(const ir::Function& function, const ir::Operation& operation,
                                   const std::vector<gpu::WrittenPlan>& written) {
    std::vector<GpuPlan> plans;
    for (const auto& [conditions, kernels] : written) {
      GpuPlan& plan = plans.emplace_back(conditions);
      for (const gpu::WrittenKernel& each : kernels) {
        GpuLaunch& launch = plan.launches.emplace_back(GpuLaunch{
            0, each.words.arguments, each.blocks, each.threads, each.uses_scratch, each.may_fail});
        find_or_emit(function, operation, launch,
                     {each.summary + each.settings + each.words.key, each.summary, each.threads,
                      true, each.role},
                     [&](gpu::Thread& thread) {
                       thread.for_each_block(
                           each.words.value_of(thread, each.blocks),
                           [&](llvm::Value* block) { each.emit(thread, each.words, block); });
                     });
      }
    }
    return plans;
  }

  std::size_t enter(const GpuLaunch& launch) {
    return chains_.add({names_[launch.kernel], words_of(launch)},
                       launch.may_be_chained ? links_[launch.kernel] : gpu::Link());
  }

  gpu::Chains& chains() { return chains_; }

  const std::vector<std::string>& names() const { return names_; }

  std::string ptx() {
    drop_links();
#ifndef NDEBUG
    verify();
#endif
    const auto make = [&] {
      target_.optimize(module_);
      return Outputs{target_.ptx(module_)};
    };
    const Outputs made =
        is_cache_on() ? cached({target_.processor(), bitcode_of(module_)}, make) : make();
    return made.at(0) + regions_;
  }

  std::string llvm_text() {
    drop_links();
    verify();
    target_.optimize(module_);
    std::string text;
    llvm::raw_string_ostream stream(text);
    module_.print(stream, nullptr);
    return text;
  }

 private:
  struct Description {
    std::string key;  // equal for kernels that can share their code
    std::string summary;
    int threads;
    bool wide;
    gpu::Role role = gpu::Role::none;
  };

  GpuPlan add_lane0(const ir::Function& function, const ir::Operation& operation) {
    const kernel::Lane0Kernel kernel = kernel::lower_lane0(function, operation);
    const std::string text = kernel::to_string(kernel.region);
    GpuLaunch launch{.arguments = gpu::words_of(kernel),
                     .blocks = kernel.blocks,
                     .threads = kernel.warps * kernel::warp_size,
                     .may_fail = std::ranges::any_of(
                         kernel.region.steps, [](const auto& step) { return step.may_fail(); })};
    find_or_emit(function, operation, launch,
                 {fmt::format("{} {} {}", kernel.has_rows, kernel.warps, text), "lane0",
                  launch.threads, false},
                 [&](gpu::Thread& thread) {
                   gpu::emit_lane0_kernel(thread, kernel);
                   regions_ += fmt::format("\n/* kernel{}_lane0 runs\n{}*/\n", launch.kernel, text);
                 });
    return {{}, {}, {std::move(launch)}};
  }

  static std::size_t words_of(const GpuLaunch& launch) {
    return launch.arguments.size() + (launch.uses_scratch ? 1 : 0) + (launch.may_fail ? 2 : 0);
  }

  // Completes the launch.
  void find_or_emit(const ir::Function& function, const ir::Operation& operation, GpuLaunch& launch,
                    const Description& description, llvm::function_ref<void(gpu::Thread&)> emit) {
    const std::size_t words = words_of(launch);
    if (std::cmp_greater(words, cuda::max_kernel_words)) {
      function.fail(operation.location,
                    fmt::format("this needs {} addresses and sizes, but a GPU kernel takes {}",
                                words, cuda::max_kernel_words));
    }
    const auto [found, is_new] = positions_.emplace(description.key, names_.size());
    launch.kernel = found->second;
    if (is_new) {
      names_.push_back(fmt::format("kernel{}_{}", names_.size(), description.summary));
      links_.emplace_back();
      gpu::Thread thread(module_, names_.back(),
                         {words, description.threads, description.wide, launch.may_fail});
      emit(thread);
      thread.finish();
      if (const auto lacking = gpu::find_unsupported(*thread.function())) {
        function.fail(operation.location,
                      fmt::format("this has no GPU lowering: it needs {}", *lacking));
      }
    }
    const bool is_head = description.role == gpu::Role::head;
    launch.may_be_chained =
        is_head || (description.role == gpu::Role::step &&
                    launch.blocks.constant().value_or(0) <=
                        cuda::max_step_blocks * cuda::chain_threads / launch.threads);
    if (launch.may_be_chained && links_[launch.kernel].function == nullptr) {
      gpu::Thread thread(module_, names_[launch.kernel] + "_link",
                         {words, cuda::chain_threads, description.wide, launch.may_fail, true});
      emit(thread);
      thread.finish();
      links_[launch.kernel] = {thread.function(), thread.shared_bytes(), is_head};
    }
  }

  // The chains have inlined them.
  void drop_links() {
    for (const gpu::Link& link : std::exchange(links_, {})) {
      if (link.function != nullptr) {
        link.function->eraseFromParent();
      }
    }
    for (llvm::GlobalVariable& shared : llvm::make_early_inc_range(module_.globals())) {
      shared.removeDeadConstantUsers();
      if (shared.use_empty()) {
        shared.eraseFromParent();
      }
    }
  }

  void verify() const {
    std::string faults;
    llvm::raw_string_ostream stream(faults);
    if (llvm::verifyModule(module_, &stream)) {
      throw std::logic_error("invalid LLVM IR: " + faults);
    }
  }

  gpu::Target target_;
  llvm::LLVMContext context_;
  llvm::Module module_{"kernels", context_};
  gpu::Chains chains_{module_};
  std::vector<std::string> names_;
  std::vector<gpu::Link> links_;  // by kernel
  std::string regions_;           // the program's lane-0 regions, as comments for the PTX
  std::unordered_map<std::string, std::size_t> positions_;  // by key
};

GpuKernels::GpuKernels(int architecture) : state_(std::make_unique<State>(architecture)) {}

GpuKernels::~GpuKernels() = default;

std::vector<GpuPlan> GpuKernels::add(const ir::Function& function, const ir::Operation& operation) {
  try {
    return state_->add(function, operation);
  } catch (const ir::SizeError& error) {
    function.fail(operation.location, error.what());
  }
}

std::vector<GpuPlan> GpuKernels::add_matmul(const ir::Function& function,
                                            const ir::Operation& matmul,
                                            const analysis::Epilogue& epilogue) {
  try {
    return state_->add_written(function, matmul, gpu::plan_thin_matmul(matmul, epilogue));
  } catch (const ir::SizeError& error) {
    function.fail(matmul.location, error.what());
  }
}

std::size_t GpuKernels::enter(const GpuLaunch& launch) { return state_->enter(launch); }

void GpuKernels::interrupt() { state_->chains().cut(); }

std::vector<GpuEntry> GpuKernels::table() { return state_->chains().finish(); }

const std::vector<std::string>& GpuKernels::names() const { return state_->names(); }

std::string GpuKernels::ptx() { return state_->ptx(); }

std::string GpuKernels::llvm_text() { return state_->llvm_text(); }

}  // namespace hostjit::jit
