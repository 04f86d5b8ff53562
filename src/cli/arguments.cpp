#include "arguments.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <random>

#include "elements.hpp"
#include "npy.hpp"

namespace hostjit::cli {
namespace {

using Words = std::vector<std::string>;

bool contains(const Words& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

void add_once(Words& words, const std::string& word) {
  if (!contains(words, word)) {
    words.push_back(word);
  }
}

std::string listed(const Words& words) {
  return words.empty() ? "none" : fmt::to_string(fmt::join(words, ", "));
}

bool equal_in_any_case(const std::string& text, const char* word) {
  return strcasecmp(text.c_str(), word) == 0;
}

template <typename T>
std::optional<Datum> parse_number(std::string_view text) {
  text.remove_prefix(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    return std::nullopt;
  }
  return value;
}

std::optional<Datum> parse_scalar(DType dtype, const std::string& text) {
  if (dtype != DType::boolean) {
    return dtype == DType::i64 ? parse_number<std::int64_t>(text) : parse_number<double>(text);
  }
  const bool is_true = equal_in_any_case(text, "true") || text == "1";
  if (is_true || equal_in_any_case(text, "false") || text == "0") {
    return is_true;
  }
  return std::nullopt;
}

Datum scalar_in(const Tensor& tensor) {
  const std::byte* element = address_in(tensor, 0);
  if (tensor.dtype() == DType::boolean) {
    return load_as<bool>(element);
  }
  return tensor.dtype() == DType::i64 ? Datum(load_as<std::int64_t>(element))
                                      : Datum(load_as<double>(element));
}

// Floats are uniform in [-1, 1). The rest are 0 or 1, which index any table of two rows, and each
// row starts with 1, so that no row of a mask is empty.
Tensor random_tensor(DType dtype, std::span<const std::int64_t> shape, std::mt19937& random) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const bool is_float =
      dtype == DType::f32 || dtype == DType::f64 || dtype == DType::f16 || dtype == DType::bf16;
  const std::int64_t count = tensor.element_count();
  const std::int64_t row = shape.empty() ? 1 : shape.back();
  for (std::int64_t index = 0; index < count; ++index) {
    // Not a standard distribution: those differ from one library to the next.
    const double uniform = static_cast<double>(random() >> 8) * 0x1p-23 - 1;
    const double bit = index % row == 0 || uniform < 0 ? 1 : 0;
    store_element(dtype, address_in(tensor, index), is_float ? uniform : bit);
  }
  return tensor;
}

}  // namespace

Arguments::Arguments(const Program& program, const Request& request)
    : program_(program),
      request_(request),
      parameters_(program.parameters()),
      given_(parameters_.size()),
      sizes_(request.dims) {
  check_names();
  std::vector<std::pair<Parameter, Tensor>> tensors;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    if (const auto text = request.inputs.find(parameter.name); text != request.inputs.end()) {
      const Datum& datum = given_[index].emplace(read(parameter, text->second));
      if (const auto* integer = std::get_if<std::int64_t>(&datum)) {
        sizes_['%' + parameter.name] = *integer;
      } else if (const auto* tensor = std::get_if<Tensor>(&datum)) {
        tensors.emplace_back(parameter, *tensor);
      }
    }
  }
  // One symbol's value may reveal another's, as in `f32[B + N, N]`.
  std::size_t known = 0;
  do {
    known = sizes_.size();
    for (const auto& [parameter, tensor] : tensors) {
      learn_sizes(parameter, tensor);
    }
  } while (sizes_.size() != known);
  check_no_size_is_negative();
}

void Arguments::check_names() const {
  Words names;
  Words symbols;
  for (const Parameter& parameter : parameters_) {
    names.push_back(parameter.name);
    for (const std::string& size : size_texts(parameter.type)) {
      for (const std::string& symbol : symbols_in(size)) {
        add_once(symbols, symbol);
      }
    }
  }
  for (const auto& [name, text] : request_.inputs) {
    if (!contains(names, name)) {
      refuse(fmt::format("--input {0}: {0} is not a parameter (they are: {1}){2}", name,
                         listed(names), contains(symbols, name) ? "; use --dim" : ""));
    }
  }
  for (const auto& [name, size] : request_.dims) {
    if (!contains(symbols, name)) {
      refuse(fmt::format("--dim {0}: {0} is not a size symbol (they are: {1}){2}", name,
                         listed(symbols), contains(names, name) ? "; use --input" : ""));
    }
  }
}

