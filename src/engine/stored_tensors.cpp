#include "engine/stored_tensors.hpp"

#include <fmt/format.h>

#include "analysis/domain.hpp"
#include "base/panels.hpp"
#include "jit/digest.hpp"
#include "runtime/fork.hpp"
#include "text/printer.hpp"
#include "text/weights.hpp"

namespace hostjit {
namespace {

constexpr std::int64_t most_inline_elements = 16;

std::string_view bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()),
          static_cast<std::size_t>(dense.element_count() * size_of(dense.dtype()))};
}

// The checksum fits no other tensors, so it is of no use to a tool that copies a file's metadata.
text::Metadata with_checksum(text::Metadata metadata, const text::NamedTensors& tensors) {
  std::string checksums;
  for (const auto& [name, tensor] : tensors) {
    checksums += jit::checksum(name) + jit::checksum(bytes_of(tensor));
  }
  metadata["hostjit"] = jit::checksum(checksums);
  return metadata;
}

// For each weight that matmuls will read in panels, the dimension that is cut into those.
std::unordered_map<const ir::Weight*, int> packed_dims(const ir::Function& function) {
  std::unordered_map<const ir::Weight*, int> dims;
  for (const ir::Operation& operation : function.operations()) {
    if (operation.category() != ir::Category::matrix) {
      continue;
    }
    const ir::Value* right = operation.operands[1];
    int dim = analysis::column_dim(operation);
    if (right->is(ir::Opcode::permute) &&
        right->producer->get<std::vector<ir::Size>>("dims") == std::vector<ir::Size>{1, 0}) {
      right = right->producer->operands[0];
      dim = 1 - dim;
    }
    if (analysis::is_worth_packing(*right, dim)) {
      dims.emplace(right->producer->weight.get(), dim);
    }
  }
  return dims;
}

}  // namespace

std::string StoredTensors::print_storing(const ir::Function& function,
                                         const std::string& weights_file) {
  const runtime::ForkDelay delay;
  const auto dims = packed_dims(function);
  PanelMemory memory;
  std::unordered_map<const ir::Weight*, std::string> names;
  return text::print(function, [&](const ir::Weight& weight) -> text::WeightPlace {
    if (weight.element_count() <= most_inline_elements) {
      return {};
    }
    std::string& name = names[&weight];
    if (const auto packed = dims.find(&weight); name.empty() && packed != dims.end()) {
      const int dim = packed->second;
      name = add(weight.name(), weight.packed(dim, memory),
                 fmt::format("{} {}", dim, weight.shape()[dim]));
    } else if (name.empty()) {
      name = add(weight.name(), weight.peek());
    }
    return {weights_file, name};
  });
}

std::string StoredTensors::add(std::string name, const Tensor& tensor, const std::string& panels) {
  const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
  std::string& equal =
      by_contents_[fmt::format("{} {} {} {}", name_of(dense.dtype()), fmt::join(dense.shape(), ","),
                               jit::checksum(bytes_of(dense)), panels)];
  if (!equal.empty() && bytes_of(tensors_.at(equal)) == bytes_of(dense)) {
    return equal;
  }
  // The format keeps "__metadata__" for itself.
  while (name.empty() || name == "__metadata__" || !tensors_.emplace(name, dense).second) {
    name = fmt::format("{}.{}", name.empty() ? "constant" : name, tensors_.size());
  }
  if (!panels.empty()) {
    metadata_[std::string(text::panels_key) + name] = panels;
  }
  return equal = name;
}

text::Metadata StoredTensors::metadata() const { return with_checksum(metadata_, tensors_); }

bool is_intact(const MappedFile& file) {
  text::Metadata metadata;
  const text::NamedTensors tensors = text::read_safetensors(file, &metadata);
  std::erase_if(metadata,
                [](const auto& entry) { return !entry.first.starts_with(text::panels_key); });
  return text::header_of(file) ==
         text::safetensors_header(tensors, with_checksum(metadata, tensors));
}

}  // namespace hostjit
