/* How a test steers and questions the stand-in for the CUDA driver and cuBLAS. Any thread may call
 * these. docs/testing.md lists the counts and the settings. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* How many objects of a kind are alive ("allocations", "graphs"), how often a function has been
 * called ("cuLaunchKernel", with no "_v2"), or a total ("calls", "rejections"). -1 for a name that
 * is none of these. */
int64_t stand_in_count(const char* what);

/* Returns 0, or 1 if there is no such setting. */
int stand_in_set(const char* setting, int64_t value);

/* Makes the `nth` call from now fail, counting from 1; 0 cancels this. A `function` of null counts
 * all calls, and one such as "!cuCtx" all whose names do not start so. A call that releases, or
 * waits, still does so. */
void stand_in_fail_call(const char* function, int64_t nth);

/* The function that `stand_in_fail_call` made fail, or "" if its turn has not come. */
const char* stand_in_failed_call(void);

/* Why the last call was rejected, or the device faulted. Valid until the next such event. */
const char* stand_in_last_message(void);

/* Runs all queued work, forgets faults, and restores the settings. Objects and counts stay. */
void stand_in_reset(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
