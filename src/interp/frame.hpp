// The values and size symbols of one interpreted call.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::interp {

bool holds(const ir::Requirement& requirement, std::int64_t left, std::int64_t right);

class Frame {
 public:
  explicit Frame(const ir::Function& function);

  // Sets the value, and the symbols that are bound to it.
  void define(const ir::Value& value, Datum datum);
  // Throws `std::logic_error` unless the value is as its inferred type says.
  void check_type(const ir::Value& value) const;

  Datum get(const ir::Value& value) const;
  std::int64_t value_of(ir::Size size) const;
  // The whole message, with its place, unless the requirement holds.
  std::optional<std::string> violation(const ir::Requirement& requirement) const;

  // A copy with each tensor replaced by what `borrow` makes of it.
  Frame lent(const std::function<Tensor(const Tensor&)>& borrow) const;

  // Lets go of the tensors that nothing reads after `operation`.
  void drop_after(const ir::Operation& operation);

 private:
  const ir::Function& function_;
  std::vector<Datum> data_;
  std::vector<std::optional<std::int64_t>> symbols_;
  std::vector<ir::Values> last_used_by_;
};

}  // namespace hostjit::interp
