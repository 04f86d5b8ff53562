// Reads and writes the safetensors files that hold a program's weights.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "base/files.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit::text {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;
using Metadata = std::map<std::string, std::string>;

// The tensors are dense, aligned to their dtype, and keep their memory alive. Those of dtypes that
// hostjit lacks are left out. A missing or damaged file is a `ProgramError` that names it.
NamedTensors read_safetensors(const std::filesystem::path& path, Metadata* metadata = nullptr);

// From a sharded checkpoint's `model.safetensors.index.json`: the file of each tensor.
std::map<std::string, std::string> read_shard_index(const std::filesystem::path& path);

// The tensors must be dense. Replaces the file in one step, so that readers of the old one are
// safe.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

// The same on files that are open. These throw `FileError`.
NamedTensors read_safetensors(const MappedFile& file, Metadata* metadata = nullptr);
// All that the file has before the tensors' bytes.
std::string_view header_of(const MappedFile& file);
void write_safetensors(const DraftFile& file, const NamedTensors& tensors,
                       const Metadata& metadata = {});
// The header that such a file gets.
std::string safetensors_header(const NamedTensors& tensors, const Metadata& metadata);

}  // namespace hostjit::text
