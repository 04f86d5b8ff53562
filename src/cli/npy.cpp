// A file is a magic string, the version, the header's length, the header (a Python dict) and data.
#include "npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <vector>

#include "elements.hpp"
#include "files.hpp"
#include "request.hpp"

namespace hostjit::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t data_alignment = 64;

// A dtype of NumPy's.
struct Encoding {
  std::string_view code;
  std::string_view name;
  std::optional<DType> dtype;
  // For the integers that hostjit has no dtype for.
  Exact (*load_foreign)(const std::byte*) = nullptr;

  std::int64_t bytes() const { return code[1] - '0'; }
  Exact load(const std::byte* from) const {
    return dtype ? load_element(*dtype, from) : load_foreign(from);
  }
};

template <typename T>
Exact load_integer(const std::byte* address) {
  return load_as<T>(address);
}

constexpr std::array<Encoding, 12> encodings{{
    {"f2", "float16", DType::f16},
    {"f4", "float32", DType::f32},
    {"f8", "float64", DType::f64},
    {"i1", "int8", DType::i8},
    {"i2", "int16", std::nullopt, load_integer<std::int16_t>},
    {"i4", "int32", DType::i32},
    {"i8", "int64", DType::i64},
    {"u1", "uint8", DType::u8},
    {"u2", "uint16", std::nullopt, load_integer<std::uint16_t>},
    {"u4", "uint32", std::nullopt, load_integer<std::uint32_t>},
    {"u8", "uint64", std::nullopt, load_integer<std::uint64_t>},
    {"b1", "bool", DType::boolean},
}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 11> refused_kinds{{
    {"c8", "complex64"},
    {"c16", "complex128"},
    {"c", "complex"},
    {"f", "longdouble"},
    {"O", "object"},
    {"S", "bytes"},
    {"U", "str"},
    {"V", "void"},
    {"M", "datetime64"},
    {"m", "timedelta64"},
    {"", "unknown"},
}};

// Its spaces mean nothing to a reader, and tell our files from NumPy's, which end with "), }".
constexpr std::string_view header_end = "),   }";

struct Header {
  const Encoding* encoding = nullptr;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;
};

class HeaderParser {
 public:
  HeaderParser(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  Header parse() {
    expect("{");
    while (!take("}")) {
      read_field();
      expect_separator("}");
    }
    skip_space();
    require(rest_.empty(), "its end");
    require(header_.encoding != nullptr && header_.fortran_order && header_.shape,
            "'descr', 'fortran_order' and 'shape'");
    return header_;
  }

 private:
  void read_field() {
    const std::string_view key = read_string();
    expect(":");
    if (key == "descr") {
      read_dtype();
    } else if (key == "fortran_order") {
      header_.fortran_order = take("True");
      require(*header_.fortran_order || take("False"), "True or False");
    } else {
      require(key == "shape", "only 'descr', 'fortran_order' and 'shape'");
      header_.shape = read_shape();
    }
  }

  void read_dtype() {
    if (take("[")) {
      file_.refuse("its dtype is structured; save one field of it");
    }
    const std::string_view description = read_string();
    header_.big_endian = description.starts_with('>');
    const std::string_view code = description.substr(description.find_first_of("<>|=") == 0);
    header_.encoding = std::ranges::find(encodings, code, &Encoding::code);
    if (header_.encoding == encodings.end()) {
      const auto* kind = std::ranges::find_if(
          refused_kinds, [&](const auto& refused) { return code.starts_with(refused.first); });
      file_.refuse(
          fmt::format("its dtype is {} ('{}'), but must be a bool, an integer or a float "
                      "of up to 64 bits",
                      kind->second, description));
    }
  }

  std::vector<std::int64_t> read_shape() {
    std::vector<std::int64_t> shape;
    expect("(");
    while (!take(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      require(error == std::errc() && size >= 0, "a size");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // as Python 2 wrote it
      shape.push_back(size);
      expect_separator(")");
    }
    return shape;
  }

  std::string_view read_string() {
    const bool single = take("'");
    require(single || take("\""), "a string");
    const std::size_t end = rest_.find(single ? '\'' : '"');
    require(end != std::string_view::npos, "a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) { require(take(token), token); }

  void expect_separator(std::string_view closer) {
    require(take(",") || rest_.starts_with(closer), "a comma");
  }

  void require(bool holds, std::string_view expected) const {
    if (!holds) {
      file_.refuse(fmt::format("its header is damaged: expected {}", expected));
    }
  }

  const InputFile& file_;
  std::string_view rest_;
  Header header_;
};

std::string read_part(InputFile& file, std::size_t bytes, std::string_view part) {
  std::string data = file.read(bytes);
  if (data.size() != bytes) {
    file.refuse(
        fmt::format("it is cut short: its {} has {} of {} bytes", part, data.size(), bytes));
  }
  return data;
}

Header read_header(InputFile& file) {
  const std::string start = file.read(magic.size());
  if (start != magic) {
    if ((start + file.read(32)).starts_with("version https://git-lfs.github.com/")) {
      file.refuse("it is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`");
    }
    file.refuse(start.starts_with("PK") ? "it is a zip archive, such as .npz, not a .npy file"
                                        : "it is not a .npy file, such as numpy.save writes");
  }
  const std::string version = read_part(file, 2, "version");
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    file.refuse(fmt::format("its format version is {}.{}, not 1.0, 2.0 or 3.0", major, minor));
  }
  const std::string length = read_part(file, major == 1 ? 2 : 4, "header length");
  std::uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, length.data(), length.size());
  return HeaderParser(file, read_part(file, header_bytes, "header")).parse();
}

// In this machine's byte order.
std::string read_data(InputFile& file, const Header& header, std::span<const std::int64_t> shape) {
  if (shape.size() > max_rank) {
    file.refuse(fmt::format("its rank is {}, but the limit is {}", shape.size(), max_rank));
  }
  const std::int64_t width = header.encoding->bytes();
  std::int64_t bytes = width;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      file.refuse(fmt::format("its shape [{}] overflows 64 bits", fmt::join(shape, ", ")));
    }
  }
  std::string data = read_part(file, std::ranges::count(shape, 0) == 0 ? bytes : 0, "data");
  if (!file.read(1).empty()) {
    file.refuse("it has more data than its shape accounts for");
  }
  for (auto element = data.begin(); header.big_endian && element != data.end(); element += width) {
    std::reverse(element, element + width);
  }
  return data;
}

std::vector<std::int64_t> position_of(std::int64_t offset, std::span<const std::int64_t> shape) {
  std::vector<std::int64_t> position(shape.size());
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    position[dim] = offset % shape[dim];
    offset /= shape[dim];
  }
  return position;
}

