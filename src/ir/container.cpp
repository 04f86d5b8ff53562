#include <algorithm>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "ir/size_node.hpp"

namespace hostjit::ir {
namespace {

constexpr std::int64_t max_length = 4096;

using Wide = __int128_t;

std::size_t mix(std::size_t seed, std::size_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return seed ^ (seed >> 29U);
}

std::int64_t narrow(Wide bound) {
  return static_cast<std::int64_t>(std::clamp<Wide>(bound, Bounds::lowest, Bounds::highest));
}

std::int64_t times(std::int64_t left, std::int64_t right) {
  const auto [low, high] = std::minmax(left, right);
  if (left != 0 && right != 0 && (low == Bounds::lowest || high == Bounds::highest)) {
    return (left < 0) == (right < 0) ? Bounds::highest : Bounds::lowest;
  }
  return narrow(Wide{left} * right);
}

Bounds combine(Size::Kind kind, Bounds left, Bounds right) {
  switch (kind) {
    case Size::Kind::sum: {
      const bool no_low = left.low == Bounds::lowest || right.low == Bounds::lowest;
      const bool no_high = left.high == Bounds::highest || right.high == Bounds::highest;
      return {no_low ? Bounds::lowest : narrow(Wide{left.low} + right.low),
              no_high ? Bounds::highest : narrow(Wide{left.high} + right.high)};
    }
    case Size::Kind::product: {
      const auto [low, high] =
          std::minmax({times(left.low, right.low), times(left.low, right.high),
                       times(left.high, right.low), times(left.high, right.high)});
      return {low, high};
    }
    case Size::Kind::min:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Size::Kind::max:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
    default:
      // A positive divisor moves the dividend towards zero.
      return {std::min<std::int64_t>(left.low, 0), std::max<std::int64_t>(left.high, 0)};
  }
}

struct NodeHash {
  std::size_t operator()(const SizeNode* node) const { return node->hash; }
};

struct NodeEqual {
  bool operator()(const SizeNode* left, const SizeNode* right) const {
    return left->kind == right->kind && left->symbol == right->symbol &&
           left->bounds.low == right->bounds.low && left->operands == right->operands;
  }
};

struct Question {
  Size (*compute)(Size, Size);
  Size left;
  Size right;

  friend bool operator==(const Question&, const Question&) = default;
};

struct QuestionHash {
  std::size_t operator()(const Question& question) const {
    return mix(question.left.hash(), question.right.hash() + 1);
  }
};

}  // namespace

struct Container::Table {
  std::mutex mutex;
  std::deque<SizeNode> nodes;
  std::unordered_set<const SizeNode*, NodeHash, NodeEqual> index;
  std::unordered_map<Question, Size, QuestionHash> answers;

  Size intern(SizeNode node) {
    const std::scoped_lock lock(mutex);
    if (const auto found = index.find(&node); found != index.end()) {
      return Size(**found);
    }
    if (node.kind == Size::Kind::symbol) {
      node.symbols = {node.symbol};
    }
    for (const Size operand : node.operands) {
      node.symbols.insert(node.symbols.end(), operand.symbols().begin(), operand.symbols().end());
    }
    std::ranges::sort(node.symbols);
    node.symbols.erase(std::ranges::unique(node.symbols).begin(), node.symbols.end());
    return Size(**index.insert(&nodes.emplace_back(std::move(node))).first);
  }
};

Container::Container() : table_(std::make_unique<Table>()) {}

Container::~Container() = default;

Size Container::symbol(SymbolId id, bool non_negative) {
  SizeNode node{Size::Kind::symbol, this, id};
  node.bounds.low = non_negative ? 0 : Bounds::lowest;
  node.hash = mix(non_negative ? 1 : 2, static_cast<std::size_t>(id) << 8U);
  return table_->intern(std::move(node));
}

Size Container::intern(Size::Kind kind, std::vector<Size> operands) {
  SizeNode node{kind, this};
  node.hash = static_cast<std::size_t>(kind);
  for (std::size_t position = 0; position < operands.size(); ++position) {
    const Size operand = operands[position];
    node.bounds =
        position == 0 ? bounds_of(operand) : combine(kind, node.bounds, bounds_of(operand));
    node.length += operand.length();
    node.depth = std::max(node.depth, operand.is_constant() ? 2 : operand.node()->depth + 1);
    node.hash = mix(node.hash, operand.hash());
  }
  if (node.length > max_length) {
    throw SizeError("a size expression has more than 4,096 terms and factors");
  }
  if (node.depth > max_size_depth) {
    throw SizeError("a size expression nests more than 256 deep");
  }
  node.operands = std::move(operands);
  return table_->intern(std::move(node));
}

Size Container::remembered(Size (*compute)(Size, Size), Size left, Size right) {
  const Question question{compute, left, right};
  {
    const std::scoped_lock lock(table_->mutex);
    if (const auto found = table_->answers.find(question); found != table_->answers.end()) {
      return found->second;
    }
  }
  const Size answer = compute(left, right);
  const std::scoped_lock lock(table_->mutex);
  table_->answers.emplace(question, answer);
  return answer;
}

Size::Kind Size::kind() const { return node_ == nullptr ? Kind::constant : node_->kind; }

SymbolId Size::symbol() const { return node_->symbol; }

std::span<const Size> Size::operands() const {
  return node_ == nullptr ? std::span<const Size>() : node_->operands;
}

std::span<const SymbolId> Size::symbols() const {
  return node_ == nullptr ? std::span<const SymbolId>() : node_->symbols;
}

std::int64_t Size::length() const { return node_ == nullptr ? 1 : node_->length; }

std::size_t Size::hash() const {
  return node_ == nullptr ? mix(0, static_cast<std::size_t>(constant_)) : node_->hash;
}

Bounds bounds_of(Size size) {
  if (const auto constant = size.constant()) {
    return {*constant, *constant};
  }
  return size.node()->bounds;
}

}  // namespace hostjit::ir
