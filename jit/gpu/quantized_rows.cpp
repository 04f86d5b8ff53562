#include "jit/gpu/quantized_rows.hpp"

#include <fmt/format.h>

#include "ir/quantized.hpp"
#include "jit/common/elements.hpp"
#include "kernel/gpu_schedule.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit::gpu {
namespace {

using kernel::warp_size;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

constexpr std::int64_t threads = runtime::cuda::chain_threads;
constexpr std::int64_t line = Quantized::line;

// With those that pad the row's last line.
std::int64_t groups_of(const Quantized& layout) {
  return layout.format == Format::bf16
             ? layout.groups()
             : (layout.row_bytes() - layout.padded_k()) / std::int64_t{sizeof(RowGroup)};
}

// All tensors are row-major, and bytes may lie anywhere.
class Rows {
 public:
  Rows(Thread& thread, const Words& words, const ir::Operation& operation)
      : thread_(thread),
        builder_(thread.builder),
        layout_(ir::layout_of(operation)),
        source_(words.value_of(thread, operation.operands.front())),
        last_operand_(words.value_of(thread, operation.operands.back())),
        result_(words.value_of(thread, operation.outs.front())) {}

  // A warp takes a group.
  void round(Value* item) {
    const Carried place =
        thread_.split(item, {nullptr, thread_.index(groups_of(layout_)), thread_.index(warp_size)});
    Value* row = builder_.CreatePtrAdd(result_, times(place[0], layout_.row_bytes()));
    Carried terms;
    Carried values;
    for (std::int64_t at = 0; at < layout_.group; at += warp_size) {
      terms.push_back(plus(builder_.CreateAdd(times(place[1], layout_.group), place[2]), at));
      values.append(thread_.values_when(is_below(terms.back(), layout_.k), [&] {
        Value* element = builder_.CreateAdd(times(place[0], layout_.k), terms.back());
        return Carried{builder_.CreateLoad(
            builder_.getFloatTy(), builder_.CreateGEP(builder_.getFloatTy(), source_, element))};
      }));
    }
    const bool is_bf16 = layout_.format == Format::bf16;
    Value* scale = is_bf16                           ? nullptr
                   : layout_.format == Format::whole ? clamp(values)
                                                     : divide(values);
    Value* sum = builder_.getInt32(0);
    for (std::size_t at = 0; at < values.size(); ++at) {
      Value* code = is_bf16 ? narrowed(values[at])
                            : builder_.CreateFPToSI(
                                  builder_.CreateUnaryIntrinsic(Intrinsic::rint, values[at]),
                                  builder_.getInt32Ty());
      sum = builder_.CreateAdd(sum, code);
      thread_.when(is_below(terms[at], layout_.padded_k()), [&] {
        store(builder_.CreateTrunc(code, builder_.getIntNTy(is_bf16 ? 16 : 8)), row,
              times(terms[at], is_bf16 ? 2 : 1));
      });
    }
    if (!is_bf16) {
      sum = across(sum, [&](Value* a, Value* b) { return builder_.CreateAdd(a, b); });
      thread_.when(builder_.CreateIsNull(place[2]), [&] {
        Value* offset = plus(times(place[1], sizeof(RowGroup)), layout_.padded_k());
        store(bits(builder_.CreateSelect(is_below(place[1], layout_.groups()), scale, number(0))),
              row, offset);
        store(builder_.CreateMul(builder_.CreateNeg(sum), builder_.getInt32(Quantized::zero)), row,
              plus(offset, 4));
      });
    }
  }

