#include "jit/host/control_flow.hpp"

#include "jit/host/external_calls.hpp"

namespace hostjit::jit::host {

Words ControlFlow::words_for(Span receivers, Span values) {
  Words words;
  for (std::size_t position = 0; position < values.size(); ++position) {
    const ir::Value& value = *values[position];
    if (!value.is_tensor()) {
      words.push_back(emitter_.scalar(value));
      continue;
    }
    words.insert(words.end(), {emitter_.block(value), emitter_.data(value)});
    for (const ir::SymbolId id : emitter_.source().symbols_of(*receivers[position])) {
      const ir::Symbol& symbol = emitter_.source().symbol(id);
      const std::vector<ir::Size>& sizes =
          symbol.kind == ir::Symbol::Kind::size ? value.type.shape : value.type.strides;
      words.push_back(emitter_.size(sizes[static_cast<std::size_t>(symbol.dim)]));
    }
  }
  return words;
}

void ControlFlow::define(Span receivers, const Words& words) {
  auto next = words.begin();
  for (const ir::Value* receiver : receivers) {
    if (!receiver->is_tensor()) {
      emitter_.define_scalar(*receiver, *next++);
      continue;
    }
    llvm::Value* block = *next++;
    emitter_.define_tensor(*receiver, *next++, block);
    for (const ir::SymbolId id : emitter_.source().symbols_of(*receiver)) {
      emitter_.define_symbol(id, *next++);
    }
  }
}

Words ControlFlow::run(const ir::Block& block, Span receivers) {
  Words words;
  const auto body = [&] {
    emit_block_(block);
    words = words_for(receivers, block.terminator().operands);
  };
  emitter_.conditionally(
      [&] { &block.stack_scope() == &block ? stack_.scope(block, body) : body(); });
  return words;
}

void ControlFlow::branch(const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* condition = emitter_.scalar(*operation.operands.front());
  std::array<llvm::BasicBlock*, 2> sides{emitter_.new_block("then"), emitter_.new_block("else")};
  builder.CreateCondBr(condition, sides[0], sides[1]);
  std::array<Words, 2> yielded;
  for (std::size_t side = 0; side < 2; ++side) {
    builder.SetInsertPoint(sides[side]);
    yielded[side] = run(*operation.blocks[side], operation.results);
    sides[side] = builder.GetInsertBlock();
  }
  llvm::BasicBlock* join = emitter_.new_block("join");
  for (llvm::BasicBlock* side : sides) {
    builder.SetInsertPoint(side);
    builder.CreateBr(join);
  }
  builder.SetInsertPoint(join);
  Words words;
  for (std::size_t position = 0; position < yielded[0].size(); ++position) {
    llvm::PHINode* phi = builder.CreatePHI(yielded[0][position]->getType(), 2);
    phi->addIncoming(yielded[0][position], sides[0]);
    phi->addIncoming(yielded[1][position], sides[1]);
    words.push_back(phi);
  }
  define(operation.results, words);
}

Words ControlFlow::begin_loop(const Words& initial) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::BasicBlock* before = builder.GetInsertBlock();
  llvm::BasicBlock* head = emitter_.new_block("loop");
  builder.CreateBr(head);
  builder.SetInsertPoint(head);
  Words phis;
  for (llvm::Value* word : initial) {
    llvm::PHINode* phi = builder.CreatePHI(word->getType(), 2);
    phi->addIncoming(word, before);
    phis.push_back(phi);
  }
  return phis;
}

void ControlFlow::repeat(const Words& phis, const Words& next, llvm::BasicBlock* head) {
  for (std::size_t position = 0; position < phis.size(); ++position) {
    llvm::cast<llvm::PHINode>(phis[position])
        ->addIncoming(next[position], emitter_.builder().GetInsertBlock());
  }
  emitter_.builder().CreateBr(head);
}

