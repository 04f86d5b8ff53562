#include "function.hpp"

#include <algorithm>
#include <map>
#include <memory_resource>

#include "device_arrays.hpp"
#include "dlpack_arrays.hpp"
#include "hostjit/device.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

const Origin* find_origin(const Tensor& result, std::span<const Origin> origins) {
  const auto found = std::ranges::find_if(
      origins, [&](const Origin& origin) { return &origin == result.owner().get(); });
  return found == origins.end() ? nullptr : &*found;
}

bool has_foreign_device_array(std::span<const Datum> arguments, std::span<const Origin> origins) {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const auto* tensor = std::get_if<Tensor>(&arguments[index]);
    if (tensor != nullptr && !tensor->device().is_cpu() && !origins[index].is_torch) {
      return true;
    }
  }
  return false;
}

// `torch` is null for NumPy results.
nb::object to_python(const Datum& result, std::span<const Origin> origins, const Torch* torch) {
  if (const auto* tensor = std::get_if<Tensor>(&result)) {
    const Origin* origin = find_origin(*tensor, origins);
    if (torch != nullptr) {
      return torch->to_tensor(*tensor, origin);
    }
    return tensor->device().is_cpu() ? to_numpy(*tensor, origin) : to_device_array(*tensor, origin);
  }
  return scalar_to_python(result);
}

// By their places, the results that share a block with another.
std::map<std::size_t, nb::object> to_aliases(const std::vector<Datum>& results,
                                             std::span<const Origin> origins, const Torch& torch) {
  std::map<std::pair<void*, DType>, std::vector<std::size_t>> blocks;
  for (std::size_t place = 0; place < results.size(); ++place) {
    const auto* tensor = std::get_if<Tensor>(&results[place]);
    if (tensor != nullptr && tensor->owner().use_count() > 1 && tensor->element_count() > 0 &&
        find_origin(*tensor, origins) == nullptr &&
        std::ranges::none_of(tensor->strides(), [](std::int64_t stride) { return stride < 0; })) {
      blocks[{tensor->owner().get(), tensor->dtype()}].push_back(place);
    }
  }
  std::map<std::size_t, nb::object> objects;
  for (const auto& [block, places] : blocks) {
    if (places.size() > 1) {
      std::vector<Tensor> tensors;
      for (const std::size_t place : places) {
        tensors.push_back(std::get<Tensor>(results[place]));
      }
      auto place = places.begin();
      for (nb::object& alias : torch.to_aliases(tensors)) {
        objects.emplace(*place++, std::move(alias));
      }
    }
  }
  return objects;
}

nb::object to_python(const std::vector<Datum>& results, std::span<const Origin> origins,
                     const Torch* torch) {
  try {
    if (results.size() <= 1) {
      return results.empty() ? nb::none() : to_python(results.front(), origins, torch);
    }
    std::map<std::size_t, nb::object> aliases;
    if (torch != nullptr) {
      aliases = to_aliases(results, origins, *torch);
    }
    nb::list list;
    for (std::size_t place = 0; place < results.size(); ++place) {
      const auto alias = aliases.find(place);
      list.append(alias != aliases.end() ? alias->second
                                         : to_python(results[place], origins, torch));
    }
    return nb::tuple(list);
  } catch (const Unusable& reason) {
    throw RunError(std::string("a result ") + reason.what());
  }
}

}  // namespace

std::int64_t& calls_from_torch() {
  static constinit std::int64_t count = 0;
  return count;
}

Tensor ArrayReader::view(nb::handle value, Origin& origin, Stream stream) {
  if (!torch_ || !torch_->is_tensor(value)) {
    if (std::optional<Tensor> array = view_numpy(value, origin)) {
      return *std::move(array);
    }
  }
  const Torch* found = torch();
  return found != nullptr && found->is_tensor(value) ? found->view(value, origin)
                                                     : view_through_protocol(value, origin, stream);
}

Tensor ArrayReader::view_on_host(nb::handle value, Origin& origin) {
  Tensor tensor = view(value, origin);
  if (tensor.device().is_cpu()) {
    return tensor;
  }
  return copy_to(tensor, {}, stream_for(std::array{value.ptr()}, tensor.device()));
}

Tensor ArrayReader::view_when_ready(nb::handle value, Origin& origin) {
  Tensor tensor = view(value, origin);
  synchronize(tensor.device(), stream_for(std::array{value.ptr()}, tensor.device()));
  return tensor;
}

