#include "text/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/panels.hpp"
#include "hostjit/error.hpp"

namespace hostjit {

struct WeightsAccess {
  static std::shared_ptr<const ir::Weight> find(const Weights& store, const std::string& name) {
    const auto found = store.entries_.find(name);
    return found != store.entries_.end() ? found->second.weight : nullptr;
  }
};

}  // namespace hostjit

namespace hostjit::text {
namespace {

long double exactly(const Number& number) {
  return std::visit([](auto value) { return static_cast<long double>(value); }, number);
}

bool is_index(const std::string& file) { return file.ends_with("index.json"); }

}  // namespace

NamedWeights weights_in(const NamedTensors& tensors, const Metadata& metadata,
                        const std::filesystem::path& path) {
  NamedWeights weights;
  for (const auto& [name, tensor] : tensors) {
    const auto panels = metadata.find(std::string(panels_key) + name);
    if (panels == metadata.end()) {
      weights[name] = std::make_shared<ir::Weight>(tensor, path.string(), name);
      continue;
    }
    int dim = -1;
    std::int64_t size = 0;
    std::istringstream(panels->second) >> dim >> size;
    if ((dim != 0 && dim != 1) || size < 1 || !is_float(tensor.dtype()) || tensor.rank() != 3 ||
        tensor.element_count() == 0 ||
        !std::ranges::equal(tensor.shape(),
                            packed_shape(tensor.dtype(), size, tensor.shape()[1]))) {
      throw ProgramError(
          fmt::format("cannot read {}: \"{}\" is not the panels that its metadata describes",
                      path.string(), name));
    }
    weights[name] = std::make_shared<ir::Weight>(tensor, dim, size, path.string(), name);
  }
  return weights;
}

std::filesystem::path WeightFinder::path_of(const std::string& file) const {
  return std::filesystem::absolute(std::filesystem::path(options_.file_name).parent_path() / file);
}

std::string WeightFinder::shard_of(const std::string& index, const std::string& name) {
  if (!indexes_.contains(index)) {
    indexes_.emplace(index, read_shard_index(path_of(index)));
  }
  const auto& shards = indexes_.at(index);
  if (!shards.contains(name)) {
    throw ProgramError(
        fmt::format("there is no tensor \"{}\" in {}", name, path_of(index).string()));
  }
  if (shards.at(name).empty() || is_index(shards.at(name))) {
    throw ProgramError(fmt::format("{} puts \"{}\" in \"{}\", which is no safetensors file",
                                   path_of(index).string(), name, shards.at(name)));
  }
  return std::filesystem::path(index).parent_path() / shards.at(name);
}

std::shared_ptr<const ir::Weight> WeightFinder::named(const std::string& file,
                                                      const std::string& name) {
  if (is_index(file)) {
    return named(shard_of(file, name), name);
  }
  if (!file.empty() && !files_.contains(file)) {
    Metadata metadata;
    const NamedTensors tensors = read_safetensors(path_of(file), &metadata);
    files_.emplace(file, weights_in(tensors, metadata, path_of(file)));
  }
  std::shared_ptr<const ir::Weight>& weight = (file.empty() ? given_ : files_.at(file))[name];
  if (weight == nullptr && file.empty()) {
    const auto given = options_.weights.find(name);
    weight = given != options_.weights.end()
                 ? std::make_shared<ir::Weight>(given->second.clone(), "", name)
                 : WeightsAccess::find(options_.store, name);
  }
  if (weight == nullptr) {
    throw ProgramError(
        fmt::format("there is no tensor \"{}\" of a known dtype {}", name,
                    file.empty() ? "among the weights given" : "in " + path_of(file).string()));
  }
  return weight;
}

std::shared_ptr<const ir::Weight> inline_weight(const InlineValues& values,
                                                const ir::Annotation& type) {
  std::vector<std::int64_t> shape;
  for (const std::optional<ir::Size>& size : type.shape) {
    shape.push_back(size.value_or(-1).constant().value_or(-1));
    if (shape.back() < 0) {
      throw ProgramError("the sizes of a constant must be integers that are not negative");
    }
  }
  const std::int64_t count = Tensor(type.dtype, nullptr, shape).element_count();
  if (count != std::ssize(values.numbers)) {
    throw ProgramError(fmt::format("this constant has {} values, but its type has {} elements",
                                   values.numbers.size(), count));
  }
  if (values.shape.size() > 1 && values.shape != shape) {
    throw ProgramError(fmt::format("these values nest as [{}], but the type's shape is [{}]",
                                   fmt::join(values.shape, ", "), fmt::join(shape, ", ")));
  }
  const Tensor tensor = Tensor::empty(type.dtype, shape);
  auto* element = static_cast<std::byte*>(tensor.data());
  for (const Number& value : values.numbers) {
    write_element(type.dtype, element, value);
    if (!is_float(type.dtype) && exactly(read_element(type.dtype, element)) != exactly(value)) {
      throw ProgramError(
          fmt::format("{} cannot hold the value {}", name_of(type.dtype),
                      std::visit([](auto each) { return fmt::to_string(each); }, value)));
    }
    element += size_of(type.dtype);
  }
  return std::make_shared<ir::Weight>(tensor);
}

}  // namespace hostjit::text
