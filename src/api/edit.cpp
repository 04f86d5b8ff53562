// An edit rewrites the function, lending the caller a `Builder` on the way, and only then gives the
// program its new body.
#include "hostjit/edit.hpp"

#include <fmt/format.h>

#include "api/builder_state.hpp"
#include "api/values.hpp"
#include "ir/rewriter.hpp"

namespace hostjit {
namespace {

struct Changes {
  std::vector<bool> replaced = {};  // by the ids of values
  std::function<Operand(Builder&, Value)> make = {};
  std::vector<bool> erased = {};  // by the ids of operations
  std::function<Builder::Operands(Builder&, const Builder::Values&)> extend = {};
};

}  // namespace

class Editor : ir::Rewriter {
 public:
  static void edit(Program& program, const Changes& changes) {
    // Held here, since the callbacks may do anything to the program.
    const std::shared_ptr<const ProgramBody> body = ProgramAccess::shared_body(program);
    const std::uint64_t identity = ProgramAccess::identity(program);
    Program edited = Editor(*body, identity, changes).finish();
    if (ProgramAccess::identity(program) != identity ||
        ProgramAccess::shared_body(program) != body) {
      body->function->fail({}, "the program was changed in the middle of an edit");
    }
    program = std::move(edited);
  }

  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  // A callback may have kept the builder.
  ~Editor() override { state_->failed = true; }

 private:
  Editor(const ProgramBody& body, std::uint64_t identity, const Changes& changes)
      : Rewriter(*body.function),
        body_(body),
        changes_(changes),
        state_(std::make_shared<Builder::State>(builder(), identity)) {}

  Program finish() {
    for (const ir::Parameter& each : source().parameters()) {
      map(each.value, builder().add_parameter(each.value->name, parameter_type(each), each.inout,
                                              each.location));
    }
    builder().end_signature();
    // Now, while the sizes of replaced parameters are still their own.
    std::optional<std::vector<ir::Annotation>> types(std::in_place);
    for (const ir::Annotation& type : source().result_types()) {
      types->push_back(mapped(type));
    }
    ir::Values results = rewrite_block(source().body());
    if (changes_.extend) {
      const ir::Values extended =
          lend([&](Builder& lent) { return changes_.extend(lent, state_->wrap(results)); });
      types = extended == results ? std::move(types) : std::nullopt;
      results = extended;
    }
    return state_->program_of(builder().finish(std::move(results), std::move(types),
                                               source().body().terminator().location));
  }

  ir::Values lend(const std::function<Builder::Operands(Builder&)>& use) {
    Builder lent(state_);
    const Builder::Operands operands = use(lent);
    if (state_->failed) {
      state_->fail("an operation of this edit was refused");
    }
    return state_->unwrap(operands);
  }

  void enter(const ir::Block& block) override { define(block.arguments); }

  void rewrite(const ir::Operation& operation) override {
    if (changes_.erased.empty() || !changes_.erased[operation.id]) {
      copy(operation);
      define(operation.results);
    }
  }

  void define(const ir::Values& values) {
    for (const ir::Value* value : values) {
      state_->adopt(mapped(value), serial_of(body_, *value));
    }
    for (const ir::Value* value : values) {
      if (changes_.make && changes_.replaced[value->id]) {
        replace_uses(*value);
      }
    }
  }

  void replace_uses(const ir::Value& value) {
    const Value handle = state_->wrap(mapped(&value));
    const ir::Value* made =
        lend([&](Builder& lent) { return Builder::Operands{changes_.make(lent, handle)}; }).front();
    if (made->is_tensor() != value.is_tensor() || made->type.rank() != value.type.rank()) {
      state_->fail(fmt::format("a replacement must have the same rank, but {} and {}",
                               source().describe(value), builder().function().describe(*made)));
    }
    map(&value, made);
  }

  const ProgramBody& body_;
  const Changes& changes_;
  std::shared_ptr<Builder::State> state_;
};

void append(Program& program,
            const std::function<Builder::Operands(Builder&, const Builder::Values&)>& extend) {
  Editor::edit(program, {.extend = extend});
}

void replace(Program& program, const Builder::Values& values,
             const std::function<Operand(Builder&, Value)>& make) {
  Editor::edit(program, {.replaced = marks_of(program, values), .make = make});
}

void erase(Program& program, const Builder::Values& values) {
  const ir::Function& function = ProgramAccess::body(program);
  std::vector<bool> erased(function.operations().size());
  for (const Value handle : values) {
    const ir::Value& value = resolve(program, handle);
    if (value.producer == nullptr) {
      function.fail({}, fmt::format("%{} cannot be erased: no operation makes it", value.name));
    }
    std::fill(erased.begin() + value.producer->id, erased.begin() + value.producer->end_id, true);
  }
  for (const ir::Operation& operation : function.operations()) {
    for_each_use(function, operation, [&](const ir::Value& used) {
      if (!erased[operation.id] && used.producer != nullptr && erased[used.producer->id]) {
        function.fail(operation.location, fmt::format("%{} cannot be erased: this {} uses it",
                                                      used.name, operation.info().name));
      }
    });
  }
  Editor::edit(program, {.erased = std::move(erased)});
}

Rollback::Rollback(Program& program) noexcept
    : program_(&program), before_(program), identity_(ProgramAccess::identity(program)) {}

Rollback::~Rollback() {
  if (program_ == nullptr) {
    return;
  }
  // Otherwise the identity may have gone to another program, and the two must not share it.
  if (ProgramAccess::identity(*program_) == identity_) {
    ProgramAccess::set_identity(before_, identity_);
  }
  program_->swap(before_);
}

void Rollback::commit() noexcept {
  program_ = nullptr;
  before_.clear();
}

}  // namespace hostjit
