/* Uses hostjit from C: an allocator and a function of our own, a result buffer, and a timeout. */
#include <hostjit/hostjit.h>
#include <stdio.h>
#include <stdlib.h>

static const char* const text =
    "extern @clip(%x: f32[N], %limit: f64) -> (f32[N])\n"
    "func @main(%x: f32[N], %steps: i64) -> (f32[N]) {\n"
    "  %grown = for %i in range(0, %steps, 1) carry(%a = %x) {\n"
    "    %b = mul(%a, 2.0)\n"
    "    %c = call @clip(%b, 20.0)\n"
    "    yield %c\n"
    "  }\n"
    "  %y = add(%grown, 1.0)\n"
    "  return %y\n"
    "}\n";

static int clip(void* user_data, const hostjit_external_call* call) {
  const DLTensor* x = call->arguments[0].as.tensor;
  const float limit = (float)call->arguments[1].as.f64;
  const float* from = x->data;
  float* to = call->results[0].as.tensor->data;
  (void)user_data;
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    if (from[i] < 0) {
      snprintf(call->message, call->message_capacity, "element %d is negative", (int)i);
      return 1;
    }
    to[i] = from[i] < limit ? from[i] : limit;
  }
  return 0;
}

static void* allocate(void* live_blocks, const hostjit_request* request) {
  ++*(int*)live_blocks;
  return aligned_alloc(request->alignment, request->bytes);
}

static void release(void* live_blocks, void* memory, const hostjit_request* request) {
  (void)request;
  --*(int*)live_blocks;
  free(memory);
}

static void expect(hostjit_status wanted, hostjit_status status) {
  if (status != HOSTJIT_OK) {
    printf("%s\n", hostjit_last_error());
  }
  if (status != wanted) {
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  int live_blocks = 0;
  const hostjit_allocator allocator = {allocate, release, &live_blocks};
  const hostjit_function functions[] = {{"clip", clip, NULL}};
  const hostjit_compile_options compiling = {.struct_size = sizeof compiling,
                                             .allocator = &allocator,
                                             .functions = functions,
                                             .function_count = 1};
  hostjit_program* program = NULL;
  hostjit_executable* executable = NULL;
  expect(HOSTJIT_OK, hostjit_program_parse(text, NULL, &program));
  expect(HOSTJIT_OK, hostjit_compile(program, &compiling, &executable));
  hostjit_program_free(program);

  int64_t shape[] = {3};
  float x_data[] = {1, 2, 3};
  float y_data[3] = {0};
  const DLTensor x = {x_data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const DLTensor y = {y_data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const DLTensor* const buffers[] = {&y};
  hostjit_value arguments[] = {{.kind = HOSTJIT_TENSOR, .as.tensor = &x},
                               {.kind = HOSTJIT_I64, .as.i64 = 3}};
  hostjit_call_options calling = {.struct_size = sizeof calling, .result_buffers = buffers};
  hostjit_value result;
  expect(HOSTJIT_OK, hostjit_call(executable, arguments, 2, &result, 1, &calling));
  hostjit_values_release(&result, 1);
  printf("%g %g %g\n", y_data[0], y_data[1], y_data[2]);
  const bool right = y_data[0] == 9 && y_data[1] == 17 && y_data[2] == 21;

  /* A loop that would run for centuries, and a function that fails. Neither leaks. */
  arguments[1].as.i64 = INT64_MAX;
  calling.timeout_ns = 10000000;
  expect(HOSTJIT_CANCELLED, hostjit_call(executable, arguments, 2, &result, 1, &calling));
  x_data[1] = -1;
  expect(HOSTJIT_RUN_ERROR, hostjit_call(executable, arguments, 2, &result, 1, NULL));

  hostjit_executable_free(executable);
  return right && live_blocks == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
