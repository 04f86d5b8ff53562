// Splits chains of matmuls and collectives along an axis into `stream_for` loops. Operations that
// split alike share a loop, so what passes between them is one shard, made and freed in its body.
#include <algorithm>
#include <map>

#include "analysis/aliases.hpp"
#include "analysis/streams.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// Stands for an operand that every shard of the result needs all of.
constexpr int whole = -1;

struct Member {
  const Operation* operation;
  int dim;  // of its result
  std::vector<int> operand_dims;
};

bool makes_a_value(const Operation& operation) {
  return operation.outs.empty() && operation.annotations.empty() && operation.results.size() == 1 &&
         operation.result()->is_tensor() && (!deals_parts(operation) || stated_size(operation));
}

// How the operands split if the result does along `dim`; nothing if its shards depend on one
// another.
std::optional<Member> split_along(const Operation& operation, int dim) {
  const Type& made = operation.made_type();
  const bool matmul = operation.category() == Category::matrix;
  const bool apart = matmul
                         ? dim < made.rank() - 1 && operation.operands[0]->type.rank() > 1 &&
                               operation.operands[1]->type.rank() > 1
                         : std::ranges::count(operation.dims, dim) == 0 &&
                               (operation.category() == Category::elementwise ||
                                operation.category() == Category::row || is_collective(operation));
  if (!apart || dim < 0 || operation.get<bool>("flatten")) {
    return std::nullopt;
  }
  Member member{&operation, dim};
  for (std::size_t position = 0; position < operation.operands.size(); ++position) {
    const Type& type = operation.operands[position]->type;
    const int own = dim - (made.rank() - type.rank());
    const bool is_factor =
        matmul && position > 0 && (operation.opcode != Opcode::matmul || dim == made.rank() - 2);
    const Size size = own >= 0 && !is_factor ? type.shape[static_cast<std::size_t>(own)] : 1;
    if (size != 1 && size != made.shape[static_cast<std::size_t>(dim)]) {
      return std::nullopt;
    }
    member.operand_dims.push_back(size == 1 ? whole : own);
  }
  return member;
}

Size extent_of(const Member& member) {
  return member.operation->made_type().shape[static_cast<std::size_t>(member.dim)];
}

class Splitter : public Rewriter {
 public:
  Splitter(const Function& source, std::int64_t count)
      : Rewriter(source), aliases_(source), count_(count) {}

 private:
  void rewrite(const Operation& operation) override {
    const bool eligible = makes_a_value(operation) && !operation.is_grouped() &&
                          operation.parent->depth < max_nesting - 1 &&
                          analysis::stream_loop_around(operation) == nullptr;
    if (eligible && join(operation)) {
      return;
    }
    if (!can_go_first(operation)) {
      add_loop();
    }
    if (!(eligible && chain_.empty() && start(operation))) {
      copy(operation);
    }
  }

  Values leave(const Block& block) override {
    add_loop();
    return Rewriter::leave(block);
  }

  const Member* maker_of(const Value* value) const {
    const auto found = std::ranges::find(chain_, value->producer, &Member::operation);
    return found != chain_.end() ? &*found : nullptr;
  }

  // Whether it can come before the loop that is being gathered.
  bool can_go_first(const Operation& operation) const {
    return (operation.opcode == Opcode::constant || operation.category() == Category::view ||
            (operation.category() == Category::elementwise && operation.outs.empty())) &&
           std::ranges::none_of(operation.operands,
                                [&](const Value* each) { return maker_of(each) != nullptr; });
  }

  // Along the first dimension that can have more than one index.
  static std::optional<Member> first_split(const Operation& operation) {
    if (operation.category() != Category::matrix && !is_collective(operation)) {
      return std::nullopt;
    }
    for (int dim = 0; dim < operation.made_type().rank(); ++dim) {
      std::optional<Member> member = split_along(operation, dim);
      if (member && !provably_at_most(extent_of(*member), 1)) {
        return member;
      }
    }
    return std::nullopt;
  }

  bool start(const Operation& operation) {
    std::optional<Member> member = first_split(operation);
    if (member) {
      chain_.push_back(std::move(*member));
    }
    return member.has_value();
  }

