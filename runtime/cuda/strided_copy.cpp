#include "runtime/cuda/strided_copy.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

namespace hostjit::runtime::cuda {
namespace {

constexpr std::int64_t threads = 256;
constexpr std::size_t words = 12;

// The words are the destination and its three strides in bytes; the same for the source; the number
// of elements, rows and columns; and an element's bytes.
constexpr const char* ptx = R"(
.version 7.0
.target sm_70
.address_size 64

.visible .entry copy_strided(.param .align 8 .b8 words[96])
{
  .reg .pred %p<4>;
  .reg .b16 %h<1>;
  .reg .b32 %r<5>;
  .reg .b64 %w<12>;
  .reg .b64 %d<9>;

  ld.param.b64 %w0, [words];
  ld.param.b64 %w1, [words+8];
  ld.param.b64 %w2, [words+16];
  ld.param.b64 %w3, [words+24];
  ld.param.b64 %w4, [words+32];
  ld.param.b64 %w5, [words+40];
  ld.param.b64 %w6, [words+48];
  ld.param.b64 %w7, [words+56];
  ld.param.b64 %w8, [words+64];
  ld.param.b64 %w9, [words+72];
  ld.param.b64 %w10, [words+80];
  ld.param.b64 %w11, [words+88];
  setp.ne.s64 %p0, %w4, 0;
  setp.eq.s64 %p1, %w11, 2;
  setp.eq.s64 %p2, %w11, 4;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mov.u32 %r3, %nctaid.x;
  cvt.u64.u32 %d0, %r2;
  mad.wide.u32 %d0, %r0, %r1, %d0;
  mul.wide.u32 %d1, %r3, %r1;
NEXT:
  setp.ge.u64 %p3, %d0, %w8;
  @%p3 bra DONE;
  rem.u64 %d2, %d0, %w10;
  div.u64 %d3, %d0, %w10;
  div.u64 %d4, %d3, %w9;
  rem.u64 %d3, %d3, %w9;
  mad.lo.s64 %d5, %d4, %w1, %w0;
  mad.lo.s64 %d5, %d3, %w2, %d5;
  mad.lo.s64 %d5, %d2, %w3, %d5;
  mad.lo.s64 %d6, %d4, %w5, %w4;
  mad.lo.s64 %d6, %d3, %w6, %d6;
  mad.lo.s64 %d6, %d2, %w7, %d6;
  add.s64 %d0, %d0, %d1;
  @%p1 bra TWO;
  @%p2 bra FOUR;
  mov.b64 %d7, 0;
  @%p0 ld.global.b64 %d7, [%d6];
  st.global.b64 [%d5], %d7;
  bra NEXT;
FOUR:
  mov.b32 %r4, 0;
  @%p0 ld.global.b32 %r4, [%d6];
  st.global.b32 [%d5], %r4;
  bra NEXT;
TWO:
  mov.b16 %h0, 0;
  @%p0 ld.global.b16 %h0, [%d6];
  st.global.b16 [%d5], %h0;
  bra NEXT;
DONE:
  ret;
}
)";

const Kernel& kernel_on(Gpu& gpu) {
  struct Loaded {
    explicit Loaded(Gpu& gpu) : module(gpu, ptx) {}
    Module module;
    Kernel kernel{module.function("copy_strided"), "copy_strided", words};
  };
  struct Registry {
    std::mutex mutex;
    std::map<int, Loaded> devices;
  };
  // Never unloaded, like the context.
  static Registry& registry = *new Registry;
  const std::scoped_lock lock(registry.mutex);
  return registry.devices.try_emplace(gpu.device().index, gpu).first->second.kernel;
}

}  // namespace

void copy_strided(Queue& queue, std::int64_t element_bytes, const Triple& sizes, void* to,
                  const Triple& to_strides, const void* from, const Triple& from_strides) {
  const std::int64_t count = sizes[0] * sizes[1] * sizes[2];
  const std::array<std::int64_t, words> arguments{std::bit_cast<std::int64_t>(to),
                                                  to_strides[0] * element_bytes,
                                                  to_strides[1] * element_bytes,
                                                  to_strides[2] * element_bytes,
                                                  std::bit_cast<std::int64_t>(from),
                                                  from_strides[0] * element_bytes,
                                                  from_strides[1] * element_bytes,
                                                  from_strides[2] * element_bytes,
                                                  count,
                                                  sizes[1],
                                                  sizes[2],
                                                  element_bytes};
  const std::int64_t blocks = std::min((count + threads - 1) / threads, max_blocks);
  queue.launch(kernel_on(queue.gpu()), static_cast<unsigned>(blocks), threads, arguments.data());
}

}  // namespace hostjit::runtime::cuda
