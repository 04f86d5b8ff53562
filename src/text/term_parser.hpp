// Reads the parts that operations are made of: sizes, types, operands and attributes.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"
#include "text/lexer.hpp"

namespace hostjit::text {

class TermParser {
 public:
  // Gives the value of that name, or null.
  using Lookup = std::function<const ir::Value*(std::string_view)>;

  TermParser(Lexer& lexer, ir::Builder& builder, Lookup lookup)
      : lexer_(lexer), builder_(builder), lookup_(std::move(lookup)) {}

  const ir::Value* value();
  const ir::Value* operand();
  ir::Size size();
  ir::Annotation type();
  // Numbers, in brackets that may nest. Gives the shape of the nesting.
  std::vector<std::int64_t> numbers(std::vector<Number>& into);

  // Where the last operand has a quotient such as `1/2`, if it does. As a size, that is 0.
  std::optional<ir::Location> fraction() const { return fraction_; }
  [[noreturn]] void refuse_fraction(ir::Location location) const;

  bool at_attribute() const;
  // Reads `name=value`, or `out=`, into `spec`.
  void attribute(ir::OperationSpec& spec);

  // Calls `item` for each of the items before `close`, which commas separate, and takes `close`.
  void list(std::string_view close, const std::function<void()>& item);

 private:
  std::optional<ir::Immediate> float_or_bool();
  DType dtype(std::string_view noun);
  std::int64_t integer(bool negative);
  ir::Size term();
  ir::Size factor();
  ir::Size named_factor();
  ir::AttributeValue attribute_value();

  Lexer& lexer_;
  ir::Builder& builder_;
  Lookup lookup_;
  int nesting_ = 0;
  std::optional<ir::Location> fraction_;
};

}  // namespace hostjit::text