  bool join(const Operation& operation) {
    // Two collectives in one loop would take turns, and so change their order.
    if (is_collective(operation) && std::ranges::any_of(chain_, [](const Member& each) {
          return is_collective(*each.operation);
        })) {
      return false;
    }
    const auto fed = std::ranges::find_if(
        operation.operands, [&](const Value* each) { return maker_of(each) != nullptr; });
    std::optional<Member> member =
        fed == operation.operands.end()
            ? first_split(operation)
            : split_along(operation,
                          maker_of(*fed)->dim + operation.made_type().rank() - (*fed)->type.rank());
    if (!member || chain_.empty() || extent_of(*member) != extent_of(chain_.front())) {
      return false;
    }
    for (std::size_t position = 0; position < operation.operands.size(); ++position) {
      const Member* maker = maker_of(operation.operands[position]);
      if (maker != nullptr && maker->dim != member->operand_dims[position]) {
        return false;
      }
    }
    chain_.push_back(std::move(*member));
    return true;
  }

  void add_loop() {
    if (chain_.empty()) {
      return;
    }
    std::vector<const Value*> wholes;
    wholes.reserve(chain_.size());
    for (const Member& member : chain_) {
      wholes.push_back(allocate_if_needed(*member.operation->result()));
    }
    const Location location = chain_.front().operation->location;
    const std::int64_t count =
        std::min(count_, extent_of(chain_.front()).constant().value_or(count_));
    builder().begin({.opcode = Opcode::for_,
                     .operands = {builder().immediate(Size(0)), builder().immediate(Size(count)),
                                  builder().immediate(Size(1))},
                     .attributes = {{"streams", true}},
                     .location = location});
    const Size index = builder().as_size(*builder().begin_block({"part"}).arguments.front());
    const auto shard = [&](const Value* tensor, int dim) {
      return add({.opcode = Opcode::shard,
                  .operands = {tensor},
                  .attributes = {{"dim", Size(dim)}, {"index", index}, {"count", Size(count)}},
                  .location = location})
          .result();
    };
    std::map<std::uint32_t, const Value*> shards;  // by the ids of the chain's results
    for (std::size_t step = 0; step < chain_.size(); ++step) {
      const auto& [operation, dim, operand_dims] = chain_[step];
      OperationSpec spec = *operation;
      for (Attribute& attribute : spec.attributes) {
        if (auto* size = std::get_if<Size>(&attribute.value)) {
          *size = mapped(*size);
        }
      }
      for (std::size_t position = 0; position < spec.operands.size(); ++position) {
        const Value*& operand = spec.operands[position];
        operand = maker_of(operand) != nullptr ? shards.at(operand->id)
                  : operand_dims[position] == whole
                      ? mapped(operand)
                      : shard(mapped(operand), operand_dims[position]);
      }
      if (wholes[step] != nullptr) {
        spec.outs = {shard(wholes[step], dim)};
      }
      const Operation& added =
          builder().add(spec, spec.outs.empty() ? operation->result()->name : "");
      shards[operation->result()->id] = spec.outs.empty() ? added.result() : spec.outs.front();
    }
    builder().end_block({}, location);
    builder().end();
    chain_.clear();
  }

  const Value* allocate_if_needed(const Value& result) {
    const auto is_member = [&](const Operation* user) {
      return std::ranges::find(chain_, user, &Member::operation) != chain_.end();
    };
    if (std::ranges::all_of(aliases_.users(result), is_member)) {
      return nullptr;
    }
    const Value* buffer = builder()
                              .add({.opcode = Opcode::alloc,
                                    .annotations = {mapped(Annotation::of(result.type))},
                                    .location = result.producer->location},
                                   result.name)
                              .result();
    map(&result, buffer);
    return buffer;
  }

  analysis::Aliases aliases_;
  std::int64_t count_;
  std::vector<Member> chain_;  // of the current block, and not yet added
};

}  // namespace

FunctionPtr split_streams(const Function& function, const Target& target) {
  return target.split > 1 ? Splitter(function, target.split).run() : nullptr;
}

}  // namespace hostjit::passes
