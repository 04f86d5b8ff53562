#include "driver/kernels.hpp"

#include <cstdio>
#include <cstring>

#include "driver/streams.hpp"

namespace stand_in {
namespace {

constexpr int error_log = 5;
constexpr int error_log_size = 6;
constexpr int option_count = 35;
constexpr int most_dynamic_shared_bytes = 8;

void check_extents(const LaunchRequest& request, const ptx::Function& function) {
  const auto within = [](const ptx::Extents& extents, const ptx::Extents& limits) {
    return std::ranges::equal(
        extents, limits, [](auto extent, auto limit) { return extent != 0 && extent <= limit; });
  };
  const auto [x, y, z] = request.block;
  if (!within(request.grid, {0x7FFF'FFFF, 65535, 65535}) ||
      !within(request.block, {1024, 1024, 64}) ||
      x * y * z > std::min(function.most_threads, 1024U) ||
      (function.required_block[0] != 0 && function.required_block != request.block)) {
    fail(Status::invalid_value, "{} cannot run as ({}, {}, {}) blocks of ({}, {}, {}) threads",
         function.name, request.grid[0], request.grid[1], request.grid[2], x, y, z);
  }
}

// `extra` is pairs of a key and a value: 1 for the buffer, 2 for the address of its size.
std::vector<std::byte> packed_parameters(void** extra) {
  std::array<const void*, 3> values{};
  for (; *extra != nullptr; extra += 2) {
    const auto key = reinterpret_cast<std::uintptr_t>(extra[0]);
    require(key < values.size(), "an unknown key in `extra`");
    values[key] = extra[1];
  }
  require(values[1] != nullptr && values[2] != nullptr, "`extra` needs a buffer and its size");
  const auto* bytes = static_cast<const std::byte*>(values[1]);
  return {bytes, bytes + *static_cast<const std::size_t*>(values[2])};
}

std::vector<std::byte> parameters_of(const LaunchRequest& request, const ptx::Function& function) {
  if (request.extra != nullptr) {
    require(request.parameters == nullptr, "both `kernelParams` and `extra` are given");
    std::vector<std::byte> bytes = packed_parameters(request.extra);
    require(bytes.size() == function.parameter_bytes, "`extra` has the wrong size");
    return bytes;
  }
  std::vector<std::byte> bytes(function.parameter_bytes);
  for (std::size_t index = 0; index < function.parameters.size(); ++index) {
    const void* value = request.parameters == nullptr ? nullptr : request.parameters[index];
    require(value != nullptr && !Memory::is_device_address(reinterpret_cast<Address>(value)),
            "each of `kernelParams` must point to its value");
    std::memcpy(&bytes[function.parameters[index].offset], value, function.parameters[index].size);
  }
  return bytes;
}

void unmap_variables(const ptx::Module& code) {
  for (const auto& variable : code.variables) {
    machine().memory.unmap(*variable);
  }
}

Handle load(const char* text) {
  require(text != nullptr, "the image is null");
  Context& context = current_context();
  ptx::Module code = ptx::parse_module(text, machine().memory, context.device);
  const std::int64_t capability = machine().settings.capability;
  if (code.is_for_target_alone ? code.target != capability : code.target > capability) {
    unmap_variables(code);
    fail(Status::invalid_ptx, "PTX for sm_{} does not run on sm_{}", code.target, capability);
  }
  return machine().modules.add(std::make_shared<Module>(Module{&context, std::move(code), {}}));
}

void write_log(std::span<const int> options, void** values, const char* message) {
  const auto buffer = std::ranges::find(options, error_log);
  const auto size = std::ranges::find(options, error_log_size);
  if (buffer != options.end() && size != options.end()) {
    std::snprintf(
        static_cast<char*>(values[buffer - options.begin()]),
        static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(values[size - options.begin()])),
        "%s", message);
  }
}

Handle kernel_named(const std::shared_ptr<Module>& module, const std::string& name) {
  const auto function = std::ranges::find(module->code.functions, name, &ptx::Function::name);
  if (function == module->code.functions.end() || !function->is_kernel) {
    fail(Status::not_found, "the module has no kernel '{}'", name);
  }
  Handle& handle = module->kernels[name];
  if (handle == 0) {
    handle = machine().kernels.add(std::make_shared<Kernel>(
        Kernel{module, &*function, ptx::static_shared_limit - function->static_shared_bytes}));
  }
  return handle;
}

}  // namespace

Action launch_action(const LaunchRequest& request, const Context& context) {
  const Kernel& kernel = machine().kernels[request.function];
  require(kernel.module->context == &context, "the function belongs to another context",
          Status::invalid_handle);
  check_extents(request, *kernel.function);
  require(request.shared_bytes <= kernel.most_dynamic_shared_bytes,
          "more shared memory than the function is allowed");
  ptx::Launch launch{&kernel.module->code, kernel.function,
                     request.grid,         request.block,
                     request.shared_bytes, parameters_of(request, *kernel.function)};
  return [launch = std::move(launch), module = kernel.module] {
    require(module->is_loaded, "a module was unloaded before its launch had run",
            Status::illegal_address);
    Machine& all = machine();
    ++all.counts["kernels_run"];
    const Order order = all.next_order(all.launches);
    ptx::run_kernel(launch, {all.memory, module->context->device, order, all.launches,
                             all.settings.drop_barrier, all.counts["barriers_dropped"],
                             all.counts["instructions"]});
  };
}

STAND_IN_EXPORT Status cuModuleLoadData(Handle* module, const char* text) {
  return enter(__func__, [&] { give(module, load(text)); });
}

STAND_IN_EXPORT Status cuModuleLoadDataEx(Handle* module, const char* text, unsigned count,
                                          const int* options, void** values) {
  return enter(__func__, [&] {
    require(count == 0 || (options != nullptr && values != nullptr), "the options are null");
    require(std::all_of(options, options + count,
                        [](int option) { return option >= 0 && option < option_count; }),
            "an unknown option");
    try {
      give(module, load(text));
    } catch (const Failure& failure) {
      write_log({options, count}, values, failure.what());
      throw;
    }
  });
}

STAND_IN_EXPORT Status cuModuleUnload(Handle handle) {
  return enter(__func__, [&] {
    Module& module = machine().modules[handle];
    require(module.context == &current_context(), "the module belongs to another context",
            Status::invalid_context);
    refuse_if_thread_is_restricted();
    module.is_loaded = false;
    unmap_variables(module.code);
    for (const auto& [name, kernel] : module.kernels) {
      machine().kernels.remove(kernel);
    }
    machine().modules.remove(handle);
  });
}

STAND_IN_EXPORT Status cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return enter(__func__, [&] {
    current_context();
    require(name != nullptr, "the name is null");
    give(function, kernel_named(machine().modules.share(module), name));
  });
}

STAND_IN_EXPORT Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  return enter(__func__, [&] {
    Kernel& kernel = machine().kernels[function];
    require(attribute == most_dynamic_shared_bytes, "the stand-in does not know this attribute");
    require(value >= 0 && value + kernel.function->static_shared_bytes <= shared_memory_limit(),
            "the device does not have so much shared memory");
    kernel.most_dynamic_shared_bytes = value;
  });
}

STAND_IN_EXPORT Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y,
                                      unsigned grid_z, unsigned block_x, unsigned block_y,
                                      unsigned block_z, unsigned shared_bytes, Handle handle,
                                      void** parameters, void** extra) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    const LaunchRequest request{
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters,
        extra};
    submit(stream, {.action = launch_action(request, *stream.context), .is_kernel = true});
  });
}

}  // namespace stand_in
