#include "text/term_parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace hostjit::text {
namespace {

using Kind = Token::Kind;

bool is_float_literal(const Token& token) {
  return token.kind == Kind::real || token.is("inf") || token.is("nan");
}

bool is_arithmetic(const Token& token) {
  return token.is("+") || token.is("-") || token.is("*") || token.is("/");
}

// `B/2` may well be meant to round down, but `1/2` and `1/B` are not.
bool is_fraction(ir::Size dividend, ir::Size divisor, bool starts_with_one) {
  return dividend.is_constant() && divisor.is_constant()
             ? *dividend.constant() % *divisor.constant() != 0
             : dividend == 1 && starts_with_one;
}

// For the names that NumPy, PyTorch and C give dtypes.
std::string dtype_hint(std::string_view word) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 14> names{
      {{"float32", "f32"},
       {"float", "f32"},
       {"float64", "f64"},
       {"double", "f64"},
       {"float16", "f16"},
       {"half", "f16"},
       {"bfloat16", "bf16"},
       {"int8", "i8"},
       {"uint8", "u8"},
       {"int32", "i32"},
       {"int", "i32"},
       {"int64", "i64"},
       {"long", "i64"},
       {"boolean", "bool"}}};
  std::string lower(word);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto* found = std::ranges::find_if(
      names, [&](const auto& name) { return name.first == lower || name.second == lower; });
  return found != names.end() ? fmt::format(" ({} is written {})", word, found->second) : "";
}

// The printer spends at most a bracket and a minus sign on each level of a size, so whatever it
// writes is within this.
constexpr int max_brackets = 2 * ir::max_size_depth;

// Bounds the parser's recursion.
class Nested {
 public:
  Nested(int& depth, const Lexer& lexer) : depth_(depth) {
    if (++depth_ > max_brackets) {
      lexer.fail(lexer.peek().location,
                 fmt::format("brackets nest more than {} deep", max_brackets));
    }
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

}  // namespace

void TermParser::list(std::string_view close, const std::function<void()>& item) {
  while (!lexer_.accept(close)) {
    item();
    if (!lexer_.accept(",") && !lexer_.peek().is(close)) {
      lexer_.unexpected(fmt::format("',' or '{}'", close));
    }
  }
}

const ir::Value* TermParser::value() {
  const Token token = lexer_.expect(Kind::value, "a value, such as %x");
  const ir::Value* found = lookup_(token.text);
  if (found == nullptr) {
    lexer_.fail(token.location,
                fmt::format("%{} is not defined, or is out of sight here", token.text));
  }
  return found;
}

void TermParser::refuse_fraction(ir::Location location) const {
  lexer_.fail(location,
              "this / divides integers, and rounds down, but a float is wanted here: write a "
              "number such as 0.5, or use div; floordiv rounds down on purpose");
}

const ir::Value* TermParser::operand() {
  fraction_.reset();
  if (lexer_.peek().kind == Kind::value && !is_arithmetic(lexer_.peek_further())) {
    return value();
  }
  const std::optional<ir::Immediate> literal = float_or_bool();
  return builder_.immediate(literal ? *literal : size());
}

std::optional<ir::Immediate> TermParser::float_or_bool() {
  if (lexer_.peek().is("true") || lexer_.peek().is("false")) {
    return lexer_.take().is("true");
  }
  if (!is_float_literal(lexer_.peek().is("-") ? lexer_.peek_further() : lexer_.peek())) {
    return std::nullopt;
  }
  const bool negative = lexer_.accept("-");
  const Token token = lexer_.take();
  double number = 0;
  if (std::from_chars(token.text.begin(), token.text.end(), number).ec != std::errc()) {
    lexer_.fail(token.location, "this number is beyond the range of f64");
  }
  return negative ? -number : number;
}

std::int64_t TermParser::integer(bool negative) {
  const Token token = lexer_.expect(Kind::integer, "an integer");
  const std::string digits = fmt::format("{}{}", negative ? "-" : "", token.text);
  std::int64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    lexer_.fail(token.location, "this integer overflows 64 bits");
  }
  return number;
}

