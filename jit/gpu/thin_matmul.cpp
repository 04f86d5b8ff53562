// A block takes 16 columns of up to four rows. For each column, 32 threads take turns at the terms.
#include "jit/gpu/thin_matmul.hpp"

#include <fmt/format.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>

#include "ir/quantized.hpp"
#include "jit/common/elements.hpp"
#include "kernel/gpu_schedule.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit::gpu {
namespace {

using ir::Size;
using kernel::warp_size;
using llvm::Value;

constexpr std::int64_t columns = Quantized::panel;
constexpr std::int64_t most_rows = 4;
constexpr std::int64_t vector_bytes = 16;
constexpr std::int64_t line = Quantized::line;
static_assert(columns * warp_size == runtime::cuda::chain_threads);

struct Product {
  Product(const ir::Operation& operation, const analysis::Epilogue& epilogue)
      : left(operation.operands[0]),
        right(operation.operands[1]),
        out(operation.outs[0]),
        epilogue(epilogue) {
    if (operation.opcode == ir::Opcode::quantized_linear) {
      quantized = ir::layout_of(operation);
    }
    terms = quantized ? quantized->padded_k() : right->type.shape[0];
    rows = ir::product(row_shape());
    height = std::clamp<std::int64_t>(rows.constant().value_or(most_rows), 1, most_rows);
    tiles = ir::floor_div(rows + (height - 1), height);
  }

  std::span<const Size> row_shape() const {
    return std::span(out->type.shape).first(out->type.shape.size() - 1);
  }
  // Whether memory runs along the terms of a column, which a warp then shares.
  bool is_by_terms() const { return !quantized && right->type.strides[0] == 1; }

  // The terms that a thread takes at once, if the addresses are aligned.
  std::int64_t vector() const {
    const std::int64_t count = vector_bytes / size_of(right->type.dtype);
    const auto is_whole = [&](Size size) { return ir::floor_div(size, count) * count == size; };
    const bool fits =
        left->type.strides.back() == 1 && is_whole(terms) &&
        std::ranges::all_of(std::span(left->type.strides).first(row_shape().size()), is_whole) &&
        (!is_by_terms() || is_whole(right->type.strides[1]));
    return fits ? count : 1;
  }

  const ir::Value* left;
  const ir::Value* right;
  const ir::Value* out;
  analysis::Epilogue epilogue;
  std::optional<Quantized> quantized;
  Size terms;
  Size rows;
  std::int64_t height;  // of a tile
  Size tiles;
};

class Tile {
 public:
  // Neighbouring blocks have the same columns, and so find them in the cache.
  Tile(Thread& thread, const Words& words, const Product& product, bool is_aligned, Value* block)
      : thread_(thread),
        builder_(thread.builder),
        words_(words),
        product_(product),
        is_aligned_(is_aligned),
        panel_(builder_.CreateUDiv(block, size(product.tiles))) {
    Value* first = times(builder_.CreateURem(block, size(product.tiles)), product.height);
    for (std::int64_t each = 0; each < product.height; ++each) {
      Value* row = plus(first, each);
      rows_.push_back({builder_.CreateICmpULT(row, size(product.rows)), row_of(*product.left, row),
                       row_of(*product.out, row), thread.variable(builder_.getFloatTy())});
      builder_.CreateStore(emit_constant(builder_, DType::f32, 0.0), rows_.back().sum);
    }
  }

  void emit() {
    Value* member = thread_.thread_index();
    Value* warp = builder_.CreateUDiv(member, thread_.index(warp_size));
    Value* lane = builder_.CreateURem(member, thread_.index(warp_size));
    if (product_.is_by_terms()) {
      add_floats(warp, lane);
    } else {
      Value* column = builder_.CreateURem(member, thread_.index(columns));
      Value* turn = builder_.CreateUDiv(member, thread_.index(columns));
      product_.quantized ? add_quantized(*product_.quantized, column, turn)
                         : add_floats(column, turn);
      transpose({column, turn}, {warp, lane});
    }
    Value* column = builder_.CreateAdd(times(panel_, columns), warp);
    Value* stores =
        builder_.CreateAnd(builder_.CreateIsNull(lane),
                           builder_.CreateICmpULT(column, size(product_.out->type.shape.back())));
    for_each_row([&](const Row& row) {
      Value* sum = thread_.read(row.sum);
      for (int distance = warp_size / 2; distance > 0; distance /= 2) {
        sum = builder_.CreateFAdd(
            sum, thread_.shuffle(Thread::Shuffle::butterfly, sum, thread_.index(distance)));
      }
      thread_.when(stores, [&] { store(row, column, sum); });
    });
  }