Datum Arguments::read(const Parameter& parameter, const std::string& text) const {
  const bool names_npy = text.size() > 4 && equal_in_any_case(text.substr(text.size() - 4), ".npy");
  if (!parameter.is_tensor && !names_npy) {
    const std::optional scalar = parse_scalar(parameter.dtype, text);
    if (!scalar) {
      refuse(fmt::format("%{} is {}, but '{}' is not", parameter.name, parameter.type, text));
    }
    return *scalar;
  }
  if (parse_scalar(DType::f64, text) && !std::filesystem::exists(text)) {
    refuse(fmt::format("%{} is {}, and needs a .npy file, not the number {}", parameter.name,
                       parameter.type, text));
  }
  const Tensor tensor = read_npy(text, parameter);
  const std::size_t rank = size_texts(parameter.type).size();
  if (tensor.rank() != rank) {
    throw InputError(
        text, fmt::format("%{} is {}, of rank {}, but the file holds {}, of rank {}",
                          parameter.name, parameter.type, rank, type_text(tensor), tensor.rank()));
  }
  return parameter.is_tensor ? tensor : scalar_in(tensor);
}

// A size that depends on no `--dim` is left for the call to check, with its place in the program.
void Arguments::learn_sizes(const Parameter& parameter, const Tensor& tensor) {
  const Words texts = size_texts(parameter.type);
  for (std::size_t dim = 0; dim < texts.size(); ++dim) {
    const std::optional linear = linear_size(texts[dim], sizes_);
    if (!linear) {
      continue;
    }
    const std::int64_t actual = tensor.shape()[dim];
    const auto refuse_shape = [&](const std::string& reason) {
      throw InputError(request_.inputs.at(parameter.name),
                       fmt::format("%{} is {}, but the file holds {}, and {}", parameter.name,
                                   parameter.type, type_text(tensor), reason));
    };
    if (const std::optional value = linear->solve(actual)) {
      sizes_[linear->unknown] = *value;
    } else if (linear->slope != 0) {
      refuse_shape(fmt::format("no {} makes {} equal {}", linear->unknown, texts[dim], actual));
    } else if (linear->constant != actual) {
      for (const std::string& symbol : symbols_in(texts[dim])) {
        if (request_.dims.contains(symbol)) {
          refuse_shape(fmt::format("--dim {}={} disagrees", symbol, request_.dims.at(symbol)));
        }
      }
    }
  }
}

void Arguments::check_no_size_is_negative() const {
  for (const Parameter& parameter : parameters_) {
    for (const std::string& size : size_texts(parameter.type)) {
      const std::optional linear = linear_size(size, sizes_);
      if (linear && linear->slope == 0 && linear->constant < 0) {
        refuse(fmt::format("%{} is {}, but {} would be {}", parameter.name, parameter.type, size,
                           linear->constant));
      }
    }
  }
}

void Arguments::check_nothing_is_missing() const {
  Words options;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    if (given_[index]) {
      continue;
    }
    if (!parameter.is_tensor) {
      options.push_back(fmt::format("--input {}=<{}>", parameter.name, parameter.type));
    } else if (parameter.type.find('?') != std::string::npos) {
      options.push_back(fmt::format("--input {}=<file.npy>", parameter.name));
      continue;
    }
    for (const std::string& size : size_texts(parameter.type)) {
      for (const std::string& symbol : symbols_in(size)) {
        if (!sizes_.contains(symbol)) {
          add_once(options, fmt::format("--dim {}=<size>", symbol));
        }
      }
    }
  }
  if (!options.empty()) {
    refuse(fmt::format("the arguments are incomplete: add {}", fmt::join(options, " ")));
  }
}

std::vector<Datum> Arguments::complete() const {
  check_nothing_is_missing();
  const auto shapes = program_.parameter_shapes(sizes_);
  std::vector<Datum> arguments;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    if (const std::optional<Datum>& given = given_[index]) {
      arguments.push_back(*given);
    } else if (const auto& shape = shapes[index]) {
      // A stream for each parameter, so that giving one does not change the others.
      std::seed_seq seeds{request_.seed, static_cast<std::uint32_t>(index)};
      std::mt19937 random(seeds);
      arguments.emplace_back(random_tensor(parameter.dtype, *shape, random));
    } else {
      refuse(fmt::format("the sizes of %{0}, {1}, are not known: add --input {0}=<file.npy>",
                         parameter.name, parameter.type));
    }
  }
  return arguments;
}

void Arguments::refuse(const std::string& message) const {
  throw InputError(request_.file, message);
}

}  // namespace hostjit::cli
