// The C ABI's programs.
#include <fmt/format.h>

#include <cstring>
#include <new>

#include "api/c/boundary.hpp"
#include "api/c/values.hpp"
#include "hostjit/error.hpp"
#include "hostjit/files.hpp"

using namespace hostjit;
using namespace hostjit::c;

struct hostjit_weights {
  Weights store;
};

namespace {

void describe(const std::vector<Parameter>& all, std::size_t index, const char* noun,
              hostjit_port* port) {
  if (index >= all.size()) {
    throw ArgumentError(
        fmt::format("there is no {} {}: the program has {}", noun, index, all.size()));
  }
  const Parameter& found = all[index];
  const hostjit_kind kind = found.is_tensor                 ? HOSTJIT_TENSOR
                            : found.dtype == DType::f64     ? HOSTJIT_F64
                            : found.dtype == DType::boolean ? HOSTJIT_BOOL
                                                            : HOSTJIT_I64;
  *required(port, "the place for the description") = {found.name.c_str(), found.type.c_str(), kind,
                                                      to_dlpack(found.dtype), found.is_inout};
}

}  // namespace

hostjit_status hostjit_weights_create(const hostjit_named_tensor* tensors, size_t count,
                                      hostjit_weights** weights) {
  return create(weights, [&] {
    Weights store;
    for (const auto& [name, tensor] : read_named(tensors, count)) {
      store.add(name, tensor);
    }
    return store;
  });
}

void hostjit_weights_free(hostjit_weights* weights) { delete weights; }

hostjit_status hostjit_program_parse(const char* text, const hostjit_parse_options* options,
                                     hostjit_program** program) {
  return create(program, [&] {
    const hostjit_parse_options given = read_options(options);
    ParseOptions parsing{.entry = given.entry != nullptr ? given.entry : "",
                         .weights = read_named(given.weights, given.weight_count),
                         .store = given.store != nullptr ? given.store->store : Weights()};
    if (given.file_name != nullptr) {
      parsing.file_name = given.file_name;
    }
    return parse(required(text, "the text"), parsing);
  });
}

hostjit_status hostjit_program_load(const char* path, const char* entry,
                                    hostjit_program** program) {
  return create(program,
                [&] { return load(required(path, "the path"), entry != nullptr ? entry : ""); });
}

hostjit_status hostjit_program_verify(const char* path) {
  return guarded([&] { verify(required(path, "the path")); });
}

hostjit_status hostjit_program_save(const hostjit_program* program, const char* path) {
  return guarded(
      [&] { required(program, "the program")->program.save(required(path, "the path")); });
}

hostjit_status hostjit_program_copy(const hostjit_program* program, hostjit_program** copy) {
  return create(copy, [&] { return *required(program, "the program"); });
}

hostjit_status hostjit_program_text(const hostjit_program* program, char** text) {
  return guarded([&] {
    *required(text, "the place for the text") = nullptr;
    *text = strdup(required(program, "the program")->program.text().c_str());
    if (*text == nullptr) {
      throw std::bad_alloc();
    }
  });
}

size_t hostjit_program_parameter_count(const hostjit_program* program) {
  return program != nullptr ? program->signature->parameters.size() : 0;
}

size_t hostjit_program_result_count(const hostjit_program* program) {
  return program != nullptr ? program->signature->results.size() : 0;
}

hostjit_status hostjit_program_parameter(const hostjit_program* program, size_t index,
                                         hostjit_port* parameter) {
  return guarded([&] {
    describe(required(program, "the program")->signature->parameters, index, "parameter",
             parameter);
  });
}

hostjit_status hostjit_program_result(const hostjit_program* program, size_t index,
                                      hostjit_port* result) {
  return guarded([&] {
    describe(required(program, "the program")->signature->results, index, "result", result);
  });
}

void hostjit_program_free(hostjit_program* program) { delete program; }
