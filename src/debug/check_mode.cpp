#include "debug/check_mode.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <thread>
#include <utility>

#include "analysis/aliases.hpp"
#include "analysis/epilogue.hpp"
#include "base/strides.hpp"
#include "debug/comparison.hpp"
#include "engine/options.hpp"
#include "hostjit/device.hpp"
#include "interp/external.hpp"
#include "interp/frame.hpp"
#include "interp/interpreter.hpp"
#include "ir/ranks.hpp"
#include "passes/pipeline.hpp"
#include "runtime/cuda/queue.hpp"

namespace hostjit {
namespace {

// As a float of any width it is NaN, so reading what was never written is reported.
constexpr int poison = 0xFF;

// Host copies that overlap as the originals do.
std::vector<Datum> copies_of(std::span<const Datum> data, Stream stream) {
  std::vector<Datum> copies(data.begin(), data.end());
  std::vector<Tensor*> tensors;
  for (Datum& datum : copies) {
    if (auto* tensor = std::get_if<Tensor>(&datum)) {
      tensors.push_back(tensor);
    }
  }
  for (const auto& [range, members] : clusters_of(std::move(tensors))) {
    const Tensor bytes = copy_to(Tensor(DType::u8, std::bit_cast<void*>(range.begin),
                                        std::array{static_cast<std::int64_t>(range.bytes())}, {},
                                        {}, members.front()->device()),
                                 {}, stream);
    for (Tensor* tensor : members) {
      *tensor = relocated(*tensor, range, bytes.data(), bytes.owner(), {});
    }
  }
  return copies;
}

std::string name_of_step(const ir::Operation& operation) {
  std::vector<std::string> parts;
  for (const ir::Operation* member : operation.members()) {
    if (member->opcode != ir::Opcode::yield) {
      parts.push_back(fmt::format("{} (line {})", member->info().name, member->location.line));
    }
  }
  return parts.size() == 1 ? std::string(operation.info().name)
                           : fmt::format("the kernel of {}", fmt::join(parts, ", "));
}

// The interpreter, on a thread of its own, stops after each step until compiled code has come as
// far. That then goes on with the interpreter's values, so that rounding does not add up or part
// their ways.
class LockStep final : public runtime::Observer, private interp::Host {
 public:
  explicit LockStep(const CheckedCall& call)
      : function_(call.lowered),
        device_(device_named(call.options.device)),
        uses_tf32_(call.options.cuda.tf32 && !device_.is_cpu()),
        arguments_(copies_of(call.arguments, call.stream)),
        thread_([this] { interpret(); }) {}
  LockStep(const LockStep&) = delete;
  LockStep& operator=(const LockStep&) = delete;

  ~LockStep() override {
    const std::scoped_lock lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

  void start(runtime::Context& /*context*/, std::uint32_t /*operation*/) override {}

  void end(runtime::Context& context, std::uint32_t id, const std::int64_t* words) override {
    const ir::Operation& operation = function_.operations()[id];
    const Step* step = next_step();
    if (step == nullptr || step->operation != &operation) {
      fail(operation, "compiled code comes to this, but the interpreter does not");
    }
    if (context.gpu.queue != nullptr) {
      context.gpu.queue->wait();
    }
    const ir::Values values = analysis::observed_tensors(operation);
    for (std::size_t position = 0; position < values.size(); ++position) {
      const std::size_t rank = values[position]->type.shape.size();
      const bool on_host = analysis::without_views(*values[position]).is(ir::Opcode::alloca);
      const Tensor got(values[position]->type.dtype, std::bit_cast<void*>(words[0]),
                       {words + 1, rank}, {words + 1 + rank, rank}, {},
                       on_host ? Device() : device_);
      words += 1 + 2 * rank;
      compare_and_replace(context, *step, got, step->tensors[position]);
    }
    const std::scoped_lock lock(mutex_);
    step_ = nullptr;
    changed_.notify_all();
  }

  // Once compiled code has returned: the interpreter's results, then its arguments as it left them.
  std::vector<Datum> finish() {
    if (const Step* step = next_step()) {
      fail(*step->operation, "the interpreter comes to this, but compiled code does not");
    }
    results_.insert(results_.end(), arguments_.begin(), arguments_.end());
    return results_;
  }

 private:
  struct Step {
    const ir::Operation* operation;
    std::vector<Tensor> tensors;
    double scale = 0;
    double tolerance = 0;
  };

  [[noreturn]] void fail(const ir::Operation& operation, const std::string& message) const {
    throw RunError(function_.source()->render(operation.location, message));
  }

  // Null once the interpreter has returned; throws what it threw.
  const Step* next_step() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return step_ != nullptr || ended_; });
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    return step_;
  }