 private:
  struct Row {
    Value* exists;
    Value* left;
    Value* out;
    llvm::AllocaInst* sum;
  };

  Value* size(Size size) { return words_.value_of(thread_, size); }
  Value* times(Value* index, Size factor) {
    return multiply_indices(builder_, index, size(factor));
  }
  Value* plus(Value* index, std::int64_t more) {
    return add_indices(builder_, index, thread_.index(more));
  }
  Value* ahead(const ir::Value& tensor, Value* address, Value* elements) {
    return builder_.CreateGEP(memory_type(builder_.getContext(), tensor.type.dtype), address,
                              elements);
  }

  Value* row_of(const ir::Value& tensor, Value* row) {
    Value* address = words_.value_of(thread_, &tensor);
    const Carried coordinates = thread_.split(row, words_.values_of(thread_, product_.row_shape()));
    for (std::size_t dim = 0; dim < coordinates.size(); ++dim) {
      address = ahead(tensor, address, times(coordinates[dim], tensor.type.strides[dim]));
    }
    return address;
  }

  void for_each_row(llvm::function_ref<void(const Row&)> body) {
    for (const Row& row : rows_) {
      thread_.when(&row == rows_.data() ? builder_.getTrue() : row.exists, [&] { body(row); });
    }
  }

  void add_product(const Row& row, Value* a, Value* b) {
    builder_.CreateStore(builder_.CreateFMA(a, b, thread_.read(row.sum)), row.sum);
  }

  // Bits, in vectors where it can.
  Carried load(llvm::Type* type, Value* address, std::int64_t count, std::int64_t least_alignment) {
    const std::int64_t bytes =
        std::min<std::int64_t>(count * type->getScalarSizeInBits() / 8, vector_bytes);
    Value* loaded = builder_.CreateAlignedLoad(
        count == 1 ? type : llvm::FixedVectorType::get(type, static_cast<unsigned>(count)), address,
        llvm::Align(static_cast<std::uint64_t>(is_aligned_ ? bytes : least_alignment)));
    Carried elements;
    for (std::uint64_t at = 0; std::cmp_less(at, count); ++at) {
      elements.push_back(count == 1 ? loaded : builder_.CreateExtractElement(loaded, at));
    }
    return elements;
  }

  Carried load_elements(const ir::Value& tensor, Value* address, std::int64_t count) {
    const DType dtype = tensor.type.dtype;
    return load(memory_type(builder_.getContext(), dtype), address, count, size_of(dtype));
  }

  Value* widened(const ir::Value& tensor, Value* element) {
    return emit_cast(builder_, element, tensor.type.dtype, DType::f32, true);
  }

  // The weights of a trip are asked for before any is used.
  void add_floats(Value* column, Value* turn) {
    const ir::Value& left = *product_.left;
    const ir::Value& right = *product_.right;
    const std::int64_t count = is_aligned_ ? product_.vector() : 1;
    const std::int64_t step = count * warp_size;
    const std::int64_t slots = product_.is_by_terms() || count == 1 ? 4 : 16 / count;
    column = least_index(builder_, builder_.CreateAdd(times(panel_, columns), column),
                         plus(size(product_.out->type.shape.back()), -1));
    Value* weights =
        ahead(right, words_.value_of(thread_, &right), times(column, right.type.strides[1]));
    const auto weights_at = [&](Value* term) {
      Carried all;
      while (std::ssize(all) < count) {
        Value* address =
            ahead(right, weights, times(plus(term, std::ssize(all)), right.type.strides[0]));
        all.append(load_elements(right, address, product_.is_by_terms() ? count : 1));
      }
      return all;
    };
    thread_.loop(
        times(turn, count), size(product_.terms), thread_.index(slots * step), [&](Value* first) {
          std::vector<std::pair<Value*, Carried>> trip;
          for (std::int64_t slot = 0;
               slot < slots && slot * step < product_.terms.constant().value_or(slots * step);
               ++slot) {
            Value* term = plus(first, slot * step);
            Value* exists =
                slot == 0 ? builder_.getTrue() : builder_.CreateICmpULT(term, size(product_.terms));
            trip.emplace_back(exists,
                              thread_.values_when(exists, [&] { return weights_at(term); }));
          }
          for_each_row([&](const Row& row) {
            for (std::int64_t at = 0; const auto& [exists, factors] : trip) {
              Value* address =
                  ahead(left, row.left, times(plus(first, at++ * step), left.type.strides.back()));
              thread_.when(exists, [&] {
                for (std::size_t each = 0; Value* element : load_elements(left, address, count)) {
                  add_product(row, widened(left, element), widened(right, factors[each++]));
                }
              });
            }
          });
        });
  }

