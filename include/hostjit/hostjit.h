/* hostjit's C ABI (C99).
 *
 * Errors.   A function that can fail returns a status, and hostjit_last_error has the message. No
 *           exception leaves any function here. After a failure there is nothing to free.
 * Threads.  Any function may run on many threads at once, also with the same handles; only freeing
 *           a handle must not overlap another use of that handle.
 * Options.  A struct that starts with struct_size may gain fields at its end. Zero it, which gives
 *           every default, and set struct_size to its sizeof. A null pointer gives the defaults
 *           too. Nothing it points to is needed after the function returns, but for user_data.
 * DLPack.   Only DLTensor and DLManagedTensor are used, which are the same from DLPack 0.6 to 1.x.
 *           Strides count elements, and null strides mean row-major. */
#ifndef HOSTJIT_HOSTJIT_H
#define HOSTJIT_HOSTJIT_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  HOSTJIT_OK = 0,
  HOSTJIT_PROGRAM_ERROR = 1,  /* a program, its weights or the options to compile it are wrong */
  HOSTJIT_ARGUMENT_ERROR = 2, /* the arguments do not fit; nothing has been written */
  HOSTJIT_RUN_ERROR = 3,      /* a call failed midway, and has released all that it held */
  HOSTJIT_CANCELLED = 4,      /* likewise, by its timeout or its cancel token */
  HOSTJIT_OTHER_ERROR = 5     /* no memory outside a call, no such device, a fault of hostjit */
} hostjit_status;

/* The message of this thread's latest failure, valid until its next. Never null. */
const char* hostjit_last_error(void);

/* Such as "0.1.0". */
const char* hostjit_version(void);

/* ---- Values */

typedef enum {
  HOSTJIT_TENSOR = 0,
  HOSTJIT_I64 = 1,
  HOSTJIT_F64 = 2,
  HOSTJIT_BOOL = 3
} hostjit_kind;

/* An argument or a result. A result may be passed on as an argument just as it is. */
typedef struct {
  hostjit_kind kind;
  union {
    const DLTensor* tensor;
    int64_t i64;
    double f64;
    bool boolean;
  } as;
  /* Set in a tensor that hostjit returns, and ignored in an argument. It holds `as.tensor` and its
   * memory, and may outlive the executable. Give it to a DLPack consumer, or release it. */
  DLManagedTensor* owner;
} hostjit_value;

/* Calls the deleter of each owner that is not null, and makes it null. On any thread. */
void hostjit_values_release(hostjit_value* values, size_t count);

typedef struct {
  const char* name;
  const DLTensor* tensor; /* on the host */
} hostjit_named_tensor;

/* ---- Weights */

/* Copies of named tensors, which all programs that are parsed with it share, packed once. It may be
 * freed before them. */
typedef struct hostjit_weights hostjit_weights;

hostjit_status hostjit_weights_create(const hostjit_named_tensor* tensors, size_t count,
                                      hostjit_weights** weights);
void hostjit_weights_free(hostjit_weights* weights);

/* ---- Programs */

typedef struct hostjit_program hostjit_program;

typedef struct {
  size_t struct_size;
  const char* entry;                   /* by default the only function, or else `main` */
  const char* file_name;               /* for messages; weight files are looked for beside it */
  const hostjit_named_tensor* weights; /* for `constant(name="...")`; they are copied */
  size_t weight_count;
  const hostjit_weights* store; /* for the names that `weights` lacks */
} hostjit_parse_options;

/* `text` is UTF-8, and ends with a zero. */
hostjit_status hostjit_program_parse(const char* text, const hostjit_parse_options* options,
                                     hostjit_program** program);
