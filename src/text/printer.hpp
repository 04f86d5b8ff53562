// Writes IR text, one operation a line, which parses back to the same text.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/function.hpp"

namespace hostjit::text {

// Where the text should say that a weight is kept. With neither part, its values are written out.
struct WeightPlace {
  std::string file;
  std::string name;
};
using PlaceWeight = std::function<WeightPlace(const ir::Weight&)>;

// By default a weight is said to be where it came from.
std::string print(const ir::Function& function, const PlaceWeight& place_weight = {});

// One operation without blocks, as its line.
std::string print(const ir::Function& function, const ir::Operation& operation);

}  // namespace hostjit::text
