#include "jit/gpu/chains.hpp"

#include <fmt/format.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "jit/gpu/thread.hpp"
#include "kernel/gpu_shared.hpp"
#include "runtime/cuda/abi.hpp"

namespace hostjit::jit::gpu {
namespace {

using llvm::Value;

// Bounds the time to assemble one.
constexpr std::size_t max_members = 32;
// For the flag, and for aligning each member's.
constexpr std::int64_t spare_shared_bytes = 1024;

// As in a barrier over a grid, but only the last block to arrive goes on.
Value* is_last_to_finish(Thread& thread) {
  llvm::IRBuilder<>& builder = thread.builder;
  Value* flag = thread.claim_shared(4, Thread::Scope::block);
  thread.barrier(Thread::Scope::block);
  thread.when(builder.CreateIsNull(thread.thread_index()), [&] {
    builder.CreateFence(llvm::AtomicOrdering::AcquireRelease, thread.device_scope());
    Value* earlier = builder.CreateAtomicRMW(
        llvm::AtomicRMWInst::Add, thread.address(0), thread.index(1), llvm::Align(4),
        llvm::AtomicOrdering::Monotonic, thread.device_scope());
    Value* later =
        builder.CreateSub(thread.grid_size(), builder.CreateAdd(earlier, thread.index(1)));
    builder.CreateStore(later, flag);
    thread.when(builder.CreateIsNull(later), [&] {
      builder.CreateFence(llvm::AtomicOrdering::AcquireRelease, thread.device_scope());
      builder.CreateStore(thread.index(0), thread.address(0));
    });
  });
  thread.barrier(Thread::Scope::block);
  return builder.CreateIsNull(builder.CreateLoad(builder.getInt32Ty(), flag));
}

}  // namespace

std::size_t Chains::add(GpuEntry entry, const Link& link) {
  if (link.function != nullptr && entry.words + 2 <= runtime::cuda::max_kernel_words) {
    if (link.is_head || members_.size() == max_members ||
        words_ + entry.words + 1 > runtime::cuda::max_kernel_words ||
        shared_bytes_ + link.shared_bytes + spare_shared_bytes > kernel::max_shared_bytes) {
      cut();
    }
    entry.place = words_;
    entry.is_head = link.is_head;
    words_ += entry.words + 1;
    shared_bytes_ += link.shared_bytes;
    members_.emplace_back(table_.size(), link);
  }
  table_.push_back(std::move(entry));
  return table_.size() - 1;
}

void Chains::cut() {
  if (members_.size() > 1) {
    std::vector<llvm::Function*> key;
    key.reserve(members_.size());
    for (const auto& [entry, link] : members_) {
      key.push_back(link.function);
    }
    if (!emitted_.contains(key)) {
      const std::size_t chain = emit();
      emitted_[key] = chain;
    }
    for (const auto& [entry, link] : members_) {
      table_[entry].chain = emitted_[key];
    }
  }
  members_.clear();
  words_ = 1;
  shared_bytes_ = 0;
}

std::vector<GpuEntry> Chains::finish() {
  cut();
  return std::move(table_);
}

// A member that is given no blocks does not run.
std::size_t Chains::emit() {
  const std::string name = fmt::format("chain{}", emitted_.size());
  Thread thread(module_, name, {words_, runtime::cuda::chain_threads, false, false});
  llvm::IRBuilder<>& builder = thread.builder;
  std::vector<llvm::CallInst*> calls;
  const auto blocks_of = [&](std::size_t entry) {
    return thread.to_index(thread.word(table_[entry].place));
  };
  const auto call = [&](std::size_t entry, const Link& link, Value* block) {
    Carried arguments{block, blocks_of(entry)};
    for (std::size_t word = 1; word <= table_[entry].words; ++word) {
      arguments.push_back(thread.word(table_[entry].place + word));
    }
    calls.push_back(builder.CreateCall(link.function, arguments));
  };
  const auto [first, head] = members_.front();
  Value* goes_on = builder.getTrue();
  if (head.is_head) {
    Value* is_absent = builder.CreateIsNull(blocks_of(first));
    const Carried is_last = thread.values_when(builder.CreateNot(is_absent), [&] {
      call(first, head, thread.block_index());
      return Carried{is_last_to_finish(thread)};
    });
    goes_on = builder.CreateOr(is_absent, is_last.front());
  }
  thread.when(goes_on, [&] {
    for (const auto& [entry, link] : std::span(members_).subspan(head.is_head ? 1 : 0)) {
      thread.when(builder.CreateIsNotNull(blocks_of(entry)), [&] {
        thread.loop(thread.index(0), blocks_of(entry), thread.index(1), [&](Value* block) {
          call(entry, link, block);
          if (link.shared_bytes > 0) {
            thread.barrier(Thread::Scope::block);
          }
        });
        if (link.shared_bytes == 0) {
          thread.barrier(Thread::Scope::block);
        }
      });
    }
  });
  thread.finish();
  for (llvm::CallInst* each : calls) {
    llvm::InlineFunctionInfo info;
    if (!llvm::InlineFunction(*each, info).isSuccess()) {
      throw std::logic_error("a chain's member cannot be inlined");
    }
  }
  table_.push_back({name, words_});
  return table_.size() - 1;
}

}  // namespace hostjit::jit::gpu