Stream ArrayReader::stream_for(std::span<PyObject* const> values, Device device) {
  if (const Torch* found = device.is_cpu() ? nullptr : torch()) {
    for (PyObject* value : values) {
      if (const std::optional<Stream> stream = found->stream_for(value, device)) {
        return *stream;
      }
    }
  }
  return nullptr;
}

const Torch* ArrayReader::torch() {
  if (!torch_) {
    // Looking may let another thread in, whose answer must then stay in place.
    std::optional<Torch> found = Torch::if_imported();
    if (!torch_) {
      torch_ = std::move(found);
    }
  }
  return torch_ ? &*torch_ : nullptr;
}

Function::Function(const Program& program, const Options& options, bool prefers_torch)
    : options_(options),
      executable_(compile(program, options)),
      parameters_(executable_.program().parameters()),
      prefers_torch_(prefers_torch),
      // A Python function in a `stream_for` takes the GIL on another thread.
      watch_(!executable_.device().is_cpu() || !options.functions.empty() ||
                 executable_.communicator() != nullptr,
             prefers_torch) {}

Function Function::at_precision(const std::string& precision) const {
  Options options = options_;
  options.precision = precision;
  const GilReleased released;
  return {executable_.program(), options, prefers_torch_};
}

nb::object Function::operator()(std::span<PyObject* const> arguments) {
  check_count(arguments.size());
  const Stream stream = reader_.stream_for(arguments, executable_.device());
  // A call with few arguments allocates nothing here.
  std::array<std::byte, 8 * (sizeof(Origin) + sizeof(Datum))> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<Origin> origins(arguments.size(), &memory);
  std::pmr::vector<Datum> data(&memory);
  data.reserve(arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    data.push_back(read_argument(parameters_[index], arguments[index], origins[index], stream));
  }
  // Before the call, which may write and then fail.
  note_writes(origins);
  const std::vector<Datum> results = watch_.call(executable_, data, stream);
  calls_from_torch() += prefers_torch_ ? 1 : 0;
  const bool wants_torch = prefers_torch_ || std::ranges::any_of(origins, &Origin::is_torch);
  const Torch* torch = wants_torch ? reader_.torch() : nullptr;
  // Another library knows nothing of PyTorch's stream, and may free its array at once. If no torch
  // tensor chose the call's stream, that of PyTorch's is also not the one that made the results.
  const Stream side = torch != nullptr && has_foreign_device_array(data, origins)
                          ? torch->current_stream(executable_.device())
                          : nullptr;
  const auto wait_for = [&](Stream which) {
    if (side != nullptr) {
      const GilReleased released;
      synchronize(executable_.device(), which);
    }
  };
  wait_for(stream);
  nb::object converted = to_python(results, origins, torch);
  wait_for(side);
  return converted;
}

void Function::check_count(std::size_t count) const {
  if (count == parameters_.size()) {
    return;
  }
  std::string signature;
  for (const Parameter& parameter : parameters_) {
    signature += (signature.empty() ? "%" : ", %") + parameter.name + ": " + parameter.type;
  }
  throw ArgumentError("the function takes " + std::to_string(parameters_.size()) +
                      (parameters_.size() == 1 ? " argument (" : " arguments (") + signature +
                      "), but got " + std::to_string(count));
}

Datum Function::read_argument(const Parameter& parameter, nb::handle value, Origin& origin,
                              Stream stream) {
  try {
    if (!parameter.is_tensor) {
      return read_scalar(value, parameter.dtype);
    }
    Datum tensor = reader_.view(value, origin, stream);
    if (parameter.is_inout && origin.is_read_only) {
      throw Unusable("is inout, but the array is read-only");
    }
    return tensor;
  } catch (const Unusable& reason) {
    throw ArgumentError("argument %" + parameter.name + " " + reason.what());
  }
}

void Function::note_writes(std::span<const Origin> origins) {
  std::optional<nb::list> written;
  for (std::size_t index = 0; index < origins.size(); ++index) {
    if (parameters_[index].is_inout && origins[index].is_torch) {
      (written ? *written : written.emplace()).append(origins[index].keeper);
    }
  }
  if (written) {
    reader_.torch()->note_writes(*written);
  }
}

}  // namespace hostjit::python
