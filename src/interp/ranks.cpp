#include "interp/ranks.hpp"

namespace hostjit::interp {
namespace {

Tensor scratch_in(Memory& memory, DType dtype, Extents shape, Extents order) {
  Shape stored;
  Shape inverse(order.size());
  for (const std::int64_t dim : order) {
    inverse[static_cast<std::size_t>(dim)] = std::ssize(stored);
    stored.push_back(shape[static_cast<std::size_t>(dim)]);
  }
  return permuted(memory.scratch(dtype, stored), inverse);
}

std::int64_t result_size(const Step& step, Host& host) {
  if (const std::optional<ir::Size> stated = stated_size(step.operation)) {
    return step.surroundings.value_of(*stated);
  }
  const std::int64_t own = step.tensor(0).shape()[step.dim()];
  const auto ask = [&](ir::Opcode opcode) {
    return host.communicate({.opcode = opcode, .location = step.operation.location, .value = own});
  };
  if (step.operation.opcode == ir::Opcode::all_gather) {
    return ask(ir::Opcode::all_reduce);
  }
  const std::int64_t rank = ask(ir::Opcode::rank);
  const std::int64_t count = ask(ir::Opcode::world_size);
  return step.surroundings.value_of(floor_div(ir::Size(own) * (rank + 1), count) -
                                    floor_div(ir::Size(own) * rank, count));
}

}  // namespace

Datum perform_on_ranks(const Step& step, Memory& memory, Host* host) {
  const ir::Operation& operation = step.operation;
  if (host == nullptr) {
    throw Failure("this run has no ranks for " + std::string(operation.info().name));
  }
  RankStep request{.opcode = operation.opcode,
                   .location = operation.location,
                   .reduction = reduction_of(operation)};
  if (!operation.made_type().is_tensor) {
    request.value = step.operands.empty() ? 0 : std::get<std::int64_t>(step.operands[0]);
    return host->communicate(request);
  }
  const Tensor& operand = step.tensor(0);
  Shape shape(operand.shape().begin(), operand.shape().end());
  if (deals_parts(operation)) {
    request.dim = operation.dims.front();
    shape[step.dim()] = result_size(step, *host);
  }
  const std::vector<std::int64_t> order = travelling_order(operation);
  const RankStep::Tensors tensors{scratch_in(memory, operand.dtype(), operand.shape(), order),
                                  scratch_in(memory, operand.dtype(), shape, order)};
  copy_elements(operand, tensors.input);
  request.value = step.size("root");
  request.tensors = tensors;
  host->communicate(request);
  Tensor result = step.new_result(shape);
  copy_elements(tensors.output, result);
  return result;
}

}  // namespace hostjit::interp
