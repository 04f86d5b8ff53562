#include "jit/gpu/gpu_kernels.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "jit/gpu/attention/plans.hpp"
#include "jit/gpu/lane0.hpp"
#include "jit/gpu/pointwise.hpp"
#include "jit/gpu/rows.hpp"
#include "jit/gpu/target.hpp"
#include "jit/objects.hpp"
#include "kernel/signature.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit {
namespace {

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
      return add_attention(function, operation);
    }
    if (operation.opcode == ir::Opcode::lane0) {
      return {add_lane0(function, operation)};
    }
    const kernel::Kernel kernel = kernel::lower(function, operation);
    if (kernel.matmul) {
      function.fail(operation.location, "a GPU kernel cannot hold a matmul");
    }
    const kernel::Signature signature(kernel);
    std::vector<GpuPlan> plans;
    for (const kernel::GpuOption& option :
         kernel::schedule_for_gpu(kernel, runtime::cuda::scratch_bytes)) {
      const GpuSchedule& schedule = option.schedule;
      GpuPlan& plan =
          plans.emplace_back(GpuPlan{option.conditions.aligned, option.conditions.at_most, {}});
      for (const kernel::GpuGrid& grid : option.launches) {
        GpuLaunch& launch =
            plan.launches.emplace_back(GpuLaunch{0, signature.arguments(), grid.blocks,
                                                 grid.threads, schedule.splits, kernel.may_fail()});
        launch.arguments.insert(launch.arguments.end(), grid.words.begin(), grid.words.end());
        launch.kernel = find_or_emit(
            function, operation, launch,
            {schedule.key() + signature.key(), kernel::summarize(kernel) + suffix(schedule),
             schedule.threads, schedule.wide},
            [&](gpu::Thread& thread) { emit_scheduled(thread, kernel, schedule, signature); });
      }
    }
    return plans;
  }

  const std::vector<std::string>& names() const { return names_; }

  std::string ptx() {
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
  };

  GpuPlan add_lane0(const ir::Function& function, const ir::Operation& operation) {
    const kernel::Lane0Kernel kernel = kernel::lower_lane0(function, operation);
    const std::string text = kernel::to_string(kernel.region);
    GpuLaunch launch{.arguments = gpu::words_of(kernel),
                     .blocks = kernel.blocks,
                     .threads = kernel.warps * kernel::warp_size,
                     .may_fail = std::ranges::any_of(
                         kernel.region.steps, [](const auto& step) { return step.may_fail(); })};
    launch.kernel = find_or_emit(function, operation, launch,
                                 {fmt::format("{} {} {}", kernel.has_rows, kernel.warps, text),
                                  "lane0", launch.threads, false},
                                 [&](gpu::Thread& thread) {
                                   gpu::emit_lane0_kernel(thread, kernel);
                                   regions_ += fmt::format("\n/* kernel{}_lane0 runs\n{}*/\n",
                                                           names_.size(), text);
                                 });
    return {{}, {}, {std::move(launch)}};
  }

  std::vector<GpuPlan> add_attention(const ir::Function& function, const ir::Operation& operation) {
    std::vector<GpuPlan> plans;
    for (const gpu::AttentionPlan& each : gpu::plan_attention(operation)) {
      GpuLaunch& launch = plans.emplace_back(each.plan).launches.front();
      launch.kernel = find_or_emit(function, operation, launch,
                                   {each.key, each.summary, launch.threads, true}, each.emit);
    }
    return plans;
  }

  std::size_t find_or_emit(const ir::Function& function, const ir::Operation& operation,
                           const GpuLaunch& launch, const Description& description,
                           llvm::function_ref<void(gpu::Thread&)> emit) {
    if (const auto known = positions_.find(description.key); known != positions_.end()) {
      return known->second;
    }
    const std::size_t words =
        launch.arguments.size() + (launch.uses_scratch ? 1 : 0) + (launch.may_fail ? 2 : 0);
    if (std::cmp_greater(words, runtime::cuda::max_kernel_words)) {
      function.fail(operation.location,
                    fmt::format("this needs {} addresses and sizes, but a GPU kernel takes {}",
                                words, runtime::cuda::max_kernel_words));
    }
    const std::string name = fmt::format("kernel{}_{}", names_.size(), description.summary);
    gpu::Thread thread(module_, name,
                       {words, description.threads, description.wide, launch.may_fail});
    emit(thread);
    thread.finish();
    if (const auto lacking = gpu::find_unsupported(*module_.getFunction(name))) {
      function.fail(operation.location,
                    fmt::format("this has no GPU lowering: it needs {}", *lacking));
    }
    names_.push_back(name);
    return positions_[description.key] = names_.size() - 1;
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
  std::vector<std::string> names_;
  std::string regions_;  // the program's lane-0 regions, as comments for the PTX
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

const std::vector<std::string>& GpuKernels::names() const { return state_->names(); }

std::string GpuKernels::ptx() { return state_->ptx(); }

std::string GpuKernels::llvm_text() { return state_->llvm_text(); }

}  // namespace hostjit::jit
