// Finding functions and naming errors: the calls that work before `cuInit`.
#include <dlfcn.h>

#include <tuple>

#include "driver/machine.hpp"

namespace stand_in {
namespace {

constexpr int driver_version = 13000;

// The functions here have the signatures of 12.0, and some change in 12.3.
constexpr int first_version = 12000;
constexpr int last_version = 12020;

constexpr std::tuple<Status, const char*, const char*> statuses[] = {
    {Status::success, "CUDA_SUCCESS", "no error"},
    {Status::invalid_value, "CUDA_ERROR_INVALID_VALUE", "an argument is invalid"},
    {Status::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Status::not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "the driver is not initialised"},
    {Status::no_device, "CUDA_ERROR_NO_DEVICE", "there is no device"},
    {Status::invalid_device, "CUDA_ERROR_INVALID_DEVICE", "there is no such device"},
    {Status::invalid_context, "CUDA_ERROR_INVALID_CONTEXT", "the context is invalid"},
    {Status::invalid_ptx, "CUDA_ERROR_INVALID_PTX", "the PTX does not compile"},
    {Status::unsupported_ptx_version, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is too new"},
    {Status::invalid_handle, "CUDA_ERROR_INVALID_HANDLE", "a handle is invalid"},
    {Status::illegal_state, "CUDA_ERROR_ILLEGAL_STATE", "not possible in this state"},
    {Status::not_found, "CUDA_ERROR_NOT_FOUND", "the name is not found"},
    {Status::not_ready, "CUDA_ERROR_NOT_READY", "the work is not finished"},
    {Status::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS", "an access to a bad address"},
    {Status::launch_timeout, "CUDA_ERROR_LAUNCH_TIMEOUT", "a kernel ran for too long"},
    {Status::illegal_instruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "an illegal instruction"},
    {Status::misaligned_address, "CUDA_ERROR_MISALIGNED_ADDRESS", "a misaligned access"},
    {Status::launch_failed, "CUDA_ERROR_LAUNCH_FAILED", "a kernel failed"},
    {Status::not_permitted, "CUDA_ERROR_NOT_PERMITTED", "not permitted"},
    {Status::not_supported, "CUDA_ERROR_NOT_SUPPORTED", "not supported"},
    {Status::capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not during a capture"},
    {Status::capture_invalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "the capture failed"},
    {Status::capture_merge, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "two captures would merge"},
    {Status::capture_unmatched, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "not the capture's stream"},
    {Status::capture_unjoined, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "a fork is not joined"},
    {Status::capture_isolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "a wait leaves the capture"},
    {Status::capture_implicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "the legacy stream is in use"},
    {Status::captured_event, "CUDA_ERROR_CAPTURED_EVENT", "the event belongs to a capture"},
    {Status::capture_wrong_thread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "the wrong thread"},
    {Status::unknown, "CUDA_ERROR_UNKNOWN", "an unknown error"},
};

template <std::size_t column>
Status describe(Status status, const char** text) {
  const auto* row = std::ranges::find(statuses, status, [](auto entry) { return get<0>(entry); });
  *text = row == std::end(statuses) ? nullptr : std::get<column>(*row);
  return *text == nullptr ? Status::invalid_value : Status::success;
}

}  // namespace

void* entry_point(const std::string& name) {
  Dl_info self{};
  dladdr(&statuses, &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* newer = dlsym(library, (name + "_v2").c_str());
  void* found = newer != nullptr ? newer : dlsym(library, name.c_str());
  dlclose(library);
  return name.starts_with("cu") && !name.ends_with("_v2") ? found : nullptr;
}

STAND_IN_EXPORT Status cuGetProcAddress_v2(const char* name, void** function, int version,
                                           std::uint64_t flags, int* outcome) {
  constexpr std::uint64_t legacy_stream = 1;
  if (name == nullptr || function == nullptr || version > driver_version) {
    return Status::invalid_value;
  }
  if (version < first_version || version > last_version || flags > legacy_stream) {
    return Status::not_supported;
  }
  *function = entry_point(name);
  if (outcome != nullptr) {
    *outcome = *function == nullptr ? 1 : 0;
  }
  return Status::success;
}

STAND_IN_EXPORT Status cuDriverGetVersion(int* version) {
  if (version == nullptr) {
    return Status::invalid_value;
  }
  *version = driver_version;
  return Status::success;
}

STAND_IN_EXPORT Status cuGetErrorName(Status status, const char** text) {
  return describe<1>(status, text);
}

STAND_IN_EXPORT Status cuGetErrorString(Status status, const char** text) {
  return describe<2>(status, text);
}

}  // namespace stand_in
