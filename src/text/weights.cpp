#include "text/weights.hpp"

#include <fmt/format.h>

#include <filesystem>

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
  std::shared_ptr<const ir::Weight>& weight = found_[{file, name}];
  if (weight != nullptr) {
    return weight;
  }
  if (file.empty() && !options_.weights.contains(name)) {
    if (auto shared = WeightsAccess::find(options_.store, name)) {
      return shared;
    }
  }
  const NamedTensors* tensors = &options_.weights;
  std::filesystem::path path;
  if (!file.empty()) {
    path = path_of(file);
    if (!files_.contains(file)) {
      files_.emplace(file, read_safetensors(path));
    }
    tensors = &files_.at(file);
  }
  const auto found = tensors->find(name);
  if (found == tensors->end()) {
    throw ProgramError(
        fmt::format("there is no tensor \"{}\" of a known dtype {}", name,
                    file.empty() ? "among the weights given" : "in " + path.string()));
  }
  weight = std::make_shared<ir::Weight>(file.empty() ? found->second.clone() : found->second,
                                        path.string(), name);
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
