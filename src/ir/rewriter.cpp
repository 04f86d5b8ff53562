#include "ir/rewriter.hpp"

#include <stdexcept>
#include <utility>

namespace hostjit::ir {
namespace {

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Value* value : values) {
    names.push_back(value->name);
  }
  return names;
}

}  // namespace

Rewriter::Rewriter(const Function& source)
    : source_(source), builder_(source), values_(source.value_count()) {}

std::unique_ptr<Function> Rewriter::run() {
  for (const Parameter& parameter : source_.parameters()) {
    map(parameter.value, builder_.add_parameter(parameter.value->name, parameter_type(parameter),
                                                parameter.inout, parameter.location));
  }
  builder_.end_signature();
  Values results = rewrite_block(source_.body());
  std::vector<Annotation> result_types;
  for (const Annotation& type : source_.result_types()) {
    result_types.push_back(mapped(type));
  }
  return builder_.finish(std::move(results), std::move(result_types), location_);
}

Annotation Rewriter::parameter_type(const Parameter& parameter) {
  return mapped(parameter.declared);
}

Values Rewriter::rewrite_block(const Block& block) {
  enter(block);
  for (const Operation* operation : block.operations) {
    location_ = operation->location;
    if (operation != &block.terminator()) {
      builder_.located(location_, [&] { rewrite(*operation); });
    }
  }
  return leave(block);
}

const Operation& Rewriter::copy(const Operation& operation, OperationSpec spec) {
  const Operation* made = nullptr;
  if (operation.blocks.empty() && spec.callee == nullptr) {
    made =
        &builder_.add(std::move(spec), operation.results.empty() ? "" : operation.result()->name);
  } else {
    builder_.begin(std::move(spec));
    for (const Block* block : operation.blocks) {
      const Block& new_block = builder_.begin_block(names_of(block->arguments));
      for (std::size_t position = 0; position < block->arguments.size(); ++position) {
        map(block->arguments[position], new_block.arguments[position]);
      }
      builder_.end_block(rewrite_block(*block), block->terminator().location);
    }
    location_ = operation.location;
    made = &builder_.end(names_of(operation.results));
  }
  for (std::size_t position = 0;
       position < std::min(operation.results.size(), made->results.size()); ++position) {
    map(operation.results[position], made->results[position]);
  }
  return *made;
}

OperationSpec Rewriter::spec_of(const Operation& operation) {
  OperationSpec spec = static_cast<const OperationSpec&>(operation);
  for (Values* values : {&spec.operands, &spec.outs}) {
    for (const Value*& value : *values) {
      value = mapped(value);
    }
  }
  for (Attribute& attribute : spec.attributes) {
    if (auto* size = std::get_if<Size>(&attribute.value)) {
      *size = mapped(*size);
    } else if (auto* sizes = std::get_if<std::vector<Size>>(&attribute.value)) {
      for (Size& each : *sizes) {
        each = mapped(each);
      }
    }
  }
  for (std::optional<Annotation>& annotation : spec.annotations) {
    if (annotation) {
      annotation = mapped(*annotation);
    }
  }
  return spec;
}

OperationSpec Rewriter::value_spec_of(const Operation& operation) {
  OperationSpec spec = spec_of(operation);
  if (spec.opcode == Opcode::full && !spec.outs.empty() && spec.annotations.empty()) {
    spec.annotations = {Annotation::of(spec.outs.front()->type)};
  }
  spec.outs.clear();
  return spec;
}

const Operation& Rewriter::add(OperationSpec spec, std::string result_name) {
  spec.location = location_;
  return builder_.add(std::move(spec), std::move(result_name));
}

void Rewriter::replace(const Operation& operation, OperationSpec spec) {
  const OperationSpec original = spec_of(operation);
  spec.outs = original.outs;
  spec.annotations = original.annotations;
  spec.location = operation.location;
  copy(operation, std::move(spec));
}

void Rewriter::dissolve(const Operation& group) {
  const Values yielded = rewrite_block(*group.blocks.front());
  for (std::size_t position = 0; position < yielded.size(); ++position) {
    if (group.outs.empty()) {
      map(group.results[position], value({Opcode::copy, {yielded[position]}}));
    } else {
      add({Opcode::copy, {yielded[position]}, {}, {mapped(group.outs[position])}});
    }
  }
}

void Rewriter::map(const Value* old_value, const Value* new_value) {
  if (std::exchange(values_[old_value->id], new_value) != nullptr) {
    sizes_.clear();
  }
}

const Value* Rewriter::mapped(const Value* value) {
  if (value->immediate) {
    const auto* size = std::get_if<Size>(&*value->immediate);
    return builder_.immediate(size != nullptr ? mapped(*size) : *value->immediate);
  }
  if (values_[value->id] == nullptr) {
    throw std::logic_error("a pass dropped %" + value->name + ", which is still used");
  }
  return values_[value->id];
}

Values Rewriter::mapped(std::span<const Value* const> values) {
  Values result;
  result.reserve(values.size());
  for (const Value* value : values) {
    result.push_back(mapped(value));
  }
  return result;
}

Size Rewriter::mapped(Size size) {
  if (size.is_constant()) {
    return size;
  }
  if (const auto found = sizes_.find(size); found != sizes_.end()) {
    return found->second;
  }
  return sizes_[size] = substitute(size, [&](SymbolId id) {
           const Symbol& symbol = source_.symbol(id);
           if (!symbol.name.empty()) {
             return builder_.named_symbol(symbol.name);
           }
           const Value& value = *mapped(symbol.value);
           if (symbol.kind == Symbol::Kind::scalar) {
             return builder_.as_size(value);
           }
           return (symbol.kind == Symbol::Kind::size
                       ? value.type.shape
                       : value.type.strides)[static_cast<std::size_t>(symbol.dim)];
         });
}

Annotation Rewriter::mapped(const Annotation& annotation) {
  Annotation result = annotation;
  for (std::optional<Size>& size : result.shape) {
    if (size) {
      size = mapped(*size);
    }
  }
  return result;
}

std::unique_ptr<Function> clone(const Function& function) { return Rewriter(function).run(); }

}  // namespace hostjit::ir
