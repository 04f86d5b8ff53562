// Reads what follows `extern`: `@f(%x: f32[N], inout %y: f32[N]) -> (f32[N], %y) strided`.
#pragma once

#include <memory>

#include "ir/declaration.hpp"
#include "text/lexer.hpp"

namespace hostjit::text {

// `source` is what the lexer reads.
std::shared_ptr<const ir::Declaration> parse_declaration(Lexer& lexer,
                                                         std::shared_ptr<const ir::Source> source);

}  // namespace hostjit::text