  // A thread takes an element.
  void look_up(Value* item, bool wraps) {
    const Carried place = thread_.split(item, {nullptr, thread_.index(layout_.k)});
    Value* index = builder_.CreateLoad(
        builder_.getInt64Ty(), builder_.CreateGEP(builder_.getInt64Ty(), last_operand_, place[0]));
    index = wraps
                ? builder_.CreateSelect(builder_.CreateIsNeg(index), plus(index, layout_.n), index)
                : index;
    Value* is_inside = is_below(index, layout_.n);
    thread_.fail_if(builder_.CreateNot(is_inside), runtime::index_out_of_range);
    thread_.when(is_inside, [&] {
      const Carried row = thread_.split(index, {nullptr, thread_.index(Quantized::panel)});
      Value* panel = builder_.CreatePtrAdd(source_, times(row[0], layout_.panel_bytes()));
      builder_.CreateStore(element(panel, row[1], place[1]),
                           builder_.CreateGEP(builder_.getFloatTy(), result_, item));
    });
  }

 private:
  Value* times(Value* index, std::int64_t factor) {
    return multiply_indices(builder_, index, thread_.index(factor));
  }
  Value* plus(Value* index, std::int64_t more) {
    return add_indices(builder_, index, thread_.index(more));
  }
  Value* is_below(Value* index, std::int64_t end) {
    return builder_.CreateICmpULT(index, thread_.index(end));
  }
  Value* number(double value) { return emit_constant(builder_, DType::f32, value); }
  Value* bits(Value* real) { return builder_.CreateBitCast(real, builder_.getInt32Ty()); }
  Value* real(Value* word) { return builder_.CreateBitCast(word, builder_.getFloatTy()); }
  Value* size_bits(Value* value) { return builder_.CreateAnd(bits(value), 0x7FFFFFFF); }

  void store(Value* value, Value* bytes, Value* offset) {
    builder_.CreateAlignedStore(value, builder_.CreatePtrAdd(bytes, offset), llvm::Align(1));
  }
  Value* load(unsigned width, Value* bytes, Value* offset) {
    return builder_.CreateZExt(
        builder_.CreateAlignedLoad(builder_.getIntNTy(width), builder_.CreatePtrAdd(bytes, offset),
                                   llvm::Align(1)),
        builder_.getInt32Ty());
  }

  Value* across(Value* value, llvm::function_ref<Value*(Value*, Value*)> combine) {
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      value = combine(value,
                      thread_.shuffle(Thread::Shuffle::butterfly, value, thread_.index(distance)));
    }
    return value;
  }

  // These two bring the values within the range of a code, and give the scale.
  Value* clamp(Carried& values) {
    for (Value*& value : values) {
      value = builder_.CreateMinNum(builder_.CreateMaxNum(value, number(-128)), number(127));
    }
    return number(1);
  }

  // Sizes are compared by their bits, among which those of NaN are the greatest.
  Value* divide(Carried& values) {
    const auto greater = [&](Value* a, Value* b) {
      return builder_.CreateBinaryIntrinsic(Intrinsic::umax, a, b);
    };
    Value* greatest = builder_.getInt32(0);
    for (Value* value : values) {
      greatest = greater(greatest, size_bits(value));
    }
    greatest = across(greatest, greater);
    Value* is_finite = builder_.CreateICmpULT(greatest, builder_.getInt32(0x7F800000));
    Value* has_codes = builder_.CreateAnd(is_finite, builder_.CreateIsNotNull(greatest));
    Value* size = real(greatest);
    // The inverse of a tiny size would overflow.
    Value* boost = builder_.CreateSelect(builder_.CreateFCmpOLT(size, number(0x1p-64)),
                                         number(0x1p64), number(1));
    Value* inverse = builder_.CreateFDiv(number(127), builder_.CreateFMul(size, boost));
    for (Value*& value : values) {
      value = builder_.CreateSelect(
          has_codes, builder_.CreateFMul(builder_.CreateFMul(value, boost), inverse), number(0));
    }
    return builder_.CreateSelect(is_finite, builder_.CreateFDiv(size, number(127)),
                                 real(builder_.getInt32(0x7FC00000)));
  }

