// The builder's operations with blocks, and their terminators.
#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.hpp"
#include "ir/groups.hpp"
#include "ir/inference.hpp"

namespace hostjit::ir {
namespace {

std::string name_at(const std::vector<std::string>& names, std::size_t position) {
  return position < names.size() ? names[position] : std::string();
}

// The type that a loop's carried value has in every iteration.
Annotation carried_type(const Operation& loop, std::size_t position) {
  const Annotation initial = Annotation::of(loop.initial_values()[position]->type);
  return position < loop.annotations.size() ? loop.annotations[position].value_or(initial)
                                            : initial;
}

void require_scalar(const Inference& in, std::size_t position, DType dtype) {
  if (in.scalar(position).dtype != dtype) {
    in.refuse(name_of(dtype), in.describe(position));
  }
}

void require_count(const Inference& in, std::size_t count, std::string_view reason) {
  if (in.operand_count() != count) {
    in.refuse(fmt::format("{} value{}, {}", count, count == 1 ? "" : "s", reason),
              fmt::format("has {}", in.operand_count()));
  }
}

void check_carried(Inference& in, const Function& function, const Operation& loop,
                   std::size_t first) {
  for (std::size_t position = 0; position < loop.initial_values().size(); ++position) {
    const Annotation carried = carried_type(loop, position);
    in.require_type(in.operand(first + position).type, carried, [&] {
      const Type& given = in.operand(first + position).type;
      const bool only_sizes_differ = given.dtype == carried.dtype && !given.shape.empty() &&
                                     given.shape.size() == carried.shape.size();
      return fmt::format("the loop carries {}, but {}{}", function.to_string(carried),
                         in.describe(first + position),
                         only_sizes_differ ? "; a size that changes is declared as `?`" : "");
    });
  }
}

void check_branches(const Inference& in, const Operation& first) {
  require_count(in, first.operands.size(), "as in the other branch");
  for (std::size_t position = 0; position < in.operand_count(); ++position) {
    const Type& left = first.operands[position]->type;
    const Type& right = in.operand(position).type;
    if (left.dtype != right.dtype || left.is_tensor != right.is_tensor ||
        left.rank() != right.rank()) {
      in.fail(fmt::format("both branches must yield one dtype and rank, but {} and {}",
                          in.describe(*first.operands[position]), in.describe(position)));
    }
  }
}

void check_group(Inference& in, const Function& function, const Operation& group) {
  const Block& body = *group.blocks.front();
  for (const Operation* member : std::span(body.operations).first(body.operations.size() - 1)) {
    if (!member->info().computes() || member->results.empty() || !member->result()->is_tensor()) {
      function.fail(member->location,
                    fmt::format("{} can hold only operations that compute a tensor, without out=",
                                group.info().name));
    }
  }
  require_count(
      in, group.outs.empty() ? std::max<std::size_t>(in.operand_count(), 1) : group.outs.size(),
      "one for each result");
  for (std::size_t position = 0; position < in.operand_count(); ++position) {
    const Value& value = in.operand(position);
    if (value.block != &body || std::ranges::count(in.operation().operands, &value) > 1) {
      in.fail(fmt::format("{} must yield distinct values that it computes", group.info().name));
    }
    if (!group.outs.empty()) {
      in.require_destination(*group.outs[position], value.type);
    }
  }
  if (group.opcode == Opcode::lane0) {
    check_lane0(function, group);
  }
}

}  // namespace

void Builder::begin(OperationSpec spec) {
  Operation& operation = append(std::move(spec));
  open_operations_.push_back(&operation);
  Inference in(*this, operation);
  // The compiler's own groups, and its branches around reshapes, may go two levels past the limit.
  const bool compilers =
      is_group(operation.opcode) ||
      (operation.opcode == Opcode::if_ && operation.operands.front()->is(Opcode::viewable));
  if (operation.callee == nullptr &&
      std::ssize(open_operations_) > max_nesting + (compilers ? 2 : 0)) {
    in.fail(fmt::format("blocks nest more than {} deep", max_nesting));
  }
  if (operation.opcode == Opcode::if_) {
    require_scalar(in, 0, DType::boolean);
  }
  if (operation.opcode == Opcode::for_) {
    for (std::size_t position = 0; position < 3; ++position) {
      require_scalar(in, position, DType::i64);
    }
    if (operation.get<bool>("streams") && operation.operands.size() > 3) {
      in.fail("a stream_for carries nothing, since its iterations may overlap");
    }
    if (operation.operands[2]->immediate == Immediate(Size(0))) {
      in.fail("the step of a loop cannot be zero");
    }
  }
  if (operation.is_loop()) {
    located(operation.location, [&] {
      check_carried(in, *function_, operation,
                    operation.operands.size() - operation.initial_values().size());
    });
  }
}

const Block& Builder::begin_block(const std::vector<std::string>& argument_names) {
  Operation& operation = *open_operations_.back();
  Block& block = function_->blocks_.emplace_back();
  block.parent = &operation;
  block.depth = static_cast<int>(open_blocks_.size());
  block.unconditional =
      operation.parent->unconditional && !operation.is_loop() && operation.opcode != Opcode::if_;
  operation.blocks.push_back(&block);
  open_blocks_.push_back(&block);
  const auto new_argument = [&](DType dtype) -> Value& {
    Value& value = new_value(name_at(argument_names, block.arguments.size()), Type::scalar(dtype));
    value.index = static_cast<int>(block.arguments.size());
    block.arguments.push_back(&value);
    return value;
  };
  if (operation.opcode == Opcode::for_) {
    new_argument(DType::i64);
  }
  if (operation.is_loop()) {
    for (std::size_t position = 0; position < operation.initial_values().size(); ++position) {
      const Annotation carried = carried_type(operation, position);
      located(operation.location,
              [&] { give_declared_type(new_argument(carried.dtype), carried); });
    }
  }
  return block;
}

void Builder::end_block(Values operands, Location location) {
  const Operation& holder = *open_operations_.back();
  const bool condition = holder.opcode == Opcode::while_ && holder.blocks.size() == 1;
  Operation& terminator = append({.opcode = condition ? Opcode::cond : Opcode::yield,
                                  .operands = std::move(operands),
                                  .location = location});
  Inference in(*this, terminator);
  located(location, [&] {
    if (condition) {
      require_scalar(in, 0, DType::boolean);
    } else if (holder.is_loop()) {
      require_count(in, holder.initial_values().size(), "as many as the loop carries");
      check_carried(in, *function_, holder, 0);
    } else if (is_group(holder.opcode)) {
      check_group(in, *function_, holder);
    } else if (holder.blocks.size() == 2) {
      check_branches(in, holder.blocks.front()->terminator());
    }
  });
  open_blocks_.pop_back();
}

const Operation& Builder::end(const std::vector<std::string>& result_names) {
  Operation& operation = *open_operations_.back();
  open_operations_.pop_back();
  operation.end_id = static_cast<std::uint32_t>(function_->operations_.size());
  // It has no blocks, but comes this way so that each of its results can have a name.
  if (operation.callee != nullptr) {
    located(operation.location, [&] { Inference(*this, operation).infer_declared(result_names); });
    return operation;
  }
  const Values& yielded = operation.blocks.back()->terminator().operands;
  for (std::size_t position = 0; position < yielded.size() && operation.outs.empty(); ++position) {
    Value& result = new_result(operation, name_at(result_names, position),
                               Type::scalar(yielded[position]->type.dtype));
    located(operation.location, [&] {
      if (operation.is_loop()) {
        give_declared_type(result, carried_type(operation, position));
      } else {
        give_joined_type(result, operation.blocks.front()->terminator().operands[position]->type,
                         yielded[position]->type);
      }
    });
  }
  return operation;
}

// What the two types have in common and is still in sight; the rest gets symbols.
void Builder::give_joined_type(Value& value, const Type& left, const Type& right) {
  if (!left.is_tensor) {
    return;
  }
  const auto join = [&](const std::vector<Size> Type::* part, Symbol::Kind kind) {
    std::vector<Size> joined = left.*part;
    for (std::size_t dim = 0; dim < joined.size(); ++dim) {
      const bool in_sight = std::ranges::all_of(joined[dim].symbols(), [&](SymbolId id) {
        return is_visible(*function_->symbol(id).value);
      });
      if (joined[dim] != (right.*part)[dim] || !in_sight) {
        joined[dim] = new_symbol({.kind = kind, .value = &value, .dim = static_cast<int>(dim)});
      }
    }
    return joined;
  };
  value.type = Type::dense(left.dtype, join(&Type::shape, Symbol::Kind::size));
  if (!left.is_dense() || !right.is_dense()) {
    value.type.strides = join(&Type::strides, Symbol::Kind::stride);
  }
}

std::unique_ptr<Function> Builder::finish(Values results,
                                          std::optional<std::vector<Annotation>> declared,
                                          Location location) {
  Operation& terminator =
      append({.opcode = Opcode::return_, .operands = std::move(results), .location = location});
  Inference in(*this, terminator);
  if (!declared) {
    declared.emplace();
    for (const Value* result : terminator.operands) {
      for (std::optional<Size>& size : declared->emplace_back(Annotation::of(result->type)).shape) {
        size = size && function_->known_at_entry(*size) ? size : std::nullopt;
      }
    }
  }
  require_count(in, declared->size(), "as the signature says");
  for (std::size_t position = 0; position < declared->size(); ++position) {
    const Annotation& type = (*declared)[position];
    located(location, [&] {
      in.require_type(in.operand(position).type, type, [&] {
        return fmt::format("result {} is declared as {}, but {}", position,
                           function_->to_string(type), in.describe(position));
      });
    });
  }
  function_->result_types_ = std::move(*declared);
  return std::move(function_);
}

}  // namespace hostjit::ir
