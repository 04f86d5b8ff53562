#include "engine/external_kernel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <limits>

#include "hostjit/error.hpp"
#include "runtime/caller.hpp"

namespace hostjit {
namespace {

namespace cuda = runtime::cuda;

// Names, directives and single marks, without comments and strings.
std::vector<std::string_view> tokens_of(std::string_view ptx) {
  const auto in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$'; };
  std::vector<std::string_view> tokens;
  while (!ptx.empty()) {
    std::size_t length = 1;
    if (ptx.starts_with("//") || ptx.starts_with('"')) {
      length = ptx.find(ptx[0] == '"' ? '"' : '\n', 1);
      length += length != std::string_view::npos ? 1 : 0;
    } else if (ptx.starts_with("/*")) {
      length = std::min(ptx.find("*/", 2), ptx.size()) + 2;
    } else if (std::isspace(static_cast<unsigned char>(ptx[0])) == 0) {
      if (ptx[0] == '.' || in_word(ptx[0])) {
        length = std::find_if_not(ptx.begin() + 1, ptx.end(), in_word) - ptx.begin();
      }
      tokens.push_back(ptx.substr(0, length));
    }
    ptx.remove_prefix(std::min(length, ptx.size()));
  }
  return tokens;
}

// The type of each of the entry's parameters, such as ".u64"; "[" for an array.
std::vector<std::string_view> parameter_types(std::string_view ptx, std::string_view entry) {
  const std::vector<std::string_view> tokens = tokens_of(ptx);
  const auto head = std::ranges::search(tokens, std::array<std::string_view, 2>{".entry", entry});
  if (head.empty()) {
    throw Error(fmt::format("its PTX has no .entry {}", entry));
  }
  std::vector<std::string_view> types;
  for (auto token = head.end(); token != tokens.end() && *token != ")" && *token != "{"; ++token) {
    const bool is_type = token->size() > 2 && token->front() == '.' &&
                         std::isdigit(static_cast<unsigned char>((*token)[2])) != 0;
    if (*token == ".param") {
      types.emplace_back();
    } else if (!types.empty() && (is_type || *token == "[")) {
      types.back() = *token;
    }
  }
  return types;
}

// The width of a PTX parameter that can take such a value.
std::optional<int> width_for(const ir::Annotation& declared, std::string_view type) {
  const bool is_real = !declared.is_tensor && declared.dtype == DType::f64;
  const int least = declared.is_tensor ? 64 : is_real ? 32 : 8;
  for (const char kind : std::string_view(is_real ? "fb" : "usb")) {
    for (int bits = least; bits <= 64; bits *= 2) {
      if (type == fmt::format(".{}{}", kind, bits)) {
        return bits;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

LoadedKernel::LoadedKernel(cuda::Gpu& gpu, const ExternalKernel& kernel,
                           const ir::Declaration& declaration) {
  std::vector<std::pair<std::string, const ir::Annotation*>> passed;
  passed.reserve(declaration.parameters().size() + declaration.results.size());
  for (const ir::Parameter& parameter : declaration.parameters()) {
    passed.emplace_back("%" + parameter.value->name, &parameter.declared);
  }
  for (const ir::Declaration::Result& result : declaration.results) {
    if (result.is_new_tensor()) {
      passed.emplace_back("a result", &result.type);
    }
  }
  const std::string& entry = kernel.entry.empty() ? declaration.name() : kernel.entry;
  const std::vector<std::string_view> types = parameter_types(kernel.ptx, entry);
  if (types.size() != passed.size()) {
    throw Error(fmt::format("its PTX has {} parameters, but the declaration passes {}",
                            types.size(), passed.size()));
  }
  for (const auto& [name, declared] : passed) {
    const std::string_view type = types[slots_.size()];
    const std::optional<int> bits = width_for(*declared, type);
    if (!bits) {
      throw Error(fmt::format("parameter {} of its PTX is {}, which cannot take {}: {}",
                              slots_.size(), type == "[" ? "an array" : type, name,
                              declaration.signature->to_string(*declared)));
    }
    slots_.push_back({name, !declared->is_tensor && declared->dtype == DType::f64, *bits});
  }
  const cuda::Gpu::Scope scope(gpu);
  function_ = module_.emplace(gpu, kernel.ptx).function(entry);
}

// The driver reads a parameter's low bytes, which come first.
std::int64_t LoadedKernel::narrowed(const Slot& slot, std::int64_t word) {
  static_assert(std::endian::native == std::endian::little);
  if (slot.bits == 64) {
    return word;
  }
  if (slot.is_real) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(word)));
  }
  // Compilers declare an `int` as `.u32`, so the type does not tell whether it is signed.
  const std::int64_t range = std::int64_t{1} << slot.bits;
  if (word < -range / 2 || word >= range) {
    throw Error(fmt::format("{} is {}, which does not fit the {} bits that its PTX declares",
                            slot.name, word, slot.bits));
  }
  return word;
}

// Past 48 KiB, static memory included, a kernel must be allowed what it takes. The allowance is
// shared by all callers, and so only grows.
void LoadedKernel::allow_shared_bytes(unsigned bytes) {
  const std::scoped_lock lock(allowing_);
  if (bytes > allowed_shared_bytes_) {
    cuda::driver().set_function_attribute(function_, cuda::function_max_dynamic_shared_bytes,
                                          static_cast<int>(bytes));
    allowed_shared_bytes_ = bytes;
  }
}

void LoadedKernel::launch(cuda::Queue& queue, const std::int64_t* words) {
  const std::span given(words, runtime::launch_words);
  if (std::ranges::count(given.first(3), 0) > 0) {
    return;
  }
  if (std::ranges::max(given) > std::numeric_limits<int>::max()) {
    throw Error(fmt::format("no GPU takes grid=[{}], block=[{}], shared={}",
                            fmt::join(given.first(3), ", "), fmt::join(given.subspan(3, 3), ", "),
                            given.back()));
  }
  std::array<unsigned, runtime::launch_words> sizes{};
  std::ranges::transform(given, sizes.begin(),
                         [](std::int64_t size) { return static_cast<unsigned>(size); });
  std::vector<std::int64_t> values(slots_.size());
  std::vector<void*> addresses(slots_.size());
  for (std::size_t position = 0; position < slots_.size(); ++position) {
    values[position] = narrowed(slots_[position], words[runtime::launch_words + position]);
    addresses[position] = &values[position];
  }
  allow_shared_bytes(sizes[6]);
  cuda::driver().launch(function_, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5],
                        sizes[6], queue.stream_for_launch(), addresses.data(), nullptr);
}

}  // namespace hostjit
