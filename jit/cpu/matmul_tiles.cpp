#include "jit/cpu/matmul_tiles.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include <array>
#include <bit>
#include <set>

#include "jit/common/control.hpp"
#include "jit/common/elements.hpp"

namespace hostjit::jit {

using kernel::group_bytes;
using kernel::tile_rows;
using llvm::IRBuilder;
using llvm::Value;

namespace {

// Every function here takes the `ProductOperands` first.
constexpr unsigned operand_count = 10;
constexpr unsigned pointer_count = 3;
using OperandList = std::array<Value*, operand_count>;

ProductOperands operands_of(const llvm::Function& function) {
  OperandList list{};
  for (unsigned index = 0; index < operand_count; ++index) {
    list[index] = function.getArg(index);
  }
  return std::bit_cast<ProductOperands>(list);
}

void call(IRBuilder<>& builder, llvm::FunctionCallee function, const ProductOperands& operands,
          llvm::ArrayRef<Value*> more) {
  Carried arguments{llvm::ArrayRef<Value*>(std::bit_cast<OperandList>(operands))};
  arguments.append(more.begin(), more.end());
  builder.CreateCall(function, arguments);
}

Value* advance(IRBuilder<>& builder, Value* pointer, Value* count, std::int64_t bytes_each) {
  Value* offset = multiply_indices(builder, count, builder.getInt64(bytes_each));
  return known_integer(offset) == 0 ? pointer : builder.CreatePtrAdd(pointer, offset);
}

// Of the weight's elements that give that many bytes of sums.
std::int64_t narrowed(std::int64_t bytes, DType dtype) {
  return bytes * size_of(dtype) / size_of(ir::arithmetic_dtype(dtype));
}

// A tile of one or two rows has too few sums to hide the latency of a multiply-add, so the last two
// tiles share their rows.
Value* next_tile_rows(IRBuilder<>& builder, Value* remaining) {
  constexpr std::int64_t least_fast_rows = 4;
  Value* is_short = builder.CreateICmpSLT(remaining, builder.getInt64(tile_rows + least_fast_rows));
  Value* rows = builder.CreateSelect(is_short, builder.getInt64(least_fast_rows),
                                     builder.getInt64(tile_rows));
  return builder.CreateSelect(builder.CreateICmpSLE(remaining, builder.getInt64(tile_rows)),
                              remaining, rows);
}

// The heights of the tiles in a block of that many rows, or in any block.
std::set<std::int64_t> tile_heights(IRBuilder<>& builder, std::optional<std::int64_t> rows) {
  std::set<std::int64_t> heights;
  for (std::int64_t height = 2; !rows && height <= tile_rows; ++height) {
    heights.insert(height);
  }
  for (std::int64_t remaining = rows.value_or(0); remaining > 0;) {
    const std::int64_t height =
        known_integer(next_tile_rows(builder, builder.getInt64(remaining))).value_or(remaining);
    heights.insert(height);
    remaining -= height;
  }
  return heights;
}

// The loop over the depth, with a sum in a register for each row and each vector of columns.
// `columns` says where each vector starts in the packed weight.
void emit_tile(IRBuilder<>& builder, const kernel::CpuTarget& target, DType dtype,
               const ProductOperands& operands, std::int64_t rows, const Carried& columns,
               llvm::function_ref<void(Value*)> at_each_step) {
  const DType wide = ir::arithmetic_dtype(dtype);
  llvm::Type* element = memory_type(builder.getContext(), wide);
  const auto lanes = static_cast<unsigned>(target.vector_bytes / size_of(wide));
  llvm::Type* vector = llvm::FixedVectorType::get(element, lanes);
  llvm::Type* stored = llvm::FixedVectorType::get(memory_type(builder.getContext(), dtype), lanes);
  Carried starts;
  Carried places;
  for (std::int64_t row = 0; row < rows; ++row) {
    starts.push_back(builder.CreateLoad(
        builder.getPtrTy(), advance(builder, operands.rows, builder.getInt64(row), pointer_bytes)));
    for (std::int64_t column = 0; column < std::ssize(columns); ++column) {
      places.push_back(advance(builder, operands.sums,
                               builder.getInt64(row * group_bytes + column * target.vector_bytes),
                               1));
    }
  }
  const auto add_term = [&](Value* level, Value* offset, const Carried& so_far) {
    at_each_step(level);
    Carried weights;
    for (Value* column : columns) {
      Value* address = advance(builder, column, level, narrowed(panel_bytes(target), dtype));
      Value* loaded = from_memory(builder, dtype, builder.CreateLoad(stored, address));
      weights.push_back(emit_cast(builder, loaded, dtype, wide, target.converts_f16));
    }
    Carried next;
    for (Value* start : starts) {
      Value* address = builder.CreateGEP(element, start, offset);
      Value* factor = builder.CreateVectorSplat(
          lanes, builder.CreateAlignedLoad(element, address, llvm::Align(1)));
      for (Value* weight : weights) {
        next.push_back(builder.CreateIntrinsic(llvm::Intrinsic::fmuladd, {vector},
                                               {factor, weight, so_far[next.size()]}));
      }
    }
    return next;
  };
  Value* zero = builder.getInt64(0);
  Carried sums = values_when(builder, builder.CreateIsNotNull(operands.level), [&] {
    Carried earlier;
    for (Value* place : places) {
      earlier.push_back(builder.CreateLoad(vector, place));
    }
    return earlier;
  });
  sums = emit_loop(builder, {zero, operands.runs}, sums, [&](Value* run, const Carried& so_far) {
    Value* first_level = builder.CreateMul(run, operands.run);
    Value* first = builder.CreateAdd(operands.start, builder.CreateMul(run, operands.run_stride));
    // Frozen, so that LLVM indexes all rows with one register and does not step each.
    return emit_loop(builder, {zero, operands.run}, so_far, [&](Value* term, const Carried& part) {
      Value* offset = builder.CreateAdd(first, builder.CreateMul(term, operands.depth_stride));
      return add_term(builder.CreateAdd(first_level, term), builder.CreateFreeze(offset), part);
    });
  });
  for (std::size_t index = 0; index < sums.size(); ++index) {
    builder.CreateStore(sums[index], places[index]);
  }
  builder.CreateRetVoid();
}

void append_vectors(IRBuilder<>& builder, const kernel::CpuTarget& target, DType dtype,
                    Value* panel, Carried& columns) {
  for (std::int64_t offset = 0; offset < panel_bytes(target); offset += target.vector_bytes) {
    columns.push_back(advance(builder, panel, builder.getInt64(narrowed(offset, dtype)), 1));
  }
}

}  // namespace

llvm::Function* new_kernel_function(llvm::Module& module, const kernel::CpuTarget& target,
                                    llvm::FunctionType* type, const std::string& name) {
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  // Without these, LLVM splits 512-bit vectors on the processors that it tunes for 256.
  const std::string bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("min-legal-vector-width", bits);
  function->addFnAttr("prefer-vector-width", bits);
  return function;
}

void MatmulTiles::multiply(IRBuilder<>& builder, DType dtype, const ProductOperands& operands,
                           Value* rows, Value* columns) {
  Value* panels =
      divide_up(builder, columns,
                builder.getInt64(panel_bytes(target_) / size_of(ir::arithmetic_dtype(dtype))));
  emit_choice(
      builder, builder.CreateICmpNE(rows, builder.getInt64(1)),
      [&]() -> Value* {
        call(builder, block_function(dtype, known_integer(rows)), operands, {panels, rows});
        return nullptr;
      },
      [&]() -> Value* {
        call(builder, row_function(dtype), operands, {panels});
        return nullptr;
      });
}

llvm::Function* MatmulTiles::declare(const std::string& name,
                                     llvm::ArrayRef<llvm::Type*> more_parameters) {
  IRBuilder<> builder(module_.getContext());
  llvm::SmallVector<llvm::Type*, 12> parameters(operand_count, builder.getInt64Ty());
  std::fill_n(parameters.begin(), pointer_count, builder.getPtrTy());
  parameters.append(more_parameters.begin(), more_parameters.end());
  llvm::Function* function = new_kernel_function(
      module_, target_, llvm::FunctionType::get(builder.getVoidTy(), parameters, false), name);
  function->setLinkage(llvm::Function::InternalLinkage);
  llvm::BasicBlock::Create(module_.getContext(), "entry", function);
  return function;
}

// Also takes the numbers of panels and of rows. While the tiles of one panel run, they share the
// work of prefetching the next.
llvm::Function* MatmulTiles::block_function(DType dtype, std::optional<std::int64_t> known_rows) {
  IRBuilder<> builder(module_.getContext());
  const std::set<std::int64_t> heights = tile_heights(builder, known_rows);
  const std::string name = fmt::format("block_{}_{}", name_of(dtype), fmt::join(heights, "_"));
  if (llvm::Function* known = module_.getFunction(name)) {
    return known;
  }
  llvm::Function* function = declare(name, {builder.getInt64Ty(), builder.getInt64Ty()});
  builder.SetInsertPoint(&function->getEntryBlock());
  const ProductOperands block = operands_of(*function);
  Value* rows = function->getArg(operand_count + 1);
  Value* zero = builder.getInt64(0);
  const std::int64_t level_bytes = narrowed(panel_bytes(target_), dtype);
  Value* tiles = divide_up(builder, rows, builder.getInt64(tile_rows));
  Value* prefetch_step =
      least_index(builder, divide_up(builder, builder.getInt64(level_bytes), tiles),
                  builder.getInt64(cache_line_bytes));

  Value* panels = function->getArg(operand_count);
  Value* levels = builder.CreateMul(block.run, block.runs);
  Value* next_level = builder.CreateAdd(block.level, levels);
  // After the last panel come the next levels of the first, and after those the next group.
  Value* after = builder.CreateSelect(builder.CreateICmpEQ(next_level, block.depth),
                                      builder.CreateMul(panels, block.depth), next_level);

  emit_loop(builder, {zero, panels}, [&](Value* panel) {
    ProductOperands tile = block;
    Value* own = builder.CreateAdd(builder.CreateMul(panel, block.depth), block.level);
    tile.panels = advance(builder, block.panels, own, level_bytes);
    Value* sums = advance(builder, block.sums, panel, panel_bytes(target_));
    Value* is_last = builder.CreateICmpEQ(builder.CreateAdd(panel, builder.getInt64(1)), panels);
    Value* next = builder.CreateSelect(is_last, after, builder.CreateAdd(own, block.depth));
    const Carried start{zero, advance(builder, block.panels, next, level_bytes)};
    emit_loop(builder, {zero, tiles}, start, [&](Value* /*tile*/, const Carried& carried) {
      Value* top = carried[0];
      Value* prefetch = carried[1];
      Value* height = next_tile_rows(builder, builder.CreateSub(rows, top));
      tile.rows = advance(builder, block.rows, top, pointer_bytes);
      tile.sums = advance(builder, sums, top, group_bytes);
      Value* callee = tile_function(dtype, *heights.begin());
      for (const std::int64_t other : llvm::drop_begin(heights)) {
        callee = builder.CreateSelect(builder.CreateICmpEQ(height, builder.getInt64(other)),
                                      tile_function(dtype, other), callee);
      }
      call(builder, {tile_function(dtype, *heights.begin())->getFunctionType(), callee}, tile,
           {prefetch, prefetch_step});
      Value* next_top = builder.CreateAdd(top, height);
      return Carried{next_top,
                     builder.CreatePtrAdd(prefetch, builder.CreateMul(prefetch_step, levels))};
    });
  });
  builder.CreateRetVoid();
  return function;
}

// Its panel starts at its level. It also takes an address to prefetch from, and the bytes to move
// that on at each step.
llvm::Function* MatmulTiles::tile_function(DType dtype, std::int64_t rows) {
  const std::string name = fmt::format("tile_{}_{}", name_of(dtype), rows);
  if (llvm::Function* known = module_.getFunction(name)) {
    return known;
  }
  IRBuilder<> builder(module_.getContext());
  llvm::Function* function = declare(name, {builder.getPtrTy(), builder.getInt64Ty()});
  builder.SetInsertPoint(&function->getEntryBlock());
  const ProductOperands operands = operands_of(*function);
  Carried columns;
  append_vectors(builder, target_, dtype, operands.panels, columns);
  emit_tile(builder, target_, dtype, operands, rows, columns, [&](Value* level) {
    Value* address =
        builder.CreatePtrAdd(function->getArg(operand_count),
                             builder.CreateMul(level, function->getArg(operand_count + 1)));
    emit_prefetch(builder, address);
  });
  return function;
}

// One row takes all the panels of its group at once, to have enough sums in flight. It also takes
// their number, and reads the last again in place of any that are missing.
llvm::Function* MatmulTiles::row_function(DType dtype) {
  const std::string name = fmt::format("row_{}", name_of(dtype));
  if (llvm::Function* known = module_.getFunction(name)) {
    return known;
  }
  IRBuilder<> builder(module_.getContext());
  llvm::Function* function = declare(name, {builder.getInt64Ty()});
  builder.SetInsertPoint(&function->getEntryBlock());
  const ProductOperands operands = operands_of(*function);
  Value* last = builder.CreateSub(function->getArg(operand_count), builder.getInt64(1));
  Carried columns;
  for (std::int64_t panel = 0; panel < group_bytes / panel_bytes(target_); ++panel) {
    Value* present =
        panel == 0 ? builder.getInt64(0) : least_index(builder, builder.getInt64(panel), last);
    Value* levels =
        add_indices(builder, multiply_indices(builder, present, operands.depth), operands.level);
    append_vectors(builder, target_, dtype,
                   advance(builder, operands.panels, levels, narrowed(panel_bytes(target_), dtype)),
                   columns);
  }
  emit_tile(builder, target_, dtype, operands, 1, columns, [](Value* /*level*/) {});
  return function;
}

}  // namespace hostjit::jit
