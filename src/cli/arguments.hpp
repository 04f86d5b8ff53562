// The arguments of a call, from `--input`, `--dim` and `--seed`.
#pragma once

#include <optional>
#include <vector>

#include "hostjit/program.hpp"
#include "request.hpp"
#include "sizes.hpp"

namespace hostjit::cli {

class Arguments {
 public:
  // Reads what the user gave. Both must outlive this.
  Arguments(const Program& program, const Request& request);

  // The values of size symbols and `i64` parameters that follow from what was given.
  const Sizes& sizes() const { return sizes_; }

  // One for each parameter, with seeded random tensors for those that were not given.
  std::vector<Datum> complete() const;

 private:
  void check_names() const;
  Datum read(const Parameter& parameter, const std::string& text) const;
  void learn_sizes(const Parameter& parameter, const Tensor& tensor);
  void check_no_size_is_negative() const;
  void check_nothing_is_missing() const;
  [[noreturn]] void refuse(const std::string& message) const;

  const Program& program_;
  const Request& request_;
  std::vector<Parameter> parameters_;
  std::vector<std::optional<Datum>> given_;
  Sizes sizes_;
};

}  // namespace hostjit::cli
