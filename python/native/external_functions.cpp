#include "external_functions.hpp"

#include <algorithm>

#include "function.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

nb::object copy_for_python(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    return to_numpy(tensor->clone(), nullptr);
  }
  return scalar_to_python(datum);
}

std::string type_text(const Tensor& tensor) {
  std::string sizes;
  for (const std::int64_t size : tensor.shape()) {
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  }
  return std::string(name_of(tensor.dtype())) + "[" + sizes + "]";
}

void assign(Datum& place, nb::handle value) {
  const auto* tensor = std::get_if<Tensor>(&place);
  if (tensor == nullptr) {
    place = read_scalar(value, std::holds_alternative<double>(place) ? DType::f64
                               : std::holds_alternative<bool>(place) ? DType::boolean
                                                                     : DType::i64);
    return;
  }
  Origin origin;
  const Tensor given = ArrayReader().view_on_host(value, origin);
  if (given.dtype() != tensor->dtype() || !std::ranges::equal(given.shape(), tensor->shape())) {
    throw Unusable("must be " + type_text(*tensor) + ", but is " + type_text(given));
  }
  call_python(to_numpy(*tensor, nullptr).attr("__setitem__"),
              nb::make_tuple(nb::ellipsis(), to_numpy(given, nullptr)));
}

bool is_argument(const Datum& result, std::span<const Datum> arguments) {
  const auto* tensor = std::get_if<Tensor>(&result);
  return tensor != nullptr && tensor->element_count() > 0 &&
         std::ranges::any_of(arguments, [&](const Datum& argument) {
           const auto* other = std::get_if<Tensor>(&argument);
           return other != nullptr && other->element_count() > 0 && other->data() == tensor->data();
         });
}

void take_results(const ExternalCall& call, const nb::object& returned) {
  const std::size_t count = call.results.size();
  if (count > 1 && (!nb::isinstance<nb::tuple>(returned) || nb::len(returned) != count)) {
    throw Error("it must return a tuple of " + std::to_string(count) + " results");
  }
  for (std::size_t position = 0; position < count; ++position) {
    try {
      if (!is_argument(call.results[position], call.arguments)) {
        assign(call.results[position], count > 1 ? nb::object(returned[position]) : returned);
      }
    } catch (const Unusable& reason) {
      throw Error("result " + std::to_string(position) + " " + reason.what());
    }
  }
}

void run(nb::handle callable, const ExternalCall& call) {
  const GilHeld acquired;
  try {
    nb::list arguments;
    for (const Datum& argument : call.arguments) {
      arguments.append(copy_for_python(argument));
    }
    take_results(call, call_python(callable, nb::tuple(arguments)));
    for (std::size_t position = 0; position < call.arguments.size(); ++position) {
      if (Datum written = call.arguments[position]; call.parameters[position].is_inout) {
        assign(written, arguments[position]);
      }
    }
  } catch (const Unusable& reason) {
    throw Error(std::string("an argument ") + reason.what());
  } catch (const nb::python_error& error) {
    std::throw_with_nested(Error(type_of(error.value()) + ": " + nb::str(error.value()).c_str()));
  }
}

}  // namespace

std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* last) {
            if (Py_IsInitialized() != 0) {
              const GilHeld acquired;
              Py_DECREF(last);
            }
          }};
}

ExternalFunction external_function(nb::object callable) {
  return [held = share(std::move(callable))](const ExternalCall& call) { run(held.get(), call); };
}

void chain_python_cause(const std::exception& failure) {
  try {
    std::rethrow_if_nested(failure);
  } catch (nb::python_error& cause) {
    nb::python_error outer;
    if (!cause.matches(PyExc_Exception)) {
      return cause.restore();
    }
    PyException_SetCause(outer.value().ptr(), cause.value().inc_ref().ptr());
    outer.restore();
  } catch (const std::exception& inner) {
    chain_python_cause(inner);
  }
}

}  // namespace hostjit::python