std::vector<std::int64_t> TermParser::numbers(std::vector<Number>& into) {
  if (lexer_.accept("[")) {
    const Nested nested(nesting_, lexer_);
    std::vector<std::int64_t> shape;
    std::int64_t count = 0;
    list("]", [&] {
      const ir::Location location = lexer_.peek().location;
      const std::vector<std::int64_t> inner = numbers(into);
      if (count++ > 0 && inner != shape) {
        lexer_.fail(location, fmt::format("this has the shape [{}], but the one before it has [{}]",
                                          fmt::join(inner, ", "), fmt::join(shape, ", ")));
      }
      shape = inner;
    });
    shape.insert(shape.begin(), count);
    return shape;
  }
  if (const std::optional<ir::Immediate> literal = float_or_bool()) {
    const auto* real = std::get_if<double>(&*literal);
    into.push_back(real != nullptr ? Number(*real) : Number(std::get<bool>(*literal)));
  } else {
    into.emplace_back(integer(lexer_.accept("-")));
  }
  return {};
}

ir::Size TermParser::size() {
  return builder_.located(lexer_.peek().location, [&] {
    std::vector<ir::Size> terms{term()};
    while (lexer_.peek().is("+") || lexer_.peek().is("-")) {
      const bool adds = lexer_.take().is("+");
      terms.push_back(adds ? term() : 0 - term());
    }
    return terms.size() == 1 ? terms.front() : sum(terms);
  });
}

ir::Size TermParser::term() {
  const bool starts_with_one = lexer_.peek().kind == Kind::integer && lexer_.peek().text == "1";
  ir::Size product = factor();
  while (lexer_.peek().is("*") || lexer_.peek().is("/")) {
    const Token sign = lexer_.take();
    const ir::Size next = factor();
    const ir::Size result = sign.is("*") ? product * next : floor_div(product, next);
    if (sign.is("/") && is_fraction(product, next, starts_with_one)) {
      fraction_ = sign.location;
    }
    product = result;
  }
  return product;
}

ir::Size TermParser::factor() {
  const Nested nested(nesting_, lexer_);
  const Token token = lexer_.peek();
  if (lexer_.accept("-")) {
    return lexer_.peek().kind == Kind::integer ? integer(true) : 0 - factor();
  }
  if (lexer_.accept("(")) {
    const ir::Size inner = size();
    lexer_.expect(")");
    return inner;
  }
  if (token.kind == Kind::integer) {
    return integer(false);
  }
  if (token.kind == Kind::value) {
    return builder_.as_size(*value(), token.location);
  }
  if (token.kind != Kind::word || is_float_literal(token) || token.is("true") ||
      token.is("false")) {
    lexer_.unexpected("a value, an integer or a size");
  }
  return named_factor();
}

ir::Size TermParser::named_factor() {
  const Token word = lexer_.take();
  if (word.is("size") && lexer_.accept("(")) {
    const ir::Value& tensor = *value();
    lexer_.expect(",");
    if (lexer_.accept("dim")) {
      lexer_.expect("=");
    }
    const std::int64_t dim = integer(lexer_.accept("-"));
    lexer_.expect(")");
    const int rank = tensor.type.rank();
    if (dim < -rank || dim >= rank) {
      lexer_.fail(word.location, fmt::format("size names dimension {}, but {}", dim,
                                             builder_.function().describe(tensor)));
    }
    return tensor.type.shape[static_cast<std::size_t>(dim < 0 ? dim + rank : dim)];
  }
  if ((word.is("min") || word.is("max")) && lexer_.accept("(")) {
    ir::Size extreme = size();
    while (lexer_.accept(",")) {
      extreme = word.is("min") ? min(extreme, size()) : max(extreme, size());
    }
    lexer_.expect(")");
    return extreme;
  }
  if (lexer_.peek().is("(")) {
    lexer_.fail(word.location,
                "operations do not nest: give this one a line and a name of its own");
  }
  if (builder_.in_signature()) {
    return builder_.named_symbol(std::string(word.text));
  }
  const std::optional<ir::Size> symbol = builder_.find_symbol(word.text);
  if (!symbol && (word.is("True") || word.is("False"))) {
    lexer_.fail(word.location, "a bool is written true or false");
  }
  if (!symbol) {
    lexer_.fail(word.location, fmt::format("{} is not a size symbol of the parameters", word.text));
  }
  return *symbol;
}

