/* Continues a prompt with a causal model that Python has saved: generate lm.hir COUNT ID... */
#include <hostjit/hostjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { most_parameters = 32, most_ids = 4096 };

static void expect(bool is_right, const char* otherwise) {
  if (!is_right) {
    fprintf(stderr, "%s\n", otherwise != NULL ? otherwise : hostjit_last_error());
    exit(EXIT_FAILURE);
  }
}

/* The second and the fourth size of a type such as "f16[R, 180, C, 64]". */
static void read_cache_type(const char* type, int64_t* shape) {
  shape[1] = strtol(strchr(type, ',') + 1, NULL, 10);
  shape[3] = strtol(strrchr(type, ',') + 1, NULL, 10);
}

int main(int argc, char** argv) {
  expect(argc > 3 && argc - 3 <= most_ids, "usage: generate lm.hir COUNT ID...");
  hostjit_program* program = NULL;
  hostjit_executable* executable = NULL;
  expect(hostjit_program_load(argv[1], NULL, &program) == HOSTJIT_OK, NULL);
  expect(hostjit_compile(program, NULL, &executable) == HOSTJIT_OK, NULL);

  const int64_t count = strtol(argv[2], NULL, 10);
  int64_t prompt_shape[] = {1, argc - 3};
  int64_t ids[most_ids];
  bool mask[most_ids];
  for (int at = 0; at < argc - 3; ++at) {
    ids[at] = strtol(argv[at + 3], NULL, 10);
    mask[at] = true;
  }

  /* A setting that is zero or empty is off, so this is greedy, and no token ends it early. */
  int64_t no_size = 0;
  int64_t cache_shape[] = {1, 0, prompt_shape[1] + count, 0};
  void* cache = NULL;
  DLTensor tensors[most_parameters];
  hostjit_value arguments[most_parameters];
  const size_t parameters = hostjit_program_parameter_count(program);
  expect(parameters <= most_parameters && count > 0, "this needs a language model, and a count");
  for (size_t at = 0; at < parameters; ++at) {
    hostjit_port port;
    expect(hostjit_program_parameter(program, at, &port) == HOSTJIT_OK, NULL);
    tensors[at] = (DLTensor){NULL, {kDLCPU, 0}, 1, port.dtype, &no_size, NULL, 0};
    arguments[at] = (hostjit_value){.kind = port.kind, .as.i64 = 0};
    if (port.kind == HOSTJIT_TENSOR) {
      arguments[at].as.tensor = &tensors[at];
    }
    if (strcmp(port.name, "input_ids") == 0) {
      tensors[at] = (DLTensor){ids, {kDLCPU, 0}, 2, port.dtype, prompt_shape, NULL, 0};
    } else if (strcmp(port.name, "attention_mask") == 0) {
      tensors[at] = (DLTensor){mask, {kDLCPU, 0}, 2, port.dtype, prompt_shape, NULL, 0};
    } else if (strcmp(port.name, "cache") == 0 && cache == NULL) {
      read_cache_type(port.type, cache_shape);
      cache = calloc(cache_shape[2], cache_shape[1] * cache_shape[3] * port.dtype.bits / 8);
      expect(cache != NULL, "there is no room for the cache");
      tensors[at] = (DLTensor){cache, {kDLCPU, 0}, 4, port.dtype, cache_shape, NULL, 0};
    } else if (strcmp(port.name, "max_new_tokens") == 0) {
      arguments[at].as.i64 = count;
    }
  }

  hostjit_value results[3];
  expect(hostjit_call(executable, arguments, parameters, results, 3, NULL) == HOSTJIT_OK, NULL);
  const DLTensor* sequences = results[0].as.tensor;
  for (int64_t at = 0; at < sequences->shape[1]; ++at) {
    printf("%lld ", (long long)((const int64_t*)sequences->data)[at]);
  }
  printf("\n");

  hostjit_values_release(results, 3);
  free(cache);
  hostjit_executable_free(executable);
  hostjit_program_free(program);
  return EXIT_SUCCESS;
}