std::string value_text(const Encoding& encoding, Exact value) {
  return encoding.dtype ? element_text(*encoding.dtype, value) : fmt::format("{:.0f}", value);
}

Tensor transposed(const Tensor& tensor) {
  const std::vector shape(tensor.shape().rbegin(), tensor.shape().rend());
  const std::vector strides(tensor.strides().rbegin(), tensor.strides().rend());
  return {tensor.dtype(), tensor.data(), shape, strides, tensor.owner()};
}

Tensor widened(const Tensor& dense) {
  Tensor wide = Tensor::empty(DType::f32, dense.shape());
  const std::int64_t count = dense.element_count();
  for (std::int64_t index = 0; index < count; ++index) {
    store_element(DType::f32, address_in(wide, index),
                  load_element(dense.dtype(), address_in(dense, index)));
  }
  return wide;
}

}  // namespace

Tensor read_npy(const std::string& path, const Parameter& parameter) {
  InputFile file(path);
  const Header header = read_header(file);
  const Encoding& encoding = *header.encoding;
  const bool fortran_order = header.fortran_order.value();
  std::vector shape = header.shape.value();
  const std::string data = read_data(file, header, shape);
  const auto* from = reinterpret_cast<const std::byte*>(data.data());

  // Fortran order is the row-major order of the transpose.
  if (fortran_order) {
    std::ranges::reverse(shape);
  }
  const Tensor tensor = Tensor::empty(parameter.dtype, shape);
  // A `bool` is always converted, because NumPy takes any byte but zero for true.
  const bool as_is = encoding.dtype == parameter.dtype && parameter.dtype != DType::boolean;
  if (as_is) {
    std::memcpy(tensor.data(), from, data.size());
  }
  const std::int64_t count = tensor.element_count();
  for (std::int64_t index = 0; !as_is && index < count; ++index) {
    const Exact value = encoding.load(from + index * encoding.bytes());
    if (!store_element(parameter.dtype, address_in(tensor, index), value)) {
      std::vector position = position_of(index, shape);
      if (fortran_order) {
        std::ranges::reverse(position);
      }
      file.refuse(
          fmt::format("%{} is {}, but the file is {}, and {} has no exact value for its {} "
                      "at [{}]; convert it first, with astype",
                      parameter.name, parameter.type, encoding.name, name_of(parameter.dtype),
                      value_text(encoding, value), fmt::join(position, ", ")));
    }
  }
  return fortran_order ? transposed(tensor).clone() : tensor;
}

bool is_written_here(const std::string& path) {
  try {
    InputFile file(path);
    const std::string start = file.read(4096);
    const std::size_t end = start.find('}', magic.size() + 4);
    return start.starts_with(magic) && end != std::string::npos &&
           std::string_view(start).substr(0, end + 1).ends_with(header_end);
  } catch (const InputError&) {
    return false;
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
  if (dense.dtype() == DType::bf16) {
    dense = widened(dense);
  }
  const Encoding& encoding = *std::ranges::find(encodings, dense.dtype(), &Encoding::dtype);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}{}",
                  encoding.bytes() == 1 ? '|' : '<', encoding.code, fmt::join(dense.shape(), ", "),
                  dense.rank() == 1 ? "," : "", header_end);
  std::array<char, 4> version_and_length{1, 0};
  header.append(-(magic.size() + version_and_length.size() + header.size() + 1) % data_alignment,
                ' ');
  header += '\n';
  const auto header_bytes = static_cast<std::uint16_t>(header.size());
  std::memcpy(&version_and_length[2], &header_bytes, sizeof header_bytes);
  const auto data_bytes = static_cast<std::size_t>(dense.element_count() * encoding.bytes());
  write_file(path, {magic,
                    {version_and_length.data(), version_and_length.size()},
                    header,
                    {static_cast<const char*>(dense.data()), data_bytes}});
}

}  // namespace hostjit::cli