/* Maps the weights rather than read them. `entry` may be null. */
hostjit_status hostjit_program_load(const char* path, const char* entry, hostjit_program** program);
/* Reads the weights of a saved program through, and compares their checksum. */
hostjit_status hostjit_program_verify(const char* path);
hostjit_status hostjit_program_save(const hostjit_program* program, const char* path);
/* Takes constant time, and shares the weights. */
hostjit_status hostjit_program_copy(const hostjit_program* program, hostjit_program** copy);
/* Gives IR text, for the C library's `free`. */
hostjit_status hostjit_program_text(const hostjit_program* program, char** text);

/* A parameter or a result. Its texts last for as long as the handle that it came from. */
typedef struct {
  const char* name; /* without the `%`; empty for a result that is a literal */
  const char* type; /* as in IR text: "i64[batch, 128]" */
  hostjit_kind kind;
  DLDataType dtype;
  bool is_inout;
} hostjit_port;

/* In the order that a call takes and gives them. The counts are 0 for null. */
size_t hostjit_program_parameter_count(const hostjit_program* program);
size_t hostjit_program_result_count(const hostjit_program* program);
hostjit_status hostjit_program_parameter(const hostjit_program* program, size_t index,
                                         hostjit_port* parameter);
hostjit_status hostjit_program_result(const hostjit_program* program, size_t index,
                                      hostjit_port* result);

/* Like every function here that frees a handle, it accepts null. */
void hostjit_program_free(hostjit_program* program);

/* ---- What an embedder supplies */

typedef struct {
  size_t bytes; /* never zero, and a multiple of `alignment` */
  size_t alignment;
  DLDevice device;
  void* stream; /* on a GPU: work that uses the memory may still be queued there at `release` */
} hostjit_request;

/* For temporaries and results. It is called on any thread, until the executable, its clones and
 * their results are all gone. */
typedef struct {
  void* (*allocate)(void* user_data, const hostjit_request* request); /* null fails the call */
  void (*release)(void* user_data, void* memory, const hostjit_request* request);
  void* user_data;
} hostjit_allocator;

/* One run of a `call`. Its tensors have no owners; they are valid until the function returns or,
 * on a GPU, for work that it queues on `stream`. */
typedef struct {
  const hostjit_value* arguments; /* row-major, unless declared `strided` */
  size_t argument_count;
  hostjit_value* results; /* tensors to fill, and scalars to assign */
  size_t result_count;
  DLDevice device;
  void* stream;
  char* message; /* room to say why it fails */
  size_t message_capacity;
} hostjit_external_call;

/* `run` is called on the thread that called the executable, or in a `stream_for` on any of that
 * call's threads, one at a time. It returns zero on success; anything else fails that call with
 * HOSTJIT_RUN_ERROR. It must not leave by longjmp. */
typedef struct {
  const char* name; /* as declared, without the `@` */
  int (*run)(void* user_data, const hostjit_external_call* call);
  void* user_data;
} hostjit_function;

/* For a `launch`. Its parameters are the declared ones, then the results that are new tensors. */
typedef struct {
  const char* name;
  const char* ptx;
  const char* entry; /* null: `name` */
} hostjit_kernel;

/* ---- Compiling */

typedef struct hostjit_executable hostjit_executable;

typedef struct {
  size_t struct_size;
  const char* device;   /* "cpu", which is the default, "cuda" or "cuda:1" */
  bool interpret;       /* use the reference interpreter */
  bool no_graphs;       /* on a GPU: never replay launches as CUDA graphs */
  bool tf32;            /* on a GPU: cuBLAS may round the operands of f32 matmuls */
  bool checked;         /* on a GPU: wait at the end of each call, to report a bad index there */
  int32_t threads;      /* the most for one call; 0 for the process's share of the machine */
  int64_t memory_limit; /* bytes of one call's temporaries and results; 0 for no limit */
  const hostjit_allocator* allocator;
  const hostjit_function* functions;
  size_t function_count;
  const hostjit_kernel* kernels;
  size_t kernel_count;
  /* The ranks: an MPI_Comm of Open MPI or an ncclComm_t, which is borrowed; or neither, for those
   * that mpirun started. */
  void* mpi_comm;
  void* nccl_comm;
  int64_t rank_timeout_ns; /* the longest wait for other ranks; 0 for 60 seconds */
  /* "exact", which is the default, "bf16", "int8" or "int4"; or as in "int4, lm_head.*=int8". */
  const char* precision;
  /* On a GPU, matmuls of more rows go to cuBLAS: 0 for 16, and -1 for all of them. */
  int64_t thin_rows;
} hostjit_compile_options;