  // As `rounded_to_bf16`.
  Value* narrowed(Value* value) {
    Value* odd = builder_.CreateAnd(builder_.CreateLShr(bits(value), 16), 1);
    Value* rounded = builder_.CreateLShr(
        builder_.CreateAdd(bits(value), builder_.CreateAdd(odd, builder_.getInt32(0x7FFF))), 16);
    rounded = builder_.CreateSelect(
        builder_.CreateICmpULT(size_bits(value), builder_.getInt32(0x00800000)),
        builder_.getInt32(0), rounded);
    return builder_.CreateSelect(
        builder_.CreateICmpUGT(size_bits(value), builder_.getInt32(0x7F800000)),
        builder_.getInt32(0x7FC0), rounded);
  }

  Value* element(Value* panel, Value* row, Value* term) {
    const auto in_line = [&](Value* number, Value* byte) {
      return builder_.CreateAdd(times(number, line), builder_.CreateAdd(times(row, 4), byte));
    };
    if (layout_.format == Format::bf16) {
      const Carried place = thread_.split(term, {nullptr, thread_.index(2)});
      return real(builder_.CreateShl(load(16, panel, in_line(place[0], times(place[1], 2))), 16));
    }
    // By group, subgroup, word of eight codes, half of it, and byte.
    const Carried place =
        thread_.split(term, {nullptr, thread_.index(layout_.group / Quantized::subgroup),
                             thread_.index(4), thread_.index(2), thread_.index(4)});
    Value* group =
        builder_.CreatePtrAdd(panel, times(place[0], layout_.bytes_before(layout_.group)));
    Value* own = builder_.CreatePtrAdd(
        group, plus(times(place[1], layout_.bytes_before(Quantized::subgroup) - line), line));
    Value* code = nullptr;
    if (layout_.format == Format::int4) {
      Value* pair = load(8, own, plus(in_line(place[2], place[4]), line / 2));
      Value* nibble = builder_.CreateAnd(
          builder_.CreateLShr(pair, builder_.CreateTrunc(times(place[3], 4), pair->getType())), 15);
      code = builder_.CreateAdd(builder_.CreateMul(nibble, load(8, own, times(row, 2))),
                                load(8, own, plus(times(row, 2), 1)));
    } else {
      code = load(8, own, in_line(builder_.CreateAdd(times(place[2], 2), place[3]), place[4]));
    }
    return builder_.CreateFMul(
        builder_.CreateSIToFP(builder_.CreateSub(code, builder_.getInt32(Quantized::zero)),
                              builder_.getFloatTy()),
        real(load(32, group, times(row, 4))));
  }

  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  Quantized layout_;
  Value* source_;
  Value* last_operand_;
  Value* result_;
};

}  // namespace

WrittenPlan plan_quantized_rows(const ir::Operation& operation) {
  const bool is_lookup = operation.opcode == ir::Opcode::quantized_lookup;
  const bool wraps = operation.get<bool>("wraps");
  const Quantized layout = ir::layout_of(operation);
  const std::vector<ir::Size>& shape = operation.made_type().shape;
  const ir::Size items = ir::product(std::span(shape).first(shape.size() - 1)) *
                         (is_lookup ? layout.k : groups_of(layout) * warp_size);
  const ir::Size blocks = ir::floor_div(items + (threads - 1), threads);
  Words words;
  words.add(std::array{items, blocks});
  for (const ir::Value* tensor :
       {operation.operands.front(), operation.operands.back(), operation.outs.front()}) {
    words.add(tensor);
  }
  const auto emit = [=, &operation](Thread& thread, const Words& given, Value* block) {
    Value* item = thread.builder.CreateAdd(thread.builder.CreateMul(block, thread.index(threads)),
                                           thread.thread_index());
    thread.when(thread.builder.CreateICmpULT(item, given.value_of(thread, items)), [&] {
      Rows rows(thread, given, operation);
      is_lookup ? rows.look_up(item, wraps) : rows.round(item);
    });
  };
  return {{},
          {{.summary = fmt::format("{}_{}", operation.info().name, name_of(layout.format)),
            .settings = fmt::format("{} {} {} {}", layout.group, layout.n, layout.k, wraps),
            .words = words,
            .blocks = blocks,
            .threads = threads,
            .role = Role::step,
            .emit = emit,
            .may_fail = is_lookup}}};
}

}  // namespace hostjit::jit::gpu