  void compare_and_replace(const runtime::Context& context, const Step& step, const Tensor& got,
                           const Tensor& wanted) const {
    const bool on_host = got.device().is_cpu();
    const Tensor seen = on_host ? got : copy_to(got, {}, context.gpu.queue->stream());
    const bool is_new = step.operation->category() == ir::Category::memory;
    if (const auto difference =
            is_new ? std::nullopt : first_difference(seen, wanted, step.scale, step.tolerance)) {
      fail(*step.operation, fmt::format("{} differs from the interpreter: it gives {}",
                                        name_of_step(*step.operation), *difference));
    }
    interp::copy_elements(wanted, seen);
    if (const ByteRange range = byte_range(got); !on_host && range.bytes() > 0) {
      runtime::cuda::driver().upload(std::bit_cast<void*>(range.begin),
                                     std::bit_cast<const void*>(byte_range(seen).begin),
                                     range.bytes(), context.gpu.queue->stream());
    }
  }

  void interpret() {
    std::exception_ptr failure;
    try {
      Stats stats;
      const interp::Observer observer = [&](const ir::Operation& operation,
                                            const interp::Frame& frame) {
        observe(operation, frame);
      };
      results_ = interp::run(function_, arguments_,
                             {.host = this, .streams = 1, .observer = &observer}, stats);
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    ended_ = true;
    changed_.notify_all();
  }

  void observe(const ir::Operation& operation, const interp::Frame& frame) {
    const auto tensor_of = [&](const ir::Value& value) {
      return std::get<Tensor>(frame.get(value));
    };
    if (operation.info().computes() && operation.made_type().is_tensor) {
      if (const auto place = first_nan(
              tensor_of(*(operation.outs.empty() ? operation.results : operation.outs).front()))) {
        fail(operation, fmt::format("{} is the first operation to give NaN, at {}",
                                    operation.info().name, *place));
      }
    }
    Step step{&operation};
    for (const ir::Value* value : analysis::observed_tensors(operation)) {
      const ByteRange range = byte_range(step.tensors.emplace_back(tensor_of(*value)));
      if (operation.category() == ir::Category::memory && range.bytes() > 0) {
        std::memset(std::bit_cast<void*>(range.begin), poison, range.bytes());
      }
    }
    if (step.tensors.empty()) {
      return;
    }
    // A sum may be far smaller than its terms, and is only as exact as they are.
    if (std::ranges::any_of(operation.members(), [](const ir::Operation* member) {
          return member->category() == ir::Category::reduction ||
                 member->opcode == ir::Opcode::convolution || member->opcode == ir::Opcode::pool ||
                 (member->category() == ir::Category::matrix &&
                  member->opcode != ir::Opcode::quantized_linear);
        })) {
      analysis::for_each_read(operation, [&](const ir::Value& read) {
        scale_ = std::max(scale_, magnitude_of(tensor_of(read)));
      });
    }
    // A result is only as exact as the coarsest value that led to it. TF32 is as exact as `f16`.
    for (const ir::Operation* member : operation.members()) {
      if (member->info().computes() && is_float(member->made_type().dtype)) {
        const bool is_tf32 = uses_tf32_ && member->opcode == ir::Opcode::matmul;
        tolerance_ = std::max({tolerance_, tolerance_of(member->made_type().dtype),
                               is_tf32 ? tolerance_of(DType::f16) : 0});
      }
    }
    if (!device_.is_cpu() && analysis::epilogue_of(function_, operation).operation != nullptr) {
      return;
    }
    step.scale = std::exchange(scale_, 0);
    step.tolerance = std::exchange(tolerance_, 0);
    std::unique_lock lock(mutex_);
    step_ = &step;
    changed_.notify_all();
    changed_.wait(lock, [&] { return step_ == nullptr || abandoned_; });
    lock.unlock();
    poll({});
  }

  void poll(ir::Location /*location*/) override {
    const std::scoped_lock lock(mutex_);
    if (abandoned_) {
      throw RunError("compiled code has ended");
    }
  }

  std::int64_t communicate(const interp::RankStep& /*step*/) override {
    throw std::logic_error("the check mode took an operation on ranks");
  }
  void call(std::string_view /*name*/, ir::Location /*location*/,
            std::span<const Datum> /*arguments*/, std::span<Datum> /*results*/) override {
    throw std::logic_error("a checked program calls out");
  }

  const ir::Function& function_;
  Device device_;
  bool uses_tf32_;
  // Of the step that has begun.
  double scale_ = 0;
  double tolerance_ = 0;
  std::vector<Datum> arguments_;
  std::vector<Datum> results_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Step* step_ = nullptr;
  std::exception_ptr failure_;
  bool ended_ = false;
  bool abandoned_ = false;
  std::jthread thread_;  // last, so that it starts after the rest and is joined before
};

// The results, then the arguments as the function leaves them.
std::vector<Datum> interpreted(const ir::Function& function, std::span<const Datum> arguments) {
  const std::vector<Datum> copies = copies_of(arguments, nullptr);
  Stats stats;
  std::vector<Datum> data = interp::run(function, copies, {.streams = 1}, stats);
  data.insert(data.end(), copies.begin(), copies.end());
  return data;
}

Tensor as_tensor(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    return *tensor;
  }
  const auto* real = std::get_if<double>(&datum);
  const auto* truth = std::get_if<bool>(&datum);
  Tensor tensor = Tensor::empty(real != nullptr ? DType::f64 : DType::i64, {});
  write_element(tensor.dtype(), tensor.data(),
                real != nullptr ? Number(*real)
                                : Number(truth != nullptr ? std::int64_t{*truth}
                                                          : std::get<std::int64_t>(datum)));
  return tensor;
}

