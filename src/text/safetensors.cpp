// A file is the length of its header in 8 little-endian bytes, the header in JSON, and the data.
#include "text/safetensors.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>
#include <system_error>
#include <vector>

#include "hostjit/error.hpp"

namespace hostjit::text {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::int64_t length_bytes = 8;
constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
constexpr std::size_t data_alignment = 64;
constexpr std::string_view metadata_key = "__metadata__";

// In the order of `DType`.
constexpr std::array<std::string_view, 9> dtype_names{"F32", "F64", "F16", "BF16", "I8",
                                                      "U8",  "I32", "I64", "BOOL"};

// What is wrong, for a caller that knows the file's name to report.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void fail_with_errno() { throw Fault(std::generic_category().message(errno)); }

struct Mapping {
  std::shared_ptr<void> owner;
  std::span<std::byte> bytes;
};

Mapping map_file(const std::filesystem::path& path) {
  // Checked first because opening a pipe would block.
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Fault("it is not a regular file");
  }
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    fail_with_errno();
  }
  if (status.st_size < length_bytes) {
    throw Fault("it is too short to be a safetensors file");
  }
  // Private and writable: a user who writes to a returned constant changes only a copy.
  const auto size = static_cast<std::size_t>(status.st_size);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) {
    fail_with_errno();
  }
  return {std::shared_ptr<void>(start, [size](void* memory) { munmap(memory, size); }),
          {static_cast<std::byte*>(start), size}};
}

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
    throw Fault(fmt::format("'{}' needs \"{}\", a list of non-negative integers", name, key));
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry read_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) {
    throw Fault(fmt::format("'{}' has no dtype", name));
  }
  const std::vector<std::int64_t> offsets = read_counts(name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw Fault(fmt::format("the data_offsets of '{}' are not a start and an end", name));
  }
  Entry entry{name, std::nullopt, read_counts(name, fields, "shape"), offsets[0], offsets[1]};
  const auto* known = std::ranges::find(dtype_names, dtype->get<std::string>());
  if (known != dtype_names.end()) {
    entry.dtype = static_cast<DType>(known - dtype_names.begin());
  }
  return entry;
}

std::vector<Entry> read_entries(std::string_view text) {
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    throw Fault("its header is not a JSON object");
  }
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) {
      entries.push_back(read_entry(name, fields));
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
      throw Fault(fmt::format("'{}' starts at byte {} of the data, but what precedes it ends at {}",
                              entry.name, entry.begin, covered));
    }
    covered = entry.end;
  }
  if (covered != data_bytes) {
    throw Fault(
        fmt::format("its header describes {} bytes of data, but it holds {}", covered, data_bytes));
  }
}

Tensor view_tensor(const Entry& entry, DType dtype, std::span<std::byte> bytes,
                   const std::shared_ptr<void>& owner) {
  if (entry.shape.size() > max_rank) {
    throw Fault(fmt::format("'{}' has rank {}, but the limit is {}", entry.name, entry.shape.size(),
                            max_rank));
  }
  std::int64_t needed = size_of(dtype);
  bool overflows = false;
  for (std::size_t dim = entry.shape.size(); dim-- > 0;) {
    overflows = __builtin_mul_overflow(needed, entry.shape[dim], &needed) || overflows;
  }
  if (overflows || needed != std::ssize(bytes)) {
    throw Fault(fmt::format("'{}' is {}[{}], but has {} bytes", entry.name, name_of(dtype),
                            fmt::join(entry.shape, ", "), bytes.size()));
  }
  if (dtype == DType::boolean &&
      std::ranges::any_of(bytes, [](std::byte value) { return value > std::byte{1}; })) {
    throw Fault(fmt::format("'{}' holds a bool that is neither 0 nor 1", entry.name));
  }
  const Tensor tensor(dtype, bytes.data(), entry.shape, {}, owner);
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(dtype) == 0;
  return aligned ? tensor : tensor.clone();
}

NamedTensors read_tensors(const Mapping& file) {
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.bytes.data(), length_bytes);
  const std::span rest = file.bytes.subspan(length_bytes);
  if (header_bytes > std::min<std::uint64_t>(rest.size(), max_header_bytes)) {
    throw Fault(fmt::format("it is cut short, or not a safetensors file (a header of {} bytes)",
                            header_bytes));
  }
  std::vector entries = read_entries({reinterpret_cast<const char*>(rest.data()), header_bytes});
  const std::span data = rest.subspan(header_bytes);
  check_coverage(entries, std::ssize(data));
  NamedTensors tensors;
  for (const Entry& entry : entries) {
    if (entry.dtype) {
      const std::span bytes = data.subspan(entry.begin, entry.end - entry.begin);
      tensors.emplace(entry.name, view_tensor(entry, *entry.dtype, bytes, file.owner));
    }
  }
  return tensors;
}

using Order = std::vector<const NamedTensors::value_type*>;

std::size_t byte_count(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * size_of(tensor.dtype()));
}

// The format allows no padding between tensors; with the widest dtypes first, all are aligned.
Order widest_first(const NamedTensors& tensors) {
  Order order;
  for (const auto& named : tensors) {
    order.push_back(&named);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* named) { return size_of(named->second.dtype()); });
  return order;
}

std::string make_header(const Order& order) {
  Json header = Json::object();
  std::size_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, tensor] = *named;
    if (name == metadata_key) {
      throw Fault(fmt::format("the format reserves the name '{}'", name));
    }
    if (!tensor.is_dense()) {
      throw Fault(fmt::format("'{}' is not dense", name));
    }
    Json& fields = header[name];
    fields["dtype"] = dtype_names[static_cast<std::size_t>(tensor.dtype())];
    fields["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    fields["data_offsets"] = std::vector{offset, offset + byte_count(tensor)};
    offset += byte_count(tensor);
  }
  try {
    std::string text = header.dump();
    text.append(-(length_bytes + text.size()) % data_alignment, ' ');
    return text;
  } catch (const Json::type_error&) {
    throw Fault("a tensor's name is not UTF-8");
  }
}

void write_new_file(const std::filesystem::path& path, const NamedTensors& tensors) {
  const Order order = widest_first(tensors);
  const std::string header = make_header(order);
  File file(std::fopen(path.c_str(), "wbxe"), std::fclose);
  if (!file) {
    fail_with_errno();
  }
  const auto write = [&](const void* data, std::size_t bytes) {
    if (bytes != 0 && std::fwrite(data, 1, bytes, file.get()) != bytes) {
      fail_with_errno();
    }
  };
  const std::uint64_t header_bytes = header.size();
  write(&header_bytes, length_bytes);
  write(header.data(), header.size());
  for (const auto* named : order) {
    write(named->second.data(), byte_count(named->second));
  }
  if (std::fclose(file.release()) != 0) {
    fail_with_errno();
  }
}

}  // namespace

NamedTensors read_safetensors(const std::filesystem::path& path) {
  try {
    return read_tensors(map_file(path));
  } catch (const Fault& fault) {
    throw ProgramError(fmt::format("cannot read {}: {}", path.string(), fault.what()));
  }
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::filesystem::path draft = path;
  draft += fmt::format(".{}-{:08x}.tmp", getpid(), std::random_device()());
  try {
    write_new_file(draft, tensors);
    if (std::rename(draft.c_str(), path.c_str()) != 0) {
      fail_with_errno();
    }
  } catch (const Fault& fault) {
    std::remove(draft.c_str());
    throw ProgramError(fmt::format("cannot write {}: {}", path.string(), fault.what()));
  }
}

}  // namespace hostjit::text
