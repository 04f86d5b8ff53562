// What every function of the C ABI does at its edge: statuses, null pointers, structs that grow.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "hostjit/hostjit.h"
#include "hostjit/program.hpp"

struct hostjit_program {
  hostjit::Program program;
  // What a `hostjit_port` points into.
  struct Signature {
    std::vector<hostjit::Parameter> parameters;
    std::vector<hostjit::Parameter> results;
  };
  std::shared_ptr<const Signature> signature =
      std::make_shared<Signature>(Signature{program.parameters(), program.results()});
};

namespace hostjit::c {

// The status of the exception in flight, whose message becomes this thread's last error.
hostjit_status report() noexcept;

template <typename Work>
hostjit_status guarded(const Work& work) noexcept {
  try {
    work();
    return HOSTJIT_OK;
  } catch (...) {
    return report();
  }
}

[[noreturn]] void refuse_null(const char* name);

template <typename Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (pointer == nullptr) {
    refuse_null(name);
  }
  return pointer;
}

template <typename Item>
std::span<Item> items(Item* first, std::size_t count, const char* name) {
  return {count > 0 ? required(first, name) : nullptr, count};
}

// Sets `*place` to a new handle that holds what `make` gives, or to null if that fails.
template <typename Handle, typename Make>
hostjit_status create(Handle** place, const Make& make) noexcept {
  return guarded([&] {
    *required(place, "the place for the new handle") = nullptr;
    *place = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new): `guarded` catches
  });
}

// Copies the fields that both sides know, and refuses one that is set but is not known here.
void read_known_fields(const void* given, std::size_t given_size, std::span<std::byte> known);

template <typename Struct>
Struct read_options(const Struct* given) {
  Struct known{};
  if (given != nullptr) {
    read_known_fields(given, given->struct_size, std::as_writable_bytes(std::span(&known, 1)));
  }
  return known;
}

}  // namespace hostjit::c
