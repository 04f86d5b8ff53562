#include "kernel/packing.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "analysis/domain.hpp"
#include "hostjit/error.hpp"

namespace hostjit::kernel {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
constexpr std::size_t max_chunk_bytes = 32 * huge_page_bytes;

}  // namespace

ir::Packing WeightPacker::packing_of(const ir::Weight& weight, bool transposed) const {
  return {transposed, panel_bytes_ / size_of(ir::arithmetic_dtype(weight.dtype()))};
}

WeightPacker::Weight WeightPacker::pack(const Weight& weight, bool transposed) {
  Weight& known = packed_[{weight, transposed}];
  if (known == nullptr) {
    known = std::make_shared<const ir::Weight>(
        weight->packed(packing_of(*weight, transposed),
                       [&](const auto& shape) { return allocate(weight->dtype(), shape); }));
  }
  return known;
}

ir::Values WeightPacker::read_tied_tables(const ir::Function& function, Kernel& kernel) {
  ir::Values tables;
  for (Node& node : kernel.nodes) {
    const ir::Value* table = node.access.tensor;
    if (node.lookups.size() != 1 || !table->is(ir::Opcode::constant) || table->type.rank() != 2) {
      continue;
    }
    const Weight& weight = table->producer->weight;
    Lookup& lookup = node.lookups.front();
    const auto reads_table = [&](const Node& other) { return other.access.tensor == table; };
    if (lookup.bound == weight->shape()[0] && lookup.stride == weight->shape()[1] &&
        std::ranges::count_if(kernel.nodes, reads_table) == 1 &&
        is_multiplied_by(function, weight)) {
      lookup.panel_width = packing_of(*weight, true).width;
      for (ir::Size& stride : node.access.strides) {
        stride = stride * lookup.panel_width;
      }
      tables.push_back(table);
    }
  }
  return tables;
}

bool WeightPacker::is_multiplied_by(const ir::Function& function, const Weight& table) {
  const auto [entry, added] = multiplied_.try_emplace(table);
  const auto multiplies = [&](const ir::Operation& operation) {
    return operation.opcode == ir::Opcode::linear && analysis::is_packed_product(operation) &&
           operation.operands[1]->producer->weight == table;
  };
  if (added) {
    entry->second = table->is_packed(packing_of(*table, true)) ||
                    std::ranges::any_of(function.operations(), multiplies);
  }
  return entry->second;
}

// A model's weights lie side by side on huge pages, which spares a stream through them most of its
// TLB misses. A program with few weights is not worth a page.
Tensor WeightPacker::allocate(DType dtype, std::span<const std::int64_t, 3> shape) {
  const auto bytes = static_cast<std::size_t>(shape[0] * shape[1] * shape[2] * size_of(dtype));
  total_bytes_ += bytes;
  if (total_bytes_ < huge_page_bytes / 4) {
    return Tensor::empty(dtype, shape);
  }
  if (room_.size() < bytes) {
    // Pages that are never touched cost nothing, so chunks can grow with the model.
    const std::size_t usable = std::max(bytes, std::min(total_bytes_, max_chunk_bytes));
    std::size_t length = (usable / huge_page_bytes + 2) * huge_page_bytes;
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw RunError("out of memory for packed weights");
    }
    chunk_ = std::shared_ptr<void>(start, [length](void* mapped) { munmap(mapped, length); });
    // Only advice: without it the memory works all the same.
    madvise(start, length, MADV_HUGEPAGE);
    std::align(huge_page_bytes, usable, start, length);
    room_ = {static_cast<std::byte*>(start), length};
  }
  Tensor tensor(dtype, room_.data(), shape, {}, chunk_);
  room_ = room_.subspan(std::min(room_.size(), (bytes + cache_line - 1) / cache_line * cache_line));
  return tensor;
}

}  // namespace hostjit::kernel