llvm::Value* ControlFlow::count_trips(const ir::Operation& loop) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* start = emitter_.scalar(*loop.operands[0]);
  llvm::Value* stop = emitter_.scalar(*loop.operands[1]);
  llvm::Value* step = emitter_.scalar(*loop.operands[2]);
  emitter_.fail_if(builder.CreateIsNull(step), "the step of this loop is zero");
  // Counting the trips, in unsigned arithmetic, works where the index would overflow after the
  // last.
  llvm::Value* up = builder.CreateICmpSGT(step, emitter_.integer(0));
  llvm::Value* low = builder.CreateSelect(up, start, stop);
  llvm::Value* high = builder.CreateSelect(up, stop, start);
  llvm::Value* one = emitter_.integer(1);
  llvm::Value* whole_steps =
      builder.CreateUDiv(builder.CreateSub(builder.CreateSub(high, low), one),
                         builder.CreateSelect(up, step, builder.CreateNeg(step)));
  return builder.CreateSelect(builder.CreateICmpSLT(low, high), builder.CreateAdd(whole_steps, one),
                              emitter_.integer(0));
}

void ControlFlow::overlapped_loop(const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* trips = count_trips(operation);
  llvm::Function* task = emitter_.define_task(operation, [&] {
    const ir::Block& block = *operation.blocks.front();
    llvm::Value* trip = builder.CreateLoad(
        builder.getInt64Ty(), emitter_.context_field(offsetof(runtime::Context, trip)));
    llvm::Value* start = emitter_.scalar(*operation.operands[0]);
    emitter_.define_scalar(
        *block.arguments.front(),
        builder.CreateAdd(start, builder.CreateMul(trip, emitter_.scalar(*operation.operands[2]))));
    run(block, {});
    poll_caller(emitter_, operation, builder.CreateAdd(trip, emitter_.integer(1)));
  });
  llvm::Value* status =
      emitter_.call("hostjit_stream_for", builder.getInt32Ty(), {emitter_.context(), task, trips});
  emitter_.locate(operation.location);
  emitter_.fail_if(builder.CreateIsNeg(status),
                   "the iterations of this loop could not be overlapped");
  emitter_.pass_on_failure(status);
}

void ControlFlow::counted_loop(const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* trips = count_trips(operation);
  llvm::Value* start = emitter_.scalar(*operation.operands[0]);
  llvm::Value* step = emitter_.scalar(*operation.operands[2]);
  llvm::Value* one = emitter_.integer(1);
  Words initial = words_for(operation.results, operation.initial_values());
  initial.insert(initial.end(), {start, trips});
  const Words phis = begin_loop(initial);
  llvm::BasicBlock* head = builder.GetInsertBlock();
  llvm::Value* index = phis[phis.size() - 2];
  llvm::Value* trips_left = phis.back();
  llvm::BasicBlock* body = emitter_.new_block("body");
  llvm::BasicBlock* done = emitter_.new_block("done");
  builder.CreateCondBr(builder.CreateIsNotNull(trips_left), body, done);

  builder.SetInsertPoint(body);
  const ir::Block& block = *operation.blocks.front();
  emitter_.define_scalar(*block.arguments.front(), index);
  define(block.carried(), phis);
  Words next = run(block, operation.results);
  poll_caller(emitter_, operation, trips_left);
  next.insert(next.end(), {builder.CreateAdd(index, step), builder.CreateSub(trips_left, one)});
  repeat(phis, next, head);

  builder.SetInsertPoint(done);
  define(operation.results, phis);
}

void ControlFlow::conditional_loop(const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  Words initial = words_for(operation.results, operation.initial_values());
  initial.push_back(emitter_.integer(1));
  const Words phis = begin_loop(initial);
  llvm::Value* trip = phis.back();
  llvm::BasicBlock* head = builder.GetInsertBlock();
  define(operation.blocks[0]->carried(), phis);
  llvm::Value* condition = run(*operation.blocks[0], {}).front();
  llvm::BasicBlock* body = emitter_.new_block("body");
  llvm::BasicBlock* done = emitter_.new_block("done");
  builder.CreateCondBr(condition, body, done);

  builder.SetInsertPoint(body);
  define(operation.blocks[1]->carried(), phis);
  Words next = run(*operation.blocks[1], operation.results);
  poll_caller(emitter_, operation, trip);
  next.push_back(builder.CreateAdd(trip, emitter_.integer(1)));
  repeat(phis, next, head);

  builder.SetInsertPoint(done);
  define(operation.results, phis);
}

void ControlFlow::scope(const ir::Operation& operation) {
  define(operation.results, run(*operation.blocks.front(), operation.results));
}

}  // namespace hostjit::jit::host
