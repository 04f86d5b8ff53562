#include "interp/external.hpp"

#include <algorithm>

#include "base/strides.hpp"
#include "ir/declaration.hpp"

namespace hostjit::interp {
namespace {

// Hands out the tensors that a declaration promises, and puts back what was written to a copy.
class Loans {
 public:
  Loans(Memory& memory, bool strided) : memory_(memory), strided_(strided) {}

  // Only after every tensor that is written.
  Tensor for_reading(const Tensor& tensor) {
    Memory::check_readable(tensor);
    return unowned(usable_form(tensor));
  }

  Tensor for_writing(const Tensor& tensor) {
    Memory::check_writable(tensor);
    return unowned(written_.emplace_back(usable_form(tensor), tensor).first);
  }

  void give_back() const {
    for (const auto& [lent, original] : written_) {
      if (lent.owner() != original.owner()) {
        copy_elements(lent, original);
      }
    }
  }

 private:
  static Tensor unowned(const Tensor& tensor) {
    return {tensor.dtype(), tensor.data(), tensor.shape(), tensor.strides()};
  }

  Tensor usable_form(const Tensor& tensor) {
    const auto overlaps = [&](const auto& loan) {
      return byte_range(loan.second).overlaps(byte_range(tensor));
    };
    if ((strided_ || tensor.is_dense()) && std::ranges::none_of(written_, overlaps)) {
      return tensor;
    }
    copy_elements(tensor, copies_.emplace_back(memory_.scratch(tensor.dtype(), tensor.shape())));
    return copies_.back();
  }

  Memory& memory_;
  bool strided_;
  std::vector<std::pair<Tensor, Tensor>> written_;  // as lent, and as the program has it
  std::vector<Tensor> copies_;
};

// The operation's results before the call: new tensors, aliases, and scalars that are zero.
std::vector<Datum> blank_results(const Step& step, Memory& memory) {
  const ir::Operation& operation = step.operation;
  std::vector<Datum> results;
  results.reserve(operation.results.size());
  for (const std::size_t position : declared_positions(operation)) {
    const ir::Type& type = operation.results[results.size()]->type;
    if (const auto alias = operation.callee->results[position].alias) {
      results.push_back(step.operands[*alias]);
    } else if (type.is_tensor) {
      Shape shape(type.shape.size());
      std::ranges::transform(type.shape, shape.begin(),
                             [&](ir::Size size) { return step.surroundings.value_of(size); });
      results.emplace_back(memory.counted(type.dtype, shape));
    } else {
      results.push_back(datum_of(converted(std::int64_t{0}, type.dtype)));
    }
  }
  return results;
}

}  // namespace

std::vector<Datum> perform_call(const Step& step, std::span<const Datum> outs, Memory& memory,
                                Host* host) {
  const ir::Declaration& callee = *step.operation.callee;
  if (host == nullptr || step.operation.opcode == ir::Opcode::launch) {
    throw Failure("the interpreter cannot run @" + callee.name());
  }
  std::vector<Datum> results = blank_results(step, memory);
  std::vector<Datum> arguments(step.operands.begin(), step.operands.end());
  Loans loans(memory, callee.strided);
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (callee.parameters()[position].inout) {
      arguments[position] = loans.for_writing(step.tensor(position));
    }
  }
  const std::vector<std::size_t> positions = declared_positions(step.operation);
  std::vector<Datum> declared(callee.results.size(), false);
  for (std::size_t index = 0; index < results.size(); ++index) {
    declared[positions[index]] = results[index];
  }
  auto out = outs.begin();
  for (std::size_t position = 0; position < declared.size(); ++position) {
    if (callee.results[position].is_new_tensor()) {
      declared[position] =
          loans.for_writing(std::get<Tensor>(outs.empty() ? declared[position] : *out++));
    }
  }
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (callee.parameters()[position].declared.is_tensor && !callee.parameters()[position].inout) {
      arguments[position] = loans.for_reading(step.tensor(position));
    }
  }
  host->call(callee.name(), step.operation.location, arguments, declared);
  loans.give_back();
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!std::holds_alternative<Tensor>(results[index])) {
      results[index] = declared[positions[index]];
    }
  }
  return results;
}

}  // namespace hostjit::interp
