#include "text/printer.hpp"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "ir/declaration.hpp"

namespace hostjit::text {
namespace {

using ir::Opcode;
using Parts = std::vector<std::string>;

std::string joined(const Parts& parts) { return fmt::to_string(fmt::join(parts, ", ")); }

std::string string_text(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// The shortest digits that read back the same, and never like an integer.
std::string real_text(double number) {
  const std::string text = fmt::to_string(number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string values_text(const Tensor& tensor) {
  Parts values;
  const auto* element = static_cast<const std::byte*>(tensor.data());
  for (std::int64_t left = tensor.element_count(); left > 0;
       --left, element += size_of(tensor.dtype())) {
    const Number number = read_element(tensor.dtype(), element);
    const auto* real = std::get_if<double>(&number);
    values.push_back(real != nullptr
                         ? real_text(*real)
                         : std::visit([](auto value) { return fmt::to_string(value); }, number));
  }
  return fmt::format("values=[{}]", joined(values));
}

class Printer {
 public:
  Printer(const ir::Function& function, PlaceWeight place_weight)
      : function_(function), place_weight_(std::move(place_weight)) {}

  std::string function() {
    Parts parameters;
    for (const ir::Parameter& parameter : function_.parameters()) {
      parameters.push_back(fmt::format("{}{}: {}", parameter.inout ? "inout " : "",
                                       define(*parameter.value), type(parameter.declared)));
    }
    Parts results;
    for (const ir::Annotation& result : function_.result_types()) {
      results.push_back(type(result));
    }
    for (const ir::Operation* use : first_external_uses(function_)) {
      text_ += fmt::format("extern {}\n", use->callee->text());
    }
    text_ +=
        fmt::format("func @{}({}) -> ({}) ", function_.name(), joined(parameters), joined(results));
    block(function_.body());
    return std::move(text_) + "\n";
  }

  std::string line(const ir::Operation& operation) {
    const std::string text = call(operation);
    Parts results;
    for (const ir::Value* result : operation.results) {
      results.push_back(define(*result));
    }
    return results.empty() ? text : fmt::format("{} = {}", joined(results), text);
  }

 private:
  // Passes move operations, so two values with one name may come into sight together.
  std::string define(const ir::Value& value) {
    std::string name = value.name;
    while (!in_sight_.insert(name).second) {
      name = fmt::format("{}.{}", value.name, ++suffixes_[value.name]);
    }
    if (name != value.name) {
      renamed_[&value] = name;
    }
    defined_.push_back(name);
    return "%" + name;
  }

  void forget_since(std::size_t count) {
    for (; defined_.size() > count; defined_.pop_back()) {
      in_sight_.erase(defined_.back());
    }
  }

  std::string name(const ir::Value& value) const {
    const auto found = renamed_.find(&value);
    return found != renamed_.end() ? found->second : value.name;
  }

  std::string size(ir::Size size) const {
    return to_string(size, [&](ir::SymbolId id) {
      return spell(function_.symbol(id), [&](const ir::Value& value) { return name(value); });
    });
  }

  std::string type(const ir::Annotation& annotation) const {
    return spell(annotation, [&](ir::Size each) { return size(each); }) +
           (annotation.dense ? " dense" : "");
  }

  std::string attribute_text(ir::Size value) const { return size(value); }
  static std::string attribute_text(bool value) { return fmt::to_string(value); }
  static std::string attribute_text(double value) { return real_text(value); }
  static std::string attribute_text(DType value) { return std::string(name_of(value)); }
  static std::string attribute_text(const std::string& value) { return string_text(value); }
  std::string attribute_text(const std::vector<ir::Size>& values) const {
    Parts parts;
    for (const ir::Size value : values) {
      parts.push_back(size(value));
    }
    return fmt::format("[{}]", joined(parts));
  }

  std::string operand(const ir::Value& value) const {
    if (value.immediate) {
      return std::visit([&](auto each) { return attribute_text(each); }, *value.immediate);
    }
    return "%" + name(value);
  }

  Parts operands(std::span<const ir::Value* const> values) const {
    Parts parts;
    for (const ir::Value* value : values) {
      parts.push_back(operand(*value));
    }
    return parts;
  }

  std::string weight(const ir::Weight& weight) const {
    const WeightPlace place =
        place_weight_ ? place_weight_(weight) : WeightPlace{weight.file(), weight.name()};
    if (place.file.empty() && place.name.empty()) {
      return values_text(weight.peek());
    }
    const std::string name = "name=" + string_text(place.name);
    return place.file.empty() ? name : fmt::format("file={}, {}", string_text(place.file), name);
  }

  // `op(operands, attributes, out=…) : type`
  std::string call(const ir::Operation& operation) const {
    Parts parts = operands(operation.operands);
    for (const ir::Attribute& attribute : operation.attributes) {
      parts.push_back(
          attribute.name + "=" +
          std::visit([&](const auto& each) { return attribute_text(each); }, attribute.value));
    }
    if (!operation.outs.empty()) {
      const std::string outs = joined(operands(operation.outs));
      parts.push_back(operation.outs.size() == 1 ? "out=" + outs : fmt::format("out=[{}]", outs));
    }
    std::optional<ir::Annotation> annotation =
        operation.annotations.empty() ? std::nullopt : operation.annotations.front();
    if (operation.weight != nullptr) {
      parts.push_back(weight(*operation.weight));
      annotation = ir::Annotation::of(operation.result()->type);
    }
    return fmt::format("{}{}({}){}", operation.info().name,
                       operation.callee != nullptr ? " @" + operation.callee->name() : "",
                       joined(parts), annotation ? " : " + type(*annotation) : "");
  }

  // Defines the arguments of the loop's blocks.
  std::string loop_head(const ir::Operation& loop) {
    const ir::Block& first = *loop.blocks.front();
    std::string head(ir::info(loop.get<bool>("streams") ? Opcode::stream_for : loop.opcode).name);
    if (loop.opcode == Opcode::for_) {
      head += fmt::format(" {} in range({})", define(*first.arguments.front()),
                          joined(operands(std::span(loop.operands).first(3))));
    }
    Parts carried;
    for (std::size_t position = 0; position < first.carried().size(); ++position) {
      std::string text = define(*first.carried()[position]);
      renamed_[loop.blocks.back()->carried()[position]] = text.substr(1);
      if (const auto declared =
              position < loop.annotations.size() ? loop.annotations[position] : std::nullopt) {
        text += ": " + type(*declared);
      }
      carried.push_back(fmt::format("{} = {}", text, operand(*loop.initial_values()[position])));
    }
    return carried.empty() ? head : fmt::format("{} carry({})", head, joined(carried));
  }

  void region(const ir::Operation& operation) {
    const std::size_t start = text_.size();
    const std::size_t outer = defined_.size();
    if (operation.is_loop()) {
      text_ += loop_head(operation);
    } else if (operation.opcode == Opcode::if_) {
      text_ += "if " + operand(*operation.operands.front());
    } else {
      const bool is_bare = operation.outs.empty() && operation.attributes.empty();
      text_ += is_bare ? std::string(operation.info().name) : call(operation);
    }
    text_ += ' ';
    block(*operation.blocks.front());
    const ir::Block& last = *operation.blocks.back();
    if (operation.opcode == Opcode::while_ ||
        (operation.opcode == Opcode::if_ &&
         (last.operations.size() > 1 || !operation.results.empty()))) {
      text_ += operation.opcode == Opcode::while_ ? " do " : " else ";
      block(last);
    }
    forget_since(outer);
    // The results come into sight only now, so the blocks may use their names.
    Parts results;
    for (const ir::Value* result : operation.results) {
      results.push_back(define(*result));
    }
    text_.insert(start, results.empty() ? "" : joined(results) + " = ");
  }

  void block(const ir::Block& block) {
    const std::size_t outer = defined_.size();
    const auto depth = static_cast<std::size_t>(block.depth);
    text_ += "{\n";
    for (const ir::Operation* operation : block.operations) {
      if (operation->opcode == Opcode::yield && operation->operands.empty()) {
        continue;
      }
      text_.append(2 * depth + 2, ' ');
      if (operation == &block.terminator()) {
        text_ += operation->info().name;
        text_ += operation->operands.empty() ? "" : " " + joined(operands(operation->operands));
      } else if (operation->blocks.empty()) {
        text_ += line(*operation);
      } else {
        region(*operation);
      }
      text_ += '\n';
    }
    text_.append(2 * depth, ' ') += '}';
    forget_since(outer);
  }

  const ir::Function& function_;
  PlaceWeight place_weight_;
  std::string text_;
  std::unordered_set<std::string> in_sight_;
  std::vector<std::string> defined_;
  std::unordered_map<std::string, int> suffixes_;
  std::unordered_map<const ir::Value*, std::string> renamed_;
};

}  // namespace

std::string print(const ir::Function& function, const PlaceWeight& place_weight) {
  return Printer(function, place_weight).function();
}

std::string print(const ir::Function& function, const ir::Operation& operation) {
  return Printer(function, {}).line(operation);
}

}  // namespace hostjit::text
