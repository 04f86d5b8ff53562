#include "ir/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir {
namespace {

void check_reduction(const Inference& in) {
  const auto name = in.operation().get<std::string>("op", "sum");
  if (std::ranges::count(reduction_names, name) == 0) {
    in.fail(fmt::format(R"('op' of {} must be "sum", "prod", "max" or "min")", in.name()));
  }
  if (in.operand(0).type.dtype == DType::boolean) {
    in.refuse("numbers, not bool", in.describe(0));
  }
}

}  // namespace

void rules::collective(Inference& in) {
  Operation& operation = in.operation();
  if (operation.is_grouped()) {
    in.fail(fmt::format("{} cannot be part of a kernel", in.name()));
  }
  if (operation.find<std::string>("phase") != nullptr &&
      (phase_of(operation) == Phase::whole || operation.outs.empty())) {
    in.fail(fmt::format(R"('phase' of {} must be "start" or "wait", and needs out=)", in.name()));
  }
  if (operation.opcode == Opcode::all_reduce || operation.opcode == Opcode::reduce_scatter) {
    check_reduction(in);
  }
  if (operation.opcode == Opcode::all_reduce && !in.operand(0).is_tensor()) {
    if (in.operand(0).type.dtype != DType::i64) {
      in.refuse("a tensor or an i64", in.describe(0));
    }
    return in.set_result(Type::scalar(DType::i64));
  }
  std::vector<Size> shape = in.tensor(0).shape;
  if (deals_parts(operation)) {
    const int dim = in.dimension(operation.integer("dim"), in.operand(0));
    operation.dims = {dim};
    if (const std::optional<Size> size = stated_size(operation)) {
      in.require_non_negative(*size);
      shape[static_cast<std::size_t>(dim)] = *size;
    }
  }
  in.set_result(Type::dense(in.tensor(0).dtype, std::move(shape)));
}

void rules::world(Inference& in) { in.set_result(Type::scalar(DType::i64)); }

bool is_collective(const Operation& operation) {
  return operation.opcode == Opcode::all_reduce || operation.opcode == Opcode::broadcast ||
         deals_parts(operation);
}

bool uses_ranks(const Operation& operation) {
  return is_collective(operation) || operation.opcode == Opcode::rank ||
         operation.opcode == Opcode::world_size;
}

bool deals_parts(const Operation& operation) {
  return operation.opcode == Opcode::all_gather || operation.opcode == Opcode::reduce_scatter;
}

std::optional<Size> stated_size(const Operation& operation) {
  if (const auto* size = operation.find<Size>("size")) {
    return *size;
  }
  const auto dim = static_cast<std::size_t>(operation.dims.front());
  if (!operation.outs.empty() && dim < operation.outs.front()->type.shape.size()) {
    return operation.outs.front()->type.shape[dim];
  }
  for (const std::optional<Annotation>& declared : operation.annotations) {
    if (declared && dim < declared->shape.size()) {
      return declared->shape[dim];
    }
  }
  return std::nullopt;
}

Collective::Reduction reduction_of(const Operation& operation) {
  return static_cast<Collective::Reduction>(
      std::ranges::find(reduction_names, operation.get<std::string>("op", "sum")) -
      reduction_names.begin());
}

Phase phase_of(const Operation& operation) {
  const auto phase = operation.get<std::string>("phase");
  return phase == "start" ? Phase::start : phase == "wait" ? Phase::wait : Phase::whole;
}

std::vector<std::int64_t> travelling_order(const Operation& operation) {
  std::vector<std::int64_t> order(operation.operands.front()->type.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (deals_parts(operation)) {
    const auto place = order.begin() + operation.dims.front();
    std::rotate(order.begin(), place, place + 1);
  }
  return order;
}

}  // namespace hostjit::ir
