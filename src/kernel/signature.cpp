#include "kernel/signature.hpp"

#include <algorithm>
#include <array>

namespace hostjit::kernel {
namespace {

constexpr std::size_t max_summary_words = 4;

std::string_view word_for(const Node& node) {
  constexpr std::array<std::string_view, 6> reductions{"sum",  "amax",   "amin",
                                                       "amax", "argmax", "prod"};
  switch (node.kind) {
    case Node::Kind::element:
      return ir::info(node.opcode).name;
    case Node::Kind::reduce:
      return reductions.at(static_cast<std::size_t>(node.reduction));
    case Node::Kind::scan:
      return "cumsum";
    case Node::Kind::matmul:
      return "matmul";
    default:
      return node.lookups.empty() ? "" : "gather";
  }
}

}  // namespace

Signature::Signature(const Kernel& kernel) {
  for (const std::size_t count :
       {kernel.extents.size(), kernel.kept_count, kernel.nodes.size(), kernel.stores.size()}) {
    write(static_cast<std::int64_t>(count));
  }
  write(kernel.rows_are_contiguous ? 1 : 0);
  write(kernel.transposes ? 1 : 0);
  for (const ir::Size extent : kernel.extents) {
    write_size(extent);
  }
  for (const Node& node : kernel.nodes) {
    write_node(node);
  }
  for (const Store& store : kernel.stores) {
    write(static_cast<std::int64_t>(store.value));
    write_access(store.access);
    write(std::ssize(store.indices));
    for (const NodeId index : store.indices) {
      write(static_cast<std::int64_t>(index));
    }
    write_lookups(store.lookups);
    write(store.accumulates ? 1 : 0);
  }
}

std::size_t Signature::slot(const Argument& argument) const {
  return static_cast<std::size_t>(std::ranges::find(arguments_, argument) - arguments_.begin());
}

// Seven bits a byte, as most numbers are small.
void Signature::write(std::int64_t number) {
  auto bits = static_cast<std::uint64_t>(number);
  for (; bits >= 0x80; bits >>= 7U) {
    key_.push_back(static_cast<char>(bits | 0x80U));
  }
  key_.push_back(static_cast<char>(bits));
}

void Signature::write_argument(const Argument& argument) {
  const std::size_t position = slot(argument);
  if (position == arguments_.size()) {
    arguments_.push_back(argument);
  }
  write(static_cast<std::int64_t>(position));
}

void Signature::write_size(ir::Size size) {
  const std::optional<std::int64_t> constant = size.constant();
  write(constant ? 1 : 0);
  if (constant) {
    write(*constant);
  } else {
    write_argument(size);
  }
}

void Signature::write_access(const Access& access) {
  if (access.tensor != nullptr) {
    write_argument(access.tensor);
  }
  write(static_cast<std::int64_t>(access.axes));
  for (const ir::Size stride : access.strides) {
    write_size(stride);
  }
}

void Signature::write_lookups(const std::vector<Lookup>& lookups) {
  for (const Lookup& lookup : lookups) {
    write_size(lookup.bound);
    write_size(lookup.stride);
    write(lookup.wraps ? 1 : 0);
    write(lookup.panel_width);
  }
}

void Signature::write_node(const Node& node) {
  write(static_cast<std::int64_t>(node.kind));
  write(static_cast<std::int64_t>(node.dtype));
  write(static_cast<std::int64_t>(node.axes));
  write(static_cast<std::int64_t>(node.operands.size()));
  for (const NodeId operand : node.operands) {
    write(static_cast<std::int64_t>(operand));
  }
  switch (node.kind) {
    case Node::Kind::constant: {
      std::int64_t bits = 0;
      write_element(node.dtype, &bits, node.constant);
      return write(bits);
    }
    case Node::Kind::scalar:
      return write_argument(node.argument);
    case Node::Kind::element:
      write(static_cast<std::int64_t>(node.opcode));
      return write(node.variant ? 1 : 0);
    case Node::Kind::reduce:
      return write(static_cast<std::int64_t>(node.reduction));
    case Node::Kind::position:
    case Node::Kind::load:
      write_lookups(node.lookups);
      return write_access(node.access);
    case Node::Kind::cast:
    case Node::Kind::scan:
    case Node::Kind::matmul:
      return;
  }
}

std::string summarize(const Kernel& kernel) {
  std::vector<std::string_view> words;
  std::string summary;
  for (const Node& node : kernel.nodes) {
    const std::string_view word = word_for(node);
    if (!word.empty() && words.size() < max_summary_words &&
        std::ranges::find(words, word) == words.end()) {
      summary.append(words.empty() ? "" : "_").append(word);
      words.push_back(word);
    }
  }
  if (!kernel.stores.front().lookups.empty()) {
    return "scatter";
  }
  return words.empty() ? "copy" : summary;
}

}  // namespace hostjit::kernel
