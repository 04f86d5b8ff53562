// The C ABI's programs.
#include <cstring>
#include <new>

#include "api/c/boundary.hpp"
#include "api/c/values.hpp"

using namespace hostjit;
using namespace hostjit::c;

hostjit_status hostjit_program_parse(const char* text, const hostjit_parse_options* options,
                                     hostjit_program** program) {
  return create(program, [&] {
    const hostjit_parse_options given = read_options(options);
    ParseOptions parsing{.entry = given.entry != nullptr ? given.entry : "",
                         .weights = read_named(given.weights, given.weight_count)};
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

hostjit_status hostjit_program_save(const hostjit_program* program, const char* path) {
  return guarded(
      [&] { required(program, "the program")->program.save(required(path, "the path")); });
}

hostjit_status hostjit_program_copy(const hostjit_program* program, hostjit_program** copy) {
  return create(copy, [&] { return required(program, "the program")->program; });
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

void hostjit_program_free(hostjit_program* program) { delete program; }