/* Makes native code for all sizes, which takes from milliseconds to about a second. The program may
 * be freed afterwards. */
hostjit_status hostjit_compile(const hostjit_program* program,
                               const hostjit_compile_options* options,
                               hostjit_executable** executable);

/* The same code, owning copies of these tensors, which it passes as the `inout` parameters of those
 * names. Its calls leave those arguments out, and run one at a time. */
hostjit_status hostjit_executable_with_state(const hostjit_executable* executable,
                                             const hostjit_named_tensor* initial, size_t count,
                                             hostjit_executable** stateful);
/* Shares the code and the weights. Its state, if it has any, starts from the initial values. */
hostjit_status hostjit_executable_clone(const hostjit_executable* executable,
                                        hostjit_executable** clone);
/* A host copy of one tensor of the state, made between calls. */
hostjit_status hostjit_executable_state(const hostjit_executable* executable, const char* name,
                                        hostjit_value* value);
/* How many results a call gives; 0 for null. */
size_t hostjit_executable_result_count(const hostjit_executable* executable);
void hostjit_executable_free(hostjit_executable* executable);

/* ---- Calling */

/* Once cancelled it stays so, and ends every call that is given it. */
typedef struct hostjit_cancel_token hostjit_cancel_token;

hostjit_status hostjit_cancel_token_create(hostjit_cancel_token** token);
/* Only stores a flag, so a signal handler may call it. */
void hostjit_cancel(hostjit_cancel_token* token);
void hostjit_cancel_token_free(hostjit_cancel_token* token);

typedef struct {
  size_t struct_size;
  void* stream; /* a CUstream, where a call on a GPU queues its work */
  /* One for each result: a tensor of its dtype and shape to put it in, or null. A fresh result is
   * made right there if the tensor is row-major and overlaps no argument; any other is copied. */
  const DLTensor* const* result_buffers;
  /* These two end the call when it starts, between kernels, or at the back edge of a loop. */
  int64_t timeout_ns; /* 0 for none */
  const hostjit_cancel_token* cancel_token;
  /* For each argument, the name of its parameter. The arguments may then be in any order. */
  const char* const* argument_names;
} hostjit_call_options;

/* Arguments of any strides are used in place. A result that is a view of an argument, or is in a
 * buffer of the caller's, does not keep that memory alive. A warm call allocates only its results,
 * and small records of them. */
hostjit_status hostjit_call(const hostjit_executable* executable, const hostjit_value* arguments,
                            size_t argument_count, hostjit_value* results, size_t result_count,
                            const hostjit_call_options* options);

typedef struct {
  size_t struct_size; /* set by the caller */
  double compile_seconds;
  int64_t kernels;
  /* Of this thread's last call. */
  int64_t allocations; /* requests to the allocator, results left out */
  int64_t peak_bytes;  /* of temporaries */
  int64_t live_bytes;  /* temporaries not released; 0 unless there is a leak */
  /* Of the executable again: all that is held for its weights, in every form. */
  int64_t weight_bytes;
  /* Of the last call again, on a GPU. */
  int64_t launches; /* kernels and library calls, inside a graph or not */
  int64_t waits;    /* times that the host waited for the device */
} hostjit_stats;

hostjit_status hostjit_executable_stats(const hostjit_executable* executable, hostjit_stats* stats);

/* Releases the memory that is kept for later calls. `bytes` may be null. */
hostjit_status hostjit_trim(int64_t* bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