  Carried words_at(Value* bytes, Value* offset, std::int64_t count = 1) {
    return load(builder_.getInt32Ty(), builder_.CreatePtrAdd(bytes, offset), count, 1);
  }

  Value* as_float(Value* bits) { return builder_.CreateBitCast(bits, builder_.getFloatTy()); }

  // A thread takes a subgroup at a time. docs/precision.md has the layout.
  void add_quantized(const Quantized& layout, Value* column, Value* turn) {
    Value* panel = builder_.CreatePtrAdd(words_.value_of(thread_, product_.right),
                                         times(panel_, layout.panel_bytes()));
    const auto lines = [&](Value* offset, int count) {
      Carried all;
      for (int each = 0; each < count; ++each) {
        all.append(
            words_at(panel, plus(builder_.CreateAdd(offset, times(column, 4)), each * line)));
      }
      return all;
    };
    thread_.loop(
        times(turn, Quantized::subgroup), size(product_.terms),
        thread_.index(Quantized::subgroup * warp_size), [&](Value* term) {
          if (layout.format == Format::bf16) {
            return add_pairs(lines(times(term, 2 * columns), Quantized::subgroup / 2), term);
          }
          Value* group = builder_.CreateUDiv(term, thread_.index(layout.group));
          Value* start = times(group, layout.bytes_before(layout.group));
          Value* scale = as_float(lines(start, 1).front());
          Value* within = builder_.CreateURem(term, thread_.index(layout.group));
          Value* own =
              plus(builder_.CreateAdd(start, times(within, layout.bytes_before(1) - line)), line);
          Carried codes = layout.format == Format::int4
                              ? unpacked(builder_.CreatePtrAdd(
                                             panel, builder_.CreateAdd(own, times(column, 2))),
                                         lines(plus(own, line / 2), 4))
                              : lines(own, 8);
          for (Value*& word : codes) {
            word = builder_.CreateXor(word, 0x80808080);
          }
          for_each_row([&](const Row& row) {
            Value* sum = builder_.getInt32(0);
            for (std::size_t each = 0; Value* word : words_at(row.left, term, 8)) {
              sum = builder_.CreateIntrinsic(llvm::Intrinsic::nvvm_idp4a_s_s,
                                             {word, codes[each++], sum});
            }
            Value* row_scale =
                words_at(row.left, plus(times(group, sizeof(RowGroup)), layout.padded_k())).front();
            add_product(
                row, builder_.CreateFMul(builder_.CreateSIToFP(sum, builder_.getFloatTy()), scale),
                as_float(row_scale));
          });
        });
  }

  Carried unpacked(Value* levels, const Carried& nibbles) {
    Value* both = builder_.CreateZExt(load(builder_.getInt16Ty(), levels, 1, 1).front(),
                                      builder_.getInt32Ty());
    Value* step = builder_.CreateAnd(both, 0xFF);
    Value* first = builder_.CreateMul(builder_.CreateLShr(both, 8), builder_.getInt32(0x01010101));
    Carried codes;
    for (Value* word : nibbles) {
      for (Value* half : {word, builder_.CreateLShr(word, 4)}) {
        codes.push_back(builder_.CreateAdd(
            builder_.CreateMul(builder_.CreateAnd(half, 0x0F0F0F0F), step), first));
      }
    }
    return codes;
  }

  void add_pairs(const Carried& weights, Value* term) {
    for_each_row([&](const Row& row) {
      for (std::size_t each = 0;
           Value* pair : words_at(row.left, times(term, 2), std::ssize(weights))) {
        Value* other = weights[each++];
        add_product(row, as_float(builder_.CreateShl(pair, 16)),
                    as_float(builder_.CreateShl(other, 16)));
        add_product(row, as_float(builder_.CreateAnd(pair, 0xFFFF0000)),
                    as_float(builder_.CreateAnd(other, 0xFFFF0000)));
      }
    });
  }

