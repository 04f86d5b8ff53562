// An embedder's kernels, functions, buffers and state on a GPU.
#include "api/data.hpp"
#include "cuda/driver.hpp"
#include "hostjit/device.hpp"

namespace hostjit::test {
namespace {

constexpr Device gpu{Device::Kind::cuda, 0};

// Each block reverses its part of x through dynamic shared memory, and scales it by k.
constexpr const char* flip_ptx = R"(
.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 room[];
// .entry flip(.param .u64 not_this)
.visible .entry flip(.param .u64 .ptr .global .align 4 x, .param .u32 last, /* , */
                     .param .f32 k, .param .u64 y) {
  .reg .b32 %r<8>;
  .reg .b64 %d<6>;
  .reg .f32 %f<3>;
  mov.u32 %r0, %tid.x;
  mov.u32 %r1, %ctaid.y;
  mov.u32 %r2, %ntid.x;
  mad.lo.u32 %r3, %r1, %r2, %r0;
  mul.wide.u32 %d0, %r3, 4;
  ld.param.u64 %d1, [x];
  add.u64 %d1, %d1, %d0;
  ld.global.f32 %f0, [%d1];
  mov.u32 %r4, room;
  mad.lo.u32 %r5, %r0, 4, %r4;
  st.shared.f32 [%r5], %f0;
  bar.sync 0;
  ld.param.u32 %r6, [last];
  sub.u32 %r6, %r6, %r0;
  mad.lo.u32 %r7, %r6, 4, %r4;
  ld.shared.f32 %f1, [%r7];
  ld.param.f32 %f2, [k];
  mul.f32 %f1, %f1, %f2;
  ld.param.u64 %d2, [y];
  add.u64 %d2, %d2, %d0;
  st.global.f32 [%d2], %f1;
  ret;
})";

Options on_gpu() { return {.device = "cuda", .kernels = {{"rows", {flip_ptx, "flip"}}}}; }

Floats fetched(const Datum& tensor, Stream stream = nullptr) {
  return values(copy_to(std::get<Tensor>(tensor), {}, stream));
}

void copy_on_stream(const ExternalCall& call) {
  const auto& from = std::get<Tensor>(call.arguments[0]);
  CHECK(from.device() == gpu);
  cu("cuMemcpyDtoDAsync", std::get<Tensor>(call.results[0]).data(), from.data(),
     4 * from.element_count(), call.stream);
}

// One that does not wait for the legacy stream.
class OwnStream {
 public:
  OwnStream() { cu("cuStreamCreate", &handle, 1); }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { call_with_words(destroy_, handle); }

  Stream handle = nullptr;

