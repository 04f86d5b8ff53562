// Finds the values of the constants that a text names or spells out.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hostjit/program.hpp"
#include "ir/function.hpp"
#include "text/safetensors.hpp"

namespace hostjit::text {

using NamedWeights = std::map<std::string, std::shared_ptr<const ir::Weight>>;
// By the names that IR text gives the files.
using WeightFiles = std::map<std::string, NamedWeights>;

// A matrix is stored as its panels where the file's metadata has an entry such as
// "hostjit.panels.NAME": "0 49152", the dimension that is cut into panels and its size.
inline constexpr std::string_view panels_key = "hostjit.panels.";
NamedWeights weights_in(const NamedTensors& tensors, const Metadata& metadata,
                        const std::filesystem::path& path);

// Each function throws a `ProgramError` without a place.
class WeightFinder {
 public:
  WeightFinder(const ParseOptions& options, WeightFiles opened)
      : options_(options), files_(std::move(opened)) {}

  // The same file and name give the same weight. With no file, it is one of the caller's.
  std::shared_ptr<const ir::Weight> named(const std::string& file, const std::string& name);

 private:
  // Absolute, so that the program still finds it when printed and read somewhere else.
  std::filesystem::path path_of(const std::string& file) const;
  std::string shard_of(const std::string& index, const std::string& name);

  const ParseOptions& options_;
  WeightFiles files_;
  std::map<std::string, std::map<std::string, std::string>> indexes_;
  NamedWeights given_;
};

// What `values=` spells out.
struct InlineValues {
  std::vector<Number> numbers;
  std::vector<std::int64_t> shape;  // of its brackets
};

std::shared_ptr<const ir::Weight> inline_weight(const InlineValues& values,
                                                const ir::Annotation& type);

}  // namespace hostjit::text
