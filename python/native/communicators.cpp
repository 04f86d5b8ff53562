#include "communicators.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <cstring>

#include "external_functions.hpp"
#include "hostjit/communicator.hpp"
#include "hostjit/error.hpp"
#include "hostjit/executable.hpp"

namespace hostjit::python {
namespace {

constexpr std::array kinds{"all_reduce", "all_gather", "reduce_scatter", "broadcast"};
constexpr std::array reductions{"sum", "prod", "max", "min"};

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * size_of(tensor.dtype()));
}

template <typename Work>
auto in_python(const Work& work) {
  const GilHeld acquired;
  try {
    return stopping_at_exit(work);
  } catch (const nb::python_error& error) {
    std::throw_with_nested(Error(nb::str(error.value()).c_str()));
  }
}

// Holds an object with `test()`, and `address()` of the result.
class PythonTransfer final : public Transfer {
 public:
  PythonTransfer(nb::object work, Tensor output)
      : work_(share(std::move(work))), output_(std::move(output)) {}

  bool test() override {
    return in_python([&] { return nb::cast<bool>(nb::handle(work_.get()).attr("test")()); });
  }

  void deliver(Stream /*stream*/) override {
    const auto address = in_python(
        [&] { return nb::cast<std::uintptr_t>(nb::handle(work_.get()).attr("address")()); });
    if (bytes_of(output_) > 0) {
      std::memcpy(output_.data(), std::bit_cast<const void*>(address), bytes_of(output_));
    }
  }

 private:
  std::shared_ptr<PyObject> work_;
  Tensor output_;
};

class PythonCommunicator final : public Communicator {
 public:
  PythonCommunicator(int rank, int size, nb::object start)
      : rank_(rank), size_(size), start_(share(std::move(start))) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transfer> start(const Collective& collective) override {
    const std::chrono::duration<double> left =
        collective.deadline - std::chrono::steady_clock::now();
    const Tensor& input = collective.input;
    return in_python([&] {
      return std::make_unique<PythonTransfer>(
          nb::handle(start_.get())(kinds.at(static_cast<std::size_t>(collective.kind)),
                                   nb::bytearray(input.data(), bytes_of(input)),
                                   name_of(input.dtype()), collective.counts,
                                   reductions.at(static_cast<std::size_t>(collective.reduction)),
                                   collective.root, left.count()),
          collective.output);
    });
  }

 private:
  int rank_;
  int size_;
  std::shared_ptr<PyObject> start_;
};

// Unlike a bound `shared_ptr`, this needs no GIL to be copied or dropped.
struct Ranks {
  std::shared_ptr<Communicator> communicator;
};

}  // namespace

void define_communicators(nb::module_& module) {
  nb::class_<Ranks>(module, "Ranks")
      .def_static(
          "of_mpi",
          [](std::uintptr_t comm) { return Ranks{mpi_communicator(std::bit_cast<void*>(comm))}; })
      .def_static(
          "of_callable",
          [](int rank, int size, nb::object start) {
            return Ranks{std::make_shared<PythonCommunicator>(rank, size, std::move(start))};
          })
      .def("give_to",
           [](const Ranks& ranks, Options& options) { options.communicator = ranks.communicator; });
}

}  // namespace hostjit::python