DType TermParser::dtype(std::string_view noun) {
  const Token word = lexer_.peek();
  const std::optional<DType> named =
      word.kind == Kind::word ? dtype_named(word.text) : std::nullopt;
  if (!named) {
    lexer_.unexpected(fmt::format("a {}: one of f32 f64 f16 bf16 i8 u8 i32 i64 bool{}", noun,
                                  dtype_hint(word.text)));
  }
  lexer_.take();
  return *named;
}

ir::Annotation TermParser::type() {
  const Token word = lexer_.peek();
  const DType named = dtype("type");
  ir::Annotation annotation{named, lexer_.accept("[")};
  if (!annotation.is_tensor) {
    if (named != DType::i64 && named != DType::f64 && named != DType::boolean) {
      lexer_.fail(
          word.location,
          fmt::format("a scalar is i64, f64 or bool; a tensor of rank 0 is {}[]", word.text));
    }
    return annotation;
  }
  list("]", [&] {
    if (annotation.shape.size() == max_rank) {
      lexer_.fail(word.location,
                  fmt::format("the rank of this type is over the limit of {}", max_rank));
    }
    annotation.shape.push_back(lexer_.accept("?") ? std::nullopt : std::optional(size()));
  });
  annotation.dense = lexer_.accept("dense");
  return annotation;
}

bool TermParser::at_attribute() const {
  return lexer_.peek().kind == Kind::word && lexer_.peek_further().is("=");
}

void TermParser::attribute(ir::OperationSpec& spec) {
  const Token name = lexer_.expect(Kind::word, "an attribute, such as dim=0");
  lexer_.expect("=");
  if (name.is("out")) {
    if (lexer_.accept("[")) {
      list("]", [&] { spec.outs.push_back(value()); });
    } else {
      spec.outs.push_back(value());
    }
    return;
  }
  const auto wants = [&](ir::AttributeKind kind) {
    return std::ranges::any_of(spec.info().attributes, [&](const ir::AttributeSpec& known) {
      return known.name == name.text && known.kind == kind;
    });
  };
  fraction_.reset();
  ir::AttributeValue parsed = wants(ir::AttributeKind::dtype) ? dtype("dtype") : attribute_value();
  const auto* size = std::get_if<ir::Size>(&parsed);
  if (wants(ir::AttributeKind::real) && size != nullptr && size->is_constant()) {
    if (fraction_) {
      refuse_fraction(*fraction_);
    }
    parsed = static_cast<double>(*size->constant());
  }
  spec.attributes.push_back({std::string(name.text), std::move(parsed)});
}

ir::AttributeValue TermParser::attribute_value() {
  const Token token = lexer_.peek();
  if (token.kind == Kind::string) {
    return lexer_.string_value(lexer_.take());
  }
  if (lexer_.accept("[")) {
    std::vector<ir::Size> sizes;
    list("]", [&] { sizes.push_back(size()); });
    return sizes;
  }
  if (const auto dtype = dtype_named(token.text); dtype && token.kind == Kind::word) {
    lexer_.take();
    return *dtype;
  }
  const std::optional<ir::Immediate> literal = float_or_bool();
  return std::visit([](auto value) { return ir::AttributeValue(value); },
                    literal ? *literal : size());
}

}  // namespace hostjit::text
