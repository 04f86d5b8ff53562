#include "api/c/options.hpp"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "api/c/boundary.hpp"
#include "api/c/values.hpp"
#include "hostjit/communicator.hpp"
#include "hostjit/error.hpp"

namespace hostjit::c {
namespace {

class ForeignAllocator final : public Allocator {
 public:
  explicit ForeignAllocator(const hostjit_allocator& functions) : functions_(functions) {
    required(functions.allocate, "the allocator's allocate");
    required(functions.release, "the allocator's release");
  }

  void* allocate(const Request& request) noexcept override {
    const hostjit_request theirs = translated(request);
    return functions_.allocate(functions_.user_data, &theirs);
  }

  void release(void* memory, const Request& request) noexcept override {
    const hostjit_request theirs = translated(request);
    functions_.release(functions_.user_data, memory, &theirs);
  }

 private:
  static hostjit_request translated(const Request& request) {
    return {request.bytes, request.alignment, to_dlpack(request.device), request.stream};
  }

  hostjit_allocator functions_;
};

struct ForeignFunction {
  decltype(hostjit_function::run) run;
  void* user_data;

  void operator()(const ExternalCall& call) const {
    const std::size_t count = call.arguments.size();
    std::vector<DLTensor> tensors(count + call.results.size());
    std::vector<hostjit_value> values(tensors.size());
    for (std::size_t position = 0; position < values.size(); ++position) {
      values[position] =
          lend(position < count ? call.arguments[position] : call.results[position - count],
               tensors[position]);
    }
    // The last byte is out of the function's reach, so the text ends whatever it writes.
    std::array<char, 512> message{};
    const hostjit_external_call theirs{
        values.data(),          count,       values.data() + count, call.results.size(),
        to_dlpack(call.device), call.stream, message.data(),        message.size() - 1};
    if (const int status = run(user_data, &theirs)) {
      throw Error(message[0] != 0 ? message.data() : fmt::format("it returned {}", status));
    }
    for (std::size_t position = 0; position < call.results.size(); ++position) {
      call.results[position] = read_value(values[count + position], "a result");
    }
  }
};

void check_new(bool added, const char* name) {
  if (!added) {
    throw ProgramError(fmt::format("'{}' is given twice", name));
  }
}

}  // namespace

Options read_compile_options(const hostjit_compile_options* options) {
  const hostjit_compile_options given = read_options(options);
  Options read;
  read.device = given.device != nullptr ? given.device : read.device;
  read.precision = given.precision != nullptr ? given.precision : read.precision;
  read.engine = given.interpret ? Engine::interp : Engine::jit;
  read.threads = given.threads;
  read.cuda.graphs = !given.no_graphs;
  read.cuda.tf32 = given.tf32;
  read.cuda.checked = given.checked;
  if (given.thin_rows != 0) {
    read.cuda.thin_rows = static_cast<int>(std::clamp<std::int64_t>(given.thin_rows, 0, INT32_MAX));
  }
  if (given.memory_limit != 0) {
    read.memory_limit = given.memory_limit;
  }
  if (given.mpi_comm != nullptr && given.nccl_comm != nullptr) {
    throw ProgramError("give mpi_comm or nccl_comm, not both");
  }
  read.communicator = given.mpi_comm != nullptr    ? mpi_communicator(given.mpi_comm)
                      : given.nccl_comm != nullptr ? nccl_communicator(given.nccl_comm)
                                                   : nullptr;
  if (given.rank_timeout_ns != 0) {
    read.rank_timeout = static_cast<double>(given.rank_timeout_ns) / 1e9;
  }
  if (given.allocator != nullptr) {
    read.allocator = std::make_shared<ForeignAllocator>(*given.allocator);
  }
  for (const hostjit_function& each : items(given.functions, given.function_count, "functions")) {
    const ForeignFunction function{required(each.run, "a function's run"), each.user_data};
    check_new(read.functions.emplace(required(each.name, "a function's name"), function).second,
              each.name);
  }
  for (const hostjit_kernel& each : items(given.kernels, given.kernel_count, "kernels")) {
    const ExternalKernel kernel{required(each.ptx, "a kernel's ptx"),
                                each.entry != nullptr ? each.entry : ""};
    check_new(read.kernels.emplace(required(each.name, "a kernel's name"), kernel).second,
              each.name);
  }
  return read;
}

}  // namespace hostjit::c
