// Single instructions. The expected bits are worked out by hand from the PTX ISA and IEEE 754.
#include <utility>

#include "cuda/stand_in_tests/bench.hpp"

namespace hostjit::test {
namespace {

using Table = std::initializer_list<std::pair<std::string, std::uint64_t>>;

// The result is whichever of `%h0`, `%r0`, `%d0` and `%p0` the text writes.
void check_results(Table table) {
  for (const auto& [text, expected] : table) {
    INFO(text);
    CHECK(Bench::run("mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %d0, 0; mov.pred %p0, 0;" + text +
                     "; cvt.u64.u16 %d1, %h0; cvt.u64.u32 %d2, %r0; selp.b64 %d3, 1, 0, %p0;"
                     "or.b64 %d0, %d0, %d1; or.b64 %d0, %d0, %d2; or.b64 %d0, %d0, %d3;")[0] ==
          expected);
  }
}

TEST_CASE_FIXTURE(Bench, "integer instructions") {
  check_results({
      {"add.s16 %h0, 0xFFFF, 2", 1},
      {"add.sat.s32 %r0, 0x7FFFFFFF, 5", 0x7FFFFFFF},
      {"add.s16x2 %r0, 0x0001FFFF, 0x00010001", 0x00020000},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0", 6},
      {"sub.cc.s64 %d1, 0, 1; subc.s64 %d0, 5, 0", 4},
      {"mul.wide.s32 %d0, -2, 3", -6ULL},
      {"mul.wide.u32 %d0, -1, 2", 0x1FFFFFFFE},
      {"mul.hi.u64 %d0, -1, -1", -2ULL},
      {"mul.hi.s32 %r0, -1, 5", 0xFFFFFFFF},
      {"mad.lo.s32 %r0, 3, 4, -2", 10},
      {"div.s32 %r0, -7, 2", 0xFFFFFFFD},
      {"div.u32 %r0, -7, 2", 0x7FFFFFFC},
      {"div.s64 %d0, 0x8000000000000000, -1", 1ULL << 63},
      {"rem.s16 %h0, -7, 2", 0xFFFF},
      {"min.s32 %r0, -1, 1", 0xFFFFFFFF},
      {"min.u32 %r0, -1, 1", 1},
      {"abs.s16 %h0, 0xFFFE", 2},
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, 0x80000000, 40", 0xFFFFFFFF},
      {"add.s16 %h1, 0xFFFF, 3; shr.u16 %h0, %h1, 1", 1},
      {"shf.l.wrap.b32 %r0, 0xAB000000, 0x12345678, 40", 0x345678AB},
      {"shf.r.clamp.b32 %r0, 1, 2, 40", 2},
      {"bfe.u32 %r0, 0xABCD, 4, 8", 0xBC},
      {"bfe.s32 %r0, 0xABCD, 4, 8", 0xFFFFFFBC},
      {"bfi.b32 %r0, 0xFF1, 0xABCD, 4, 4", 0xAB1D},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741U", 0xFF774411},
      {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A", 0x1A},
      {"clz.b32 %r0, 1", 31},
      {"clz.b64 %r0, 0", 64},
      {"popc.b32 %r0, -1", 32},
      {"brev.b32 %r0, 3", 0xC0000000},
      {"bfind.u32 %r0, 0x50", 6},
      {"szext.wrap.s32 %r0, 0x1F, 5", 0xFFFFFFFF},
      {"bmsk.clamp.b32 %r0, 4, 3", 0x70},
      {"setp.lt.s16 %p0, 0xFFFF, 0", 1},
      {"setp.lt.u16 %p1|%p0, 0xFFFF, 0", 1},
      {"mov.pred %p1, -1; setp.eq.and.b32 %p0, 1, 1, !%p1", 0},
      {"mov.pred %p1, -1; not.pred %p2, %p1; @!%p2 mov.b32 %r0, 7", 7},
      {"mov.b16 %h1, -1; mov.b16 %h2, 2; mov.b32 %r0, {%h1, %h2}", 0x0002FFFF},
      {"mov.b64 %d1, 0x500000006; mov.b64 {_, %r0}, %d1", 5},
  });
}

TEST_CASE_FIXTURE(Bench, "float instructions") {
  check_results({
      {"add.rn.f32 %r0, 1.5, 0f3F000000", 0x40000000},
      {"add.rp.f32 %r0, 1.0, 1e-30", 0x3F800001},
      {"sub.rz.f64 %d0, 1.0, 1e-30", 0x3FEFFFFFFFFFFFFF},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"fma.rm.f32 %r0, 1.0, 1.0, -1e-30", 0x3F7FFFFF},
      {"mul.f32 %r0, 0f00000001, 1.0", 1},
      {"mul.ftz.f32 %r0, 0f80000001, 1.0", 0x80000000},
      {"add.sat.f32 %r0, 1.0, 1.0", 0x3F800000},
      {"div.rn.f32 %r0, 1.0, 3.0", 0x3EAAAAAB},
      {"div.rn.f32 %r0, 0.0, 0.0", 0x7FFFFFFF},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
      {"sqrt.rn.f64 %d0, 2.0", 0x3FF6A09E667F3BCD},
      {"ex2.approx.ftz.f32 %r0, -2.0", 0x3E800000},
      {"rsqrt.approx.f32 %r0, 4.0", 0x3F000000},
      {"max.f32 %r0, 0f7FC00000, 1.0", 0x3F800000},
      {"max.NaN.f32 %r0, 1.0, 0f7FC00000", 0x7FFFFFFF},
      {"min.f32 %r0, 0.0, -0.0", 0x80000000},
      {"max.f32 %r0, -0.0, 0.0", 0},
      {"copysign.f32 %r0, -1.0, 2.0", 0xC0000000},
      {"testp.infinite.f32 %p0, 0fFF800000", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
      {"set.gt.f32.f32 %r0, 2.0, 1.0", 0x3F800000},
      {"mov.b32 %r1, 0x3C004000; add.rn.f16x2 %r0, %r1, %r1", 0x40004400},
      {"mov.b16 %h1, 0x4000; sub.rn.f32.f16 %r0, %h1, 0f3F000000", 0x3FC00000},
      {"mov.b16 %h1, 0x4000; fma.rn.f32.bf16 %r0, %h1, %h1, 1.0", 0x40A00000},
      {"mov.b32 %r1, 0x3F80C000; neg.bf16x2 %r0, %r1", 0xBF804000},
      {"mov.b16 %h1, 0x4000; fma.rn.bf16 %h0, %h1, %h1, %h1", 0x40C0},
      {"mov.b32 %r1, 0x3C004000; mov.b32 %r2, 0x40003C00; setp.lt.f16x2 %p1|%p0, %r1, %r2", 1},
      {"mov.b64 %d1, 0x3F80000040000000; mul.rn.f32x2 %d0, %d1, %d1", 0x3F80000040800000},
  });
}

TEST_CASE_FIXTURE(Bench, "conversions") {
  check_results({
      {"cvt.s32.s8 %r0, 0x180", 0xFFFFFF80},
      {"cvt.u64.u32 %d0, -1", 0xFFFFFFFF},
      {"cvt.sat.u8.s32 %r0, -5", 0},
      {"cvt.rzi.s32.f32 %r0, -2.7", 0xFFFFFFFE},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rzi.s16.f32 %h0, 1e9", 0x7FFF},
      {"cvt.rzi.u64.f64 %d0, 1e30", -1ULL},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 %d0, 0f7FC00000", 1ULL << 63},
      {"cvt.rmi.f32.f32 %r0, -0.5", 0xBF800000},
      {"cvt.rn.f32.s32 %r0, 16777219", 0x4B800002},
      {"cvt.rz.f32.u64 %r0, -1", 0x5F7FFFFF},
      {"cvt.rn.f64.s64 %d0, -1", 0xBFF0000000000000},
      {"cvt.rn.f16.f32 %h0, 65519.0", 0x7BFF},
      {"cvt.rn.f16.f32 %h0, 65520.0", 0x7C00},
      {"cvt.rz.f16.f32 %h0, 1e9", 0x7BFF},
      {"cvt.rn.f16.f64 %h0, 9e-8", 2},
      {"cvt.rn.bf16.f32 %h0, 0f3F818000", 0x3F82},
      {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3F804000},
      {"cvt.rn.relu.f16.f32 %h0, -1.0", 0},
      {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1", 0xB3800000},
  });
}

TEST_CASE_FIXTURE(Bench, "loads, stores, atomics and jumps") {
  check_results({
      {"st.b8 [%own], 0x80; ld.s8 %r0, [%own]", 0xFFFFFF80},
      {"st.shared.v4.b32 [tile+16], {1, 2, 3, 4}; ld.shared.b64 %d0, [tile+24]", 0x400000003},
      {"mov.u32 %r1, tile; st.shared.b32 [%r1+4], 9; cvta.shared.u64 %d1, tile;"
       "ld.v2.b32 {%r2, %r0}, [%d1]",
       9},
      {"ld.shared.b32 %r0, [tile]", 0x7FF57FF5},
      {".local .align 8 .b8 depot[16]; mov.b64 %d1, depot; st.local.b32 [%d1+8], 5;"
       "cvta.local.u64 %d2, %d1; add.s64 %d2, %d2, 12; ld.b32 %r0, [%d2+-4]",
       5},
      {"mov.b64 %d1, out; cvta.param.u64 %d1, %d1; ld.b64 %d2, [%d1]; setp.eq.b64 %p0, %d2, %base",
       1},
      {"red.global.add.f32 [%own], 1.5; atom.global.exch.b32 %r0, [%own], 0", 0x3FC00000},
      {"atom.max.s32 %r1, [%own], -1; atom.cas.b32 %r1, [%own], 0, 4; atom.cas.b32 %r1, [%own], 0, "
       "5;"
       "ld.b32 %r0, [%own]",
       4},
      {"T: .branchtargets A, B; brx.idx 1, T; A: add.s32 %r0, %r0, 1; B: add.s32 %r0, %r0, 2", 2},
  });
}

TEST_CASE_FIXTURE(Bench, "functions call each other and read the module's tables") {
  const std::string globals = R"(
    .const .align 4 .b8 table[8] = {1, 0, 0, 0, 7};
    .func (.param .b32 result) scaled_factorial(.param .b32 n) {
      .reg .b32 %r<3>; .reg .pred %p;
      ld.param.b32 %r0, [n];
      ld.const.b32 %r1, [table+4];
      setp.eq.b32 %p, %r0, 0;
      @%p bra DONE;
      { .param .b32 less; .param .b32 got;
        sub.s32 %r2, %r0, 1;
        st.param.b32 [less], %r2;
        call.uni (got), scaled_factorial, (less);
        ld.param.b32 %r1, [got]; }
      mul.lo.s32 %r1, %r1, %r0;
    DONE:
      st.param.b32 [result], %r1;
      ret;
    })";
  CHECK(run(".param .b32 n; .param .b32 got; st.param.b32 [n], %t;"
            "call (got), scaled_factorial, (n); ld.param.u32 %d0, [got];",
            5, globals) == Words{7, 7, 14, 42, 168});
}

TEST_CASE_FIXTURE(Bench, "what is wrong or unknown is refused, with its line") {
  const std::pair<std::string, std::string> modules[] = {
      {module_around("tex.1d.v4.s32.s32 %r0, %r1;"), "line 11: the stand-in does not know"},
      {module_around("add.rq.f32 %r0, %r1, %r2;"), "does not know .rq"},
      {module_around("mul.f32.f16 %r0, %h1, %r2;"), "this form of 'mul'"},
      {module_around("add.s32 %r0, %r1;"), "takes 3 operands"},
      {module_around("add.s32 %r8, %r1, %r1;"), "'%r8' is not declared"},
      {module_around("bra NOWHERE;"), "'NOWHERE' is not defined"},
      {module_around("call erff;", ".extern .func erff();"), "'erff' is not defined"},
      {module_around(".shared .b8 big[49152]; ld.shared.b8 %h0, [big]; ld.shared.b8 %h0, [tile];"),
       "too much shared memory"},
      {module_around("", ".entry k.1() { ret; }"), "'k.1' is not a name"},
      {module_around("", ".entry big(.param .b8 all[4353]) { ret; }"), "too large"},
      {".version 7.8\n.target sm_90\n.address_size 64\n", "does not run on sm_80"},
      {".version 3.2\n.target sm_999\n.address_size 64\n", "no such .target"},
  };
  for (const auto& [text, reason] : modules) {
    std::string log(200, '\0');
    void* module = nullptr;
    const int options[] = {5, 6};
    std::uintptr_t values[] = {reinterpret_cast<std::uintptr_t>(log.data()), log.size()};
    CHECK(cu_status("cuModuleLoadDataEx", &module, text.c_str(), 2, options, values) ==
          invalid_ptx);
    CHECK_MESSAGE(log.find(reason) != std::string::npos, log.c_str());
  }
  void* module = nullptr;
  CHECK(cu_status("cuModuleLoadData", &module, ".version 9.1") == unsupported_ptx_version);
}

}  // namespace
}  // namespace hostjit::test