std::optional<std::string> first_change(const ir::Function& function, std::span<const Datum> got,
                                        std::span<const Datum> wanted) {
  const std::size_t results = function.result_types().size();
  for (std::size_t position = 0; position < got.size(); ++position) {
    if (const auto difference =
            first_difference(as_tensor(got[position]), as_tensor(wanted[position]))) {
      return fmt::format("{} has {}",
                         position < results
                             ? fmt::format("result {}", position)
                             : "%" + function.parameters()[position - results].value->name,
                         *difference);
    }
  }
  return std::nullopt;
}

void check_passes(const CheckedCall& call, std::span<const Datum> arguments,
                  std::span<const Datum> lowered_gives) {
  const std::vector<Datum> wanted =
      interpreted(*passes::forget_assumptions(call.written), arguments);
  if (!first_change(call.written, lowered_gives, wanted)) {
    return;
  }
  const auto judge = [&](std::string_view pass, const ir::Function& function) {
    if (const auto change = first_change(function, interpreted(function, arguments), wanted)) {
      throw RunError(function.source()->render(
          function.body().terminator().location,
          fmt::format("the pass {} changes what the program gives: {}", pass, *change)));
    }
  };
  passes::run(call.written, passes::pipeline(call.options.skip_passes), judge,
              target_of(call.options));
}

}  // namespace

Options for_inspection(Options options, const ir::Function& function) {
  if (!options.cross_check && !options.profile) {
    return options;
  }
  if (options.engine == Engine::interp || (options.cross_check && options.profile)) {
    throw ProgramError(
        "cross_check and profile are for the engine 'jit', and for one of them at a time");
  }
  options.streams = 1;
  if (options.cross_check) {
    for (const ir::Operation& operation : function.operations()) {
      if (operation.callee != nullptr || uses_ranks(operation)) {
        function.fail(operation.location,
                      "the check mode cannot take this, since it would have to do it twice");
      }
    }
  }
  return options;
}

std::vector<Datum> run_checked(const CheckedCall& call) {
  const std::vector<Datum> before = copies_of(call.arguments, call.stream);
  LockStep steps(call);
  std::vector<Datum> results = call.run(steps);
  const std::vector<Datum> wanted = steps.finish();
  if (const auto change = first_change(call.lowered, copies_of(results, call.stream), wanted)) {
    throw RunError(
        call.lowered.source()->render(call.lowered.body().terminator().location,
                                      "compiled code differs from the interpreter: " + *change));
  }
  check_passes(call, before, wanted);
  return results;
}

}  // namespace hostjit