  // Brings the sums of a column into one warp. Each pair is a column and a turn.
  void transpose(std::array<Value*, 2> from, std::array<Value*, 2> to) {
    constexpr std::int64_t pitch = warp_size + 2;
    Value* shared =
        thread_.claim_shared(product_.height * columns * pitch * 4, Thread::Scope::block);
    const auto cell = [&](const Row& row, std::array<Value*, 2> place) {
      Value* column = plus(place[0], (&row - rows_.data()) * columns);
      return builder_.CreateGEP(builder_.getFloatTy(), shared,
                                builder_.CreateAdd(times(column, pitch), place[1]));
    };
    for_each_row(
        [&](const Row& row) { builder_.CreateStore(thread_.read(row.sum), cell(row, from)); });
    thread_.barrier(Thread::Scope::block);
    for_each_row([&](const Row& row) {
      builder_.CreateStore(builder_.CreateLoad(builder_.getFloatTy(), cell(row, to)), row.sum);
    });
  }

  void store(const Row& row, Value* column, Value* sum) {
    if (const ir::Value* bias = product_.epilogue.bias) {
      Value* address = ahead(*bias, words_.value_of(thread_, bias), column);
      sum = builder_.CreateFAdd(sum, widened(*bias, load_elements(*bias, address, 1).front()));
    }
    if (product_.epilogue.tanh_gelu) {
      sum = emit_element(builder_, {ir::Opcode::gelu, DType::f32, true}, std::array{sum});
    }
    const ir::Value& out = *product_.out;
    builder_.CreateStore(emit_cast(builder_, sum, DType::f32, out.type.dtype, true),
                         ahead(out, row.out, times(column, out.type.strides.back())));
  }

  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  const Words& words_;
  const Product& product_;
  bool is_aligned_;
  Value* panel_;
  std::vector<Row> rows_;
};

WrittenPlan plan_for(const Product& product, bool is_aligned, Role role) {
  const Size width = product.out->type.shape.back();
  const Size blocks = product.tiles * ir::floor_div(width + (columns - 1), columns);
  Words words;
  words.add(std::array{blocks, product.tiles, product.rows, product.terms});
  words.add(product.out->type.shape);
  words.add(product.epilogue.bias);
  for (const ir::Value* tensor : {product.left, product.right, product.out}) {
    words.add(tensor);
    words.add(tensor->type.strides);
  }
  const Quantized layout = product.quantized.value_or(Quantized());
  WrittenPlan plan{{},
                   {{.summary = "thin_matmul" + std::string(product.quantized ? "_" : "") +
                                std::string(product.quantized ? name_of(layout.format) : "") +
                                (is_aligned ? "" : "_general"),
                     .settings = fmt::format("{} {} {} {}", layout.group, layout.k,
                                             product.vector(), product.epilogue.tanh_gelu),
                     .words = words,
                     .blocks = blocks,
                     .threads = runtime::cuda::chain_threads,
                     .role = role,
                     .emit = [=](Thread& thread, const Words& given, Value* block) {
                       Tile(thread, given, product, is_aligned, block).emit();
                     }}}};
  if (is_aligned) {
    plan.conditions.aligned = {{product.left, vector_bytes}, {product.right, vector_bytes}};
  }
  return plan;
}

}  // namespace

std::vector<WrittenPlan> plan_thin_matmul(const ir::Operation& operation,
                                          const analysis::Epilogue& epilogue) {
  const ir::Type& right = operation.operands[1]->type;
  if (right.rank() != 2 || right.dtype == DType::f64) {
    return {};
  }
  const Product product(operation, epilogue);
  const bool has_vectors = product.quantized || product.vector() > 1;
  std::vector plans{plan_for(product, has_vectors, Role::head)};
  if (product.quantized || product.left->type.dtype != right.dtype) {
    if (has_vectors) {
      plans.push_back(plan_for(product, false, Role::none));
    }
    return plans;
  }
  // cuBLAS knows more ways to share out a matrix that is long and narrow.
  const std::int64_t terms = product.terms.constant().value_or(0);
  const std::int64_t width = right.shape[1].constant().value_or(0);
  const bool suits = terms > 0 && width > 0 && terms / 64 <= std::max<std::int64_t>(width, 256) &&
                     product.rows.constant().value_or(0) <= runtime::cuda::max_thin_rows;
  plans.resize(suits ? 1 : 0);
  return plans;
}

}  // namespace hostjit::jit::gpu
