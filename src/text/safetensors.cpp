// A file is the length of its header in 8 little-endian bytes, the header in JSON, and the data.
#include "text/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <vector>

#include "hostjit/error.hpp"

namespace hostjit::text {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr std::int64_t length_bytes = 8;
constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
constexpr std::size_t data_alignment = 64;
constexpr std::string_view metadata_key = "__metadata__";

struct Entry {
  std::string name;
  std::optional<DType> dtype;
  std::vector<std::int64_t> shape;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

std::vector<std::int64_t> read_counts(const std::string& name, const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= INT64_MAX;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    throw FileError(fmt::format("'{}' needs \"{}\", a list of non-negative integers", name, key));
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry read_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) {
    throw FileError(fmt::format("'{}' has no dtype", name));
  }
  const std::vector<std::int64_t> offsets = read_counts(name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw FileError(fmt::format("the data_offsets of '{}' are not a start and an end", name));
  }
  const auto matches = [&](const auto& each) {
    return each.safetensors_name == dtype->get<std::string>();
  };
  return {name, detail::find_dtype(matches), read_counts(name, fields, "shape"), offsets[0],
          offsets[1]};
}

std::vector<Entry> read_entries(std::string_view text, Metadata* metadata) {
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    throw FileError("its header is not a JSON object");
  }
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) {
      entries.push_back(read_entry(name, fields));
    } else if (metadata != nullptr) {
      for (const auto& [key, value] : fields.items()) {
        metadata->emplace(key, value.is_string() ? value.get<std::string>() : value.dump());
      }
    }
  }
  return entries;
}

// The format wants every byte of the data to belong to exactly one tensor.
void check_coverage(std::vector<Entry>& entries, std::int64_t data_bytes) {
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw FileError(
          fmt::format("'{}' starts at byte {} of the data, but what precedes it ends at {}",
                      entry.name, entry.begin, covered));
    }
    covered = entry.end;
  }
  if (covered != data_bytes) {
    throw FileError(
        fmt::format("its header describes {} bytes of data, but it holds {}", covered, data_bytes));
  }
}

Tensor view_tensor(const Entry& entry, DType dtype, const MappedFile& part) {
  const std::span bytes = part.bytes;
  if (entry.shape.size() > max_rank) {
    throw FileError(fmt::format("'{}' has rank {}, but the limit is {}", entry.name,
                                entry.shape.size(), max_rank));
  }
  std::int64_t needed = size_of(dtype);
  bool overflows = false;
  for (std::size_t dim = entry.shape.size(); dim-- > 0;) {
    overflows = __builtin_mul_overflow(needed, entry.shape[dim], &needed) || overflows;
  }
  if (overflows || needed != std::ssize(bytes)) {
    throw FileError(fmt::format("'{}' is {}[{}], but has {} bytes", entry.name, name_of(dtype),
                                fmt::join(entry.shape, ", "), bytes.size()));
  }
  const Tensor tensor(dtype, bytes.data(), entry.shape, {}, part.owner);
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(dtype) == 0;
  return aligned ? tensor : tensor.clone();
}

using Order = std::vector<const NamedTensors::value_type*>;

std::size_t byte_count(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * size_of(tensor.dtype()));
}

// The format allows no padding between tensors; those whose bytes fill whole cache lines come
// first, and then the widest dtypes, so that all are aligned.
Order aligned_order(const NamedTensors& tensors) {
  Order order;
  for (const auto& named : tensors) {
    order.push_back(&named);
  }
  std::ranges::stable_sort(order, std::greater(), [](const auto* named) {
    return std::pair(byte_count(named->second) % data_alignment == 0,
                     size_of(named->second.dtype()));
  });
  return order;
}

std::string make_header(const Order& order, const Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) {
    header[metadata_key] = metadata;
  }
  std::size_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, tensor] = *named;
    if (name == metadata_key) {
      throw FileError(fmt::format("the format reserves the name '{}'", name));
    }
    if (!tensor.is_dense()) {
      throw FileError(fmt::format("'{}' is not dense", name));
    }
    Json& fields = header[name];
    fields["dtype"] = detail::info(tensor.dtype()).safetensors_name;
    fields["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    fields["data_offsets"] = std::vector{offset, offset + byte_count(tensor)};
    offset += byte_count(tensor);
  }
  try {
    std::string text = header.dump();
    text.append(-(length_bytes + text.size()) % data_alignment, ' ');
    return text;
  } catch (const Json::type_error&) {
    throw FileError("a tensor's name is not UTF-8");
  }
}

}  // namespace

std::string_view header_of(const MappedFile& file) {
  refuse_lfs_pointer(file.text());
  if (std::ssize(file.bytes) < length_bytes) {
    throw FileError("it is too short to be a safetensors file");
  }
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.bytes.data(), length_bytes);
  const std::span rest = file.bytes.subspan(length_bytes);
  if (header_bytes > std::min<std::uint64_t>(rest.size(), max_header_bytes)) {
    throw FileError(fmt::format("it is cut short, or not a safetensors file (a header of {} bytes)",
                                header_bytes));
  }
  return file.text().substr(0, length_bytes + header_bytes);
}

NamedTensors read_safetensors(const MappedFile& file, Metadata* metadata) {
  const std::string_view header = header_of(file);
  std::vector entries = read_entries(header.substr(length_bytes), metadata);
  const std::span data = file.bytes.subspan(header.size());
  check_coverage(entries, std::ssize(data));
  NamedTensors tensors;
  for (const Entry& entry : entries) {
    if (entry.dtype) {
      const MappedFile part = file.part(data.subspan(entry.begin, entry.end - entry.begin));
      tensors.emplace(entry.name, view_tensor(entry, *entry.dtype, part));
    }
  }
  return tensors;
}

NamedTensors read_safetensors(const std::filesystem::path& path, Metadata* metadata) {
  try {
    return read_safetensors(map_file(path), metadata);
  } catch (const FileError& error) {
    throw ProgramError(fmt::format("cannot read {}: {}", path.string(), error.what()));
  }
}

std::map<std::string, std::string> read_shard_index(const std::filesystem::path& path) {
  try {
    const MappedFile file = map_file(path);
    refuse_lfs_pointer(file.text());
    return Json::parse(file.text()).at("weight_map");
  } catch (const FileError& error) {
    throw ProgramError(fmt::format("cannot read {}: {}", path.string(), error.what()));
  } catch (const Json::exception& error) {
    throw ProgramError(fmt::format(
        "cannot read {}: an index of shards is JSON with a \"weight_map\" of names ({})",
        path.string(), error.what()));
  }
}

std::string safetensors_header(const NamedTensors& tensors, const Metadata& metadata) {
  const std::string header = make_header(aligned_order(tensors), metadata);
  const std::uint64_t header_bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&header_bytes), length_bytes) + header;
}

void write_safetensors(const DraftFile& file, const NamedTensors& tensors,
                       const Metadata& metadata) {
  file.write(safetensors_header(tensors, metadata));
  for (const auto* named : aligned_order(tensors)) {
    file.write({static_cast<const char*>(named->second.data()), byte_count(named->second)});
  }
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  try {
    DraftFile draft(path);
    write_safetensors(draft, tensors);
    draft.rename(path);
  } catch (const FileError& error) {
    throw ProgramError(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
}

}  // namespace hostjit::text
