#include "random/outcome.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/strides.hpp"
#include "hostjit/error.hpp"
#include "interp/step.hpp"

namespace hostjit::testing {
namespace {

// Far above the error of rough values, and far below the distance between exact ones.
constexpr double tolerance = 1e-3;

std::vector<std::byte*> addresses_of(const Tensor& tensor) {
  std::vector<std::byte*> addresses(static_cast<std::size_t>(tensor.element_count()));
  interp::Cursor cursor(tensor);
  std::ranges::generate(addresses, [&] { return cursor.next(); });
  return addresses;
}

Outcome::Contents contents_of(std::string_view role, std::size_t position, const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (tensor == nullptr) {
    return {fmt::format("{} {}: a scalar", role, position), {interp::number_of(datum)}, {}};
  }
  Outcome::Contents contents;
  contents.label = fmt::format("{} {}: {}[{}]", role, position, name_of(tensor->dtype()),
                               fmt::join(tensor->shape(), ", "));
  for (const std::byte* address : addresses_of(*tensor)) {
    contents.elements.push_back(read_element(tensor->dtype(), address));
  }
  return contents;
}

// `holders` are the storages of the arguments, then the results before this one.
std::vector<std::size_t> find_first_holders(const Tensor& result, std::span<const Tensor> holders) {
  const std::vector<std::byte*> addresses = addresses_of(result);
  std::vector<std::size_t> first(addresses.size(), holders.size());
  for (std::size_t holder = holders.size(); holder-- > 0;) {
    if (!byte_range(holders[holder]).overlaps(byte_range(result))) {
      continue;
    }
    std::vector<std::byte*> held = addresses_of(holders[holder]);
    std::ranges::sort(held);
    for (std::size_t index = 0; index < addresses.size(); ++index) {
      first[index] = std::ranges::binary_search(held, addresses[index]) ? holder : first[index];
    }
  }
  return first;
}

bool agree(const Number& expected, const Number& actual) {
  const auto* left = std::get_if<double>(&expected);
  const auto* right = std::get_if<double>(&actual);
  return expected == actual ||
         (left != nullptr && right != nullptr && std::abs(*left - *right) <= tolerance);
}

std::string to_string(const Number& number) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, number);
}

std::optional<std::string> difference(const Outcome::Contents& expected,
                                      const Outcome::Contents& actual) {
  if (expected.label != actual.label) {
    return fmt::format("expected {}, but got {}", expected.label, actual.label);
  }
  const auto [left, right] = std::ranges::mismatch(expected.elements, actual.elements, agree);
  if (left != expected.elements.end()) {
    return fmt::format("{}: element {} should be {}, but is {}", expected.label,
                       left - expected.elements.begin(), to_string(*left), to_string(*right));
  }
  if (expected.first_holders != actual.first_holders) {
    return fmt::format("{}: its elements should first appear in the tensors [{}], but do in [{}]",
                       expected.label, fmt::join(expected.first_holders, " "),
                       fmt::join(actual.first_holders, " "));
  }
  return std::nullopt;
}

}  // namespace

std::vector<Datum> make_arguments(const Call& call, const std::vector<Tensor>& storages) {
  std::vector<Datum> arguments;
  for (const auto& argument : call.arguments) {
    if (const auto* view = std::get_if<Call::View>(&argument)) {
      const Tensor& storage = storages[view->storage];
      auto* data =
          static_cast<std::byte*>(storage.data()) + view->offset * size_of(storage.dtype());
      arguments.emplace_back(Tensor(storage.dtype(), data, view->shape, view->strides,
                                    storage.owner(), storage.device()));
    } else {
      arguments.push_back(interp::datum_of(std::get<Number>(argument)));
    }
  }
  return arguments;
}

void record(Outcome& outcome, const Sample& sample, const std::vector<Datum>& results,
            const std::vector<Tensor>& storages) {
  std::vector<Tensor> holders = storages;
  for (std::size_t position = 0; position < results.size(); ++position) {
    outcome.contents.push_back(contents_of("result", position, results[position]));
    const auto* tensor = std::get_if<Tensor>(&results[position]);
    if (tensor == nullptr || sample.may_be_constant[position]) {
      continue;
    }
    outcome.contents.back().first_holders = find_first_holders(*tensor, holders);
    holders.push_back(*tensor);
    for (const Tensor& storage : storages) {
      if (byte_range(storage).overlaps(byte_range(*tensor)) && storage.owner() != tensor->owner()) {
        outcome.fault = fmt::format("result {} lacks the owner of the argument it views", position);
      }
    }
  }
  for (std::size_t position = 0; position < storages.size(); ++position) {
    outcome.contents.push_back(contents_of("argument storage", position, storages[position]));
  }
}

Outcome observe_call(const Sample& sample, const Call& call, const Runner& run,
                     CheckingAllocator& allocator) {
  std::vector<Tensor> storages;
  storages.reserve(call.storages.size());
  for (const Tensor& storage : call.storages) {
    storages.push_back(storage.clone());
  }
  Outcome outcome;
  Stats stats;
  try {
    const std::vector<Datum> results = run(make_arguments(call, storages), stats);
    // A result that lay in memory kept for later calls is now poison.
    trim();
    record(outcome, sample, results, storages);
  } catch (const Error& error) {
    outcome.error = error.what();
    outcome.is_run_error = dynamic_cast<const RunError*>(&error) != nullptr;
  } catch (const std::logic_error& error) {
    outcome.fault = error.what();
  }
  trim();
  outcome.requests = allocator.requests();
  const std::optional<std::string> misuse = allocator.finish();
  if (!outcome.fault && stats.live_bytes != 0) {
    outcome.fault = fmt::format("{} bytes are still live", stats.live_bytes);
  }
  outcome.fault = outcome.fault ? outcome.fault : misuse;
  return outcome;
}

std::optional<std::string> difference(const Outcome& expected, const Outcome& actual) {
  if (actual.fault) {
    return actual.fault;
  }
  if (expected.error.has_value() != actual.error.has_value()) {
    return expected.error ? "this error is lost: " + *expected.error
                          : "this error is new: " + actual.error.value_or("");
  }
  if (expected.contents.size() != actual.contents.size()) {
    return "the number of results differs";
  }
  for (std::size_t position = 0; position < expected.contents.size(); ++position) {
    if (auto found = difference(expected.contents[position], actual.contents[position])) {
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace hostjit::testing
