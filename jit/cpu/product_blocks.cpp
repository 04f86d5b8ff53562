#include "jit/cpu/product_blocks.hpp"

#include "jit/common/control.hpp"
#include "jit/common/elements.hpp"

namespace hostjit::jit {
namespace {

using llvm::Value;

// With more terms at a time, a block's rows and two panels would not stay in a small L2 cache.
constexpr std::int64_t max_whole_depth = 1536;
constexpr std::int64_t max_slice_depth = 1024;

class ProductBlocks {
 public:
  ProductBlocks(KernelFrame& frame, const kernel::Product& product, MatmulTiles& tiles)
      : frame_(frame),
        builder_(frame.builder),
        tiles_(tiles),
        product_(product),
        node_(frame.kernel.nodes[product.node]),
        column_axis_(frame.kernel.kept_count - 1),
        row_extents_(frame.first_extents(column_axis_)) {}

  // Successive items share their rows, which stay in the cache while the weight streams by.
  void emit(llvm::function_ref<void(const ProductBlock&)> finish) {
    Value* rows = number(1);
    for (Value* extent : row_extents_) {
      rows = multiply_indices(builder_, rows, extent);
    }
    Value* columns = frame_.extent(column_axis_);
    Value* group_columns = number(kernel::group_bytes / size_of(node_.dtype));
    Value* blocks = divide_up(builder_, rows, number(kernel::block_rows));
    // Blocks are of about equal height, for the sake of threads, and made of whole tiles.
    Value* tile_count = divide_up(builder_, rows, number(kernel::tile_rows));
    Value* height = known_integer(blocks).value_or(2) <= 1
                        ? rows
                        : builder_.CreateMul(divide_up(builder_, tile_count, blocks),
                                             number(kernel::tile_rows));
    const std::int64_t most_rows = known_integer(height).value_or(kernel::block_rows);
    Value* sums = frame_.stack_buffer(most_rows * kernel::group_bytes);
    Value* table = frame_.stack_buffer(most_rows * pointer_bytes);
    const Carried grid{blocks, divide_up(builder_, columns, group_columns)};

    const LoopRange items = frame_.schedule.items == 1
                                ? LoopRange{number(0), number(1)}
                                : LoopRange{frame_.first_item(), frame_.end_item()};
    emit_loop(builder_, items, [&](Value* item) {
      const Carried place = split_index(builder_, item, grid);
      Value* top = multiply_indices(builder_, place[0], height);
      Value* left = multiply_indices(builder_, place[1], group_columns);
      const ProductBlock block{
          top, least_index(builder_, builder_.CreateSub(rows, top), height), left,
          least_index(builder_, builder_.CreateSub(columns, left), group_columns), sums};
      list_rows(block, table);
      multiply(block, table);
      finish(block);
    });
  }

 private:
  void list_rows(const ProductBlock& block, Value* table) {
    for_each_point(
        builder_, row_extents_, block.top, add_indices(builder_, block.top, block.height),
        [&](Value* row, const Carried& indices) {
          for (kernel::Axis axis = 0; axis < column_axis_; ++axis) {
            frame_.bind(axis, indices[axis]);
          }
          Value* address = frame_.address(node_.access);
          builder_.CreateStore(address, builder_.CreateGEP(builder_.getPtrTy(), table,
                                                           builder_.CreateSub(row, block.top)));
        });
  }

  // A deep product goes in slices: of its one run, or else of whole runs. The order of its terms
  // stays the same.
  void multiply(const ProductBlock& block, Value* table) {
    const std::int64_t depth = product_.depth;
    const bool has_runs = product_.runs > 1;
    const std::int64_t unit = has_runs ? depth / product_.runs : 1;
    const std::int64_t units = depth / unit;
    const bool is_whole = depth <= max_whole_depth || known_integer(block.height) == 1;
    const std::int64_t slices = is_whole ? 1 : (depth - 1) / max_slice_depth + 1;
    const std::int64_t step = (units - 1) / slices + 1;

    const DType stored = product_.weight->dtype();
    Value* weight = frame_.word(product_.weight, builder_.getPtrTy());
    Value* panels = builder_.CreateGEP(memory_type(builder_.getContext(), stored), weight,
                                       builder_.CreateMul(block.first_column, number(depth)));
    Value* depth_stride = frame_.size(product_.depth_stride);
    Value* run_stride = frame_.size(product_.run_stride);
    emit_loop(builder_, {number(0), number(units), step}, [&](Value* first) {
      Value* count = least_index(builder_, builder_.CreateSub(number(units), first), number(step));
      tiles_.multiply(
          builder_, stored,
          {.rows = table,
           .panels = panels,
           .sums = block.sums,
           .depth = number(depth),
           .run = has_runs ? number(unit) : count,
           .runs = has_runs ? count : number(1),
           .depth_stride = depth_stride,
           .run_stride = run_stride,
           .start = multiply_indices(builder_, first, has_runs ? run_stride : depth_stride),
           .level = multiply_indices(builder_, first, number(unit))},
          block.height, block.width);
    });
  }

  Value* number(std::int64_t value) { return frame_.size(value); }

  KernelFrame& frame_;
  llvm::IRBuilder<>& builder_;
  MatmulTiles& tiles_;
  const kernel::Product& product_;
  const kernel::Node& node_;
  kernel::Axis column_axis_;
  Carried row_extents_;
};

}  // namespace

void for_each_product_block(KernelFrame& frame, MatmulTiles& tiles,
                            llvm::function_ref<void(const ProductBlock&)> finish) {
  if (const auto& product = frame.kernel.product) {
    ProductBlocks(frame, *product, tiles).emit(finish);
  }
}

}  // namespace hostjit::jit