 private:
  CurrentContext context_;
  void* destroy_ = driver_symbol("cuStreamDestroy_v2");
};

TEST_CASE("an embedder's kernel runs in its place among hostjit's, at every size and on replay") {
  const Executable f = compile(parse(R"(
    extern @rows(%x: f32[R, C], %last: i64, %k: f64) -> (f32[R, C])
    func @main(%x: f32[B, N], %last: i64, %spare: i64) {
      %a = add(%x, 1.0)
      %b = launch @rows(%a, %last, 0.5, grid=[1, B], block=[N], shared=4*N + %spare) // here
      %p = permute(%b, dims=[1, 0])
      %c = launch @rows(%p, B - 1, 4.0, grid=[min(B, 1), N], block=[B], shared=4*B)
      %d = neg(%c)
      return %d
    })"),
                               on_gpu());
  const Tensor x = copy_to(floats({2, 3}, {1, 2, 3, 4, 5, 6}), gpu);
  for (const std::int64_t spare : {0, 0, 0, 60000, 0}) {
    CHECK(fetched(f({x, 2L, spare})[0]) == Floats{-14, -8, -12, -6, -10, -4});
    CHECK(f.stats().live_bytes == 0);
  }
  CHECK(values(f({floats({1, 2}, {1, 2}), 1L, 0L})[0]) == Floats{-6, -4});
  CHECK(values(f({floats({0, 2}, {}), 1L, 0L})[0]).empty());
  const auto error = [&](const Tensor& input, std::int64_t last, std::int64_t spare) {
    return refusal<RunError>([&] { f({input, last, spare}); });
  };
  check_contains(error(x, 1L << 32, 0), "<text>:5:12: error: @rows failed: %last is 4294967296");
  check_contains(error(x, 2, 1L << 40), "no GPU takes grid=[1, 2, 1], block=[3, 1, 1]");
  check_contains(error(floats({1, 2000}, Floats(2000)), 1999, 0), "@rows failed: cuLaunchKernel");
  CHECK(fetched(f({x, 2L, 0L})[0]).front() == -14);
}

TEST_CASE("a kernel that does not fit its declaration is refused by compile") {
  const auto error = [](const std::string& declaration, const Builder::Operands& scalars,
                        const Options& options = on_gpu()) {
    Builder builder;
    Builder::Operands operands{builder.parameter("x", "f32[4]")};
    operands.insert(operands.end(), scalars.begin(), scalars.end());
    const Value y =
        builder.add_launch(declaration + " -> f32[4]", operands, "grid=[1], block=[4]")[0];
    return refusal<ProgramError>([&] { compile(builder.finish({y}), options); });
  };
  const std::string fitting = "(%x: f32[4], %n: i64, %k: f64)";
  CHECK(error("@rows" + fitting, {3L, 1.0}) == "no error");
  check_contains(error("@other" + fitting, {3L, 1.0}), "no kernel named 'other'");
  check_contains(error("@rows(%x: f32[4])", {}),
                 "its PTX has 4 parameters, but the declaration passes 2");
  check_contains(error("@rows(%x: f32[4], %n: i64, %k: i64)", {3L, 1L}),
                 "parameter 2 of its PTX is .f32, which cannot take %k: i64");
  Options options = on_gpu();
  options.kernels["rows"].entry = "";
  check_contains(error("@rows" + fitting, {3L, 1.0}, options), "its PTX has no .entry rows");
  options.kernels["rows"] = {flip_ptx + std::string("nonsense"), "flip"};
  check_contains(error("@rows" + fitting, {3L, 1.0}, options), "cuModuleLoadDataEx failed");
}

TEST_CASE("an external function's work on the stream lies between the kernels around it") {
  const OwnStream stream;
  Options options = on_gpu();
  options.functions["move"] = [&](const ExternalCall& call) {
    CHECK(call.stream == stream.handle);
    copy_on_stream(call);
  };
  const Executable f = compile(parse(R"(
    extern @move(%x: f32[N]) -> (f32[N])
    func @main(%x: f32[N], %k: f64) {
      %y = for %i in range(0, 5, 1) carry(%a = %x) {
        %b = add(%a, %k)
        %c = call @move(%b)
        %d = mul(%c, 2.0)
        yield %d
      }
      return %y
    })"),
                               options);
  const Tensor x = copy_to(floats({2}, {0, 1}), gpu);
  for (const float k : {1.0F, 2.0F, 3.0F, 4.0F}) {
    const std::vector<Datum> arguments{x, double{k}};
    CHECK(fetched(f.call(arguments, {.stream = stream.handle})[0], stream.handle) ==
          Floats{62 * k, 62 * k + 32});
  }
}

TEST_CASE("in a stream_for, an external function gets its iteration's stream") {
  Options options = on_gpu();
  options.functions["move"] = copy_on_stream;
  const Executable f = compile(parse(R"(
    extern @move(%x: f32[N]) -> (f32[N])
    func @main(inout %t: f32[B, 2]) {
      stream_for %i in range(0, B, 1) {
        %row = select(%t, dim=0, index=%i)
        %a = add(%row, 1.0)
        %b = call @move(%a)
        neg(%b, out=%row)
      }
    })"),
                               options);
  const Tensor t = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  f({t});
  CHECK(values(t) == Floats{-2, -3, -4, -5, -6, -7});
}

TEST_CASE("results reach the caller's buffers on the device and on the host") {
  const Executable f = compile(
      parse("func @f(%x: f32[2, 2]) { %y = neg(%x) %p = permute(%x, dims=[1, 0]) return %y, %p }"),
      on_gpu());
  const Tensor host = floats({2, 2}, {1, 2, 3, 4});
  for (const Tensor& x : {copy_to(host, gpu), host}) {
    for (const Device device : {gpu, Device()}) {
      const Tensor room = copy_to(floats({12}, Floats(12)), device);
      const auto at = [&](std::int64_t offset) {
        return Tensor(DType::f32, static_cast<float*>(room.data()) + offset, Sizes{2, 2}, {}, {},
                      device);
      };
      for (const std::int64_t offset : {0, 1}) {
        const std::vector<std::optional<Tensor>> buffers{at(offset), at(7)};
        f.call(std::vector<Datum>{x}, {.results = buffers});
        CHECK(fetched(*buffers[0]) == Floats{-1, -2, -3, -4});
        CHECK(fetched(*buffers[1]) == Floats{1, 3, 2, 4});
      }
    }
  }
}

TEST_CASE("calls that change state on a GPU keep their order across streams") {
  const OwnStream streams[2];
  const Executable f =
      compile(parse("func @f(inout %t: f32[2], %k: f64) { %d = mul(%t, 10.0) add(%d, %k, out=%t) "
                    "return %t }"),
              on_gpu())
          .with_state({{"t", floats({2}, {0, 1})}});
  std::vector<Datum> seen;
  seen.reserve(4);
  for (int step = 1; step <= 4; ++step) {
    seen.push_back(f.call(std::vector<Datum>{1.0 * step}, {.stream = streams[step % 2].handle})[0]);
  }
  CHECK(values(f.state("t")) == Floats{1234, 11234});
  CHECK(fetched(seen[1], streams[0].handle) == Floats{12, 112});
  CHECK(fetched(f.clone()({7.0})[0]) == Floats{7, 17});
}

TEST_CASE("a loop of launches can be stopped") {
  const Executable f =
      compile(parse("func @f(%x: f32[N], %n: i64) { %y = for %i in range(0, %n, 1) "
                    "carry(%a = %x) { %b = neg(%a) yield %b } return %y }"),
              on_gpu());
  const Tensor x = floats({2}, {1, 2});
  int polls = 0;
  CHECK_THROWS_AS(
      f.call(std::vector<Datum>{x, 1L << 62}, {.should_stop = [&] { return ++polls == 9; }}),
      CancelledError);
  CHECK(values(f({x, 3L})[0]) == Floats{-1, -2});
}

}  // namespace
}  // namespace hostjit::test
