// Cuts a part of a program out as a program of its own.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/aliases.hpp"
#include "api/values.hpp"
#include "hostjit/edit.hpp"
#include "ir/rewriter.hpp"

namespace hostjit {
namespace {

class Cutter : ir::Rewriter {
 public:
  Cutter(const ir::Function& function, ir::Values inputs)
      : Rewriter(function),
        inputs_(std::move(inputs)),
        aliases_(function),
        is_input_(function.value_count()),
        needed_(function.value_count()),
        kept_(function.operations().size()) {
    for (const ir::Value* input : inputs_) {
      if (is_input_[input->id]) {
        function.fail({}, fmt::format("%{} is an input twice", input->name));
      }
      is_input_[input->id] = true;
      note_given_symbols(*input);
    }
  }

  std::unique_ptr<ir::Function> cut(const ir::Values& outputs) {
    std::ranges::for_each(outputs, [&](const ir::Value* output) { need(*output); });
    const std::vector<const ir::Operation*>& operations = source().body().operations;
    std::for_each(operations.rbegin(), operations.rend(),
                  [&](const ir::Operation* operation) { keep_if_needed(*operation); });
    for (const ir::Value* input : inputs_) {
      map(input, builder().add_parameter(input->name, type_of_input(*input), false, {}));
    }
    builder().end_signature();
    for (const ir::Operation* operation : operations) {
      if (kept_[operation->id]) {
        builder().located(operation->location, [&] { copy(*operation); });
        restore_inputs(*operation);
      }
    }
    return builder().finish(mapped(outputs), std::nullopt);
  }

 private:
  // The named symbols that the new signature can take from this input.
  void note_given_symbols(const ir::Value& input) {
    for (const ir::Size size : input.type.shape) {
      for (const ir::SymbolId id : size.symbols()) {
        const ir::Symbol& symbol = source().symbol(id);
        if (!symbol.name.empty() &&
            (size.kind() == ir::Size::Kind::symbol || symbol.value == &input)) {
          given_.insert(symbol.name);
        }
      }
    }
  }

  ir::Annotation type_of_input(const ir::Value& input) {
    ir::Annotation type = ir::Annotation::of(input.type);
    const auto is_given = [&](ir::SymbolId id) {
      return given_.contains(source().symbol(id).name);
    };
    for (std::optional<ir::Size>& size : type.shape) {
      size = size && std::ranges::all_of(size->symbols(), is_given) ? size : std::nullopt;
    }
    return mapped(type);
  }

  void need(const ir::Value& value) {
    if (value.block != &source().body()) {
      return;
    }
    if (value.is_parameter() && !is_input_[value.id]) {
      source().fail({}, fmt::format("the segment needs %{}, which is not an input", value.name));
    }
    if (value.is_tensor() && aliases_.is_changed(value)) {
      source().fail({}, fmt::format("%{} is written or freed, so it cannot be part of a segment",
                                    value.name));
    }
    needed_[value.id] = !is_input_[value.id];
  }

  void keep_if_needed(const ir::Operation& operation) {
    kept_[operation.id] = std::ranges::any_of(
        operation.results, [&](const ir::Value* result) { return needed_[result->id]; });
    for (std::uint32_t id = operation.id; kept_[operation.id] && id < operation.end_id; ++id) {
      const ir::Operation& inner = source().operations()[id];
      for_each_use(source(), inner, [&](const ir::Value& value) { need(value); });
      for_each_written_symbol(source(), inner, [&](const ir::Symbol& symbol) {
        if (!symbol.name.empty() && !given_.contains(symbol.name)) {
          source().fail(
              inner.location,
              fmt::format("the segment needs {}, which no input has as a size", symbol.name));
        }
      });
    }
  }

  // An operation that is kept for one result may have an input as another.
  void restore_inputs(const ir::Operation& operation) {
    for (const ir::Value* result : operation.results) {
      if (is_input_[result->id]) {
        const auto position = std::ranges::find(inputs_, result) - inputs_.begin();
        map(result, builder().function().parameters()[static_cast<std::size_t>(position)].value);
      }
    }
  }

  ir::Values inputs_;
  analysis::Aliases aliases_;
  std::set<std::string> given_;
  std::vector<bool> is_input_;
  std::vector<bool> needed_;
  std::vector<bool> kept_;
};

ir::Values outside_blocks(const Program& program, const Builder::Values& handles) {
  const ir::Function& function = ProgramAccess::body(program);
  ir::Values values;
  values.reserve(handles.size());
  for (const Value handle : handles) {
    values.push_back(&resolve(program, handle));
    if (values.back()->block != &function.body()) {
      function.fail({}, fmt::format("a segment cannot start or end at %{}, which lies in a block",
                                    values.back()->name));
    }
  }
  return values;
}

}  // namespace

Program segment(const Program& program, const Builder::Values& inputs,
                const Builder::Values& outputs) {
  return ProgramAccess::make(Cutter(ProgramAccess::body(program), outside_blocks(program, inputs))
                                 .cut(outside_blocks(program, outputs)));
}

}  // namespace hostjit
