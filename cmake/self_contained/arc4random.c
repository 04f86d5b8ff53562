// Debian's static LLVM calls arc4random, which glibc has only from 2.36 on.
#include <errno.h>
#include <stdint.h>
#include <sys/random.h>
#include <time.h>

__attribute__((visibility("hidden"))) uint32_t arc4random(void) {
  uint32_t bits = 0;
  while (getrandom(&bits, sizeof bits, 0) < 0) {
    if (errno != EINTR) {
      // A sandbox may forbid the call. LLVM only names temporary files with these bits.
      struct timespec now;
      timespec_get(&now, TIME_UTC);
      return (uint32_t)now.tv_nsec;
    }
  }
  return bits;
}
