// The code of the GPU kernels. What they compute is tested in tests/cuda.
#include <doctest/doctest.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/SourceMgr.h>

#include <array>

#include "hostjit/error.hpp"
#include "jit/gpu/compiled.hpp"
#include "jit/gpu/target.hpp"

namespace hostjit::testing {
namespace {

std::string ptx_of(const std::string& parameters, const std::string& body) {
  return compile_kernels(program_of(parameters, body)).ptx;
}

TEST_CASE("ptxas takes every schedule, and spills nothing" * doctest::skip(!has_ptxas())) {
  const std::vector<std::pair<std::string, std::string>> programs{
      {"%x: f32[B, 1536], %b: f32[1536]", "%a = add(%x, %b); %y = gelu(%a)"},
      {"%x: f16[N]", "%s = sin(%x); %y = pow(%s, %x)"},
      {"%x: i64[N], %d: i64[N]", "%p = pow(%x, %d); %y = rem(%p, %d)"},
      {"%t: bf16[V, 384], %i: i64[B]", "%y = index_select(%t, %i)"},
      {"%x: f32[M, N]", "%t = permute(%x, dims=[1, 0]); %y = copy(%t)"},
      {"%x: f32[B, 384], %r: f32[B, 384], %w: f32[384], %b: f32[384]",
       "%a = add(%x, %r); %y = layer_norm(%a, %w, %b)"},
      {"%x: f16[B, 8192], %w: f16[8192]", "%y = layer_norm(%x, %w, %w)"},
      {"%x: f32[B, S]", "%y = softmax(%x, dim=1)"},
      {"%x: f64[M, N]", "%y = softmax(%x, dim=0)"},
      {"%x: f32[M, N]", "%y = sum(%x, dims=[0])"},
      {"%x: f32[M, N]", "%y = argmax(%x, dim=1)"},
      {"%x: bool[M, N]", "%y = amax(%x, dims=[0])"},
      {"%x: f32[N]", "%y = cumsum(%x, dim=0)"},
      {"%x: i32[M, N]", "%y = cumsum(%x, dim=0)"},
      {"%x: bf16[M], %v: bf16[N], %i: i64[N]", "%y = index_put(%x, %v, %i, accumulate=true)"},
      {"%x: i8[M], %v: i8[N], %i: i64[N]", "%y = index_put(%x, %v, %i, accumulate=true)"},
  };
  constexpr std::array architectures{80, 90, 100};
  std::size_t turn = 0;
  for (const auto& program : programs) {
    CAPTURE(program.second);
    const int architecture = architectures.at(turn++ % architectures.size());
    const GpuCode code = compile_kernels(program_of(program.first, program.second), architecture);
    const auto resources = assemble(code.ptx, architecture);
    CHECK(resources.size() == code.names.size());
    for (const auto& kernel : resources) {
      INFO(kernel.first, ": ", kernel.second.registers, " registers");
      CHECK(kernel.second.spilled_bytes + kernel.second.stack_bytes == 0);
    }
  }
}

TEST_CASE("dense operands move sixteen bytes at a time") {
  for (const char* body : {"%y = relu(%x)", "%y = softmax(%x, dim=1)", "%y = layer_norm(%x)",
                           "%y = softmax(%x, dim=0)", "%y = cumsum(%x, dim=1)"}) {
    CAPTURE(body);
    const std::string ptx = ptx_of("%x: f32[B, 512]", body);
    CHECK(occurrences(ptx, "ld.global.v4.b32") > 0);
    CHECK(occurrences(ptx, "st.global.v4.b32") > 0);
  }
}

TEST_CASE("a row that fits in a warp is read once, with no barrier") {
  const std::string ptx = ptx_of("%x: f32[B, 384]", "%y = layer_norm(%x)");
  const std::string first = ptx.substr(0, ptx.find("_general("));
  CHECK(occurrences(first, "ld.global") == 3);
  CHECK(occurrences(first, "shfl.sync.bfly") == 10);
  CHECK(occurrences(first, "bar.") == 0);
}

TEST_CASE("a product and a sum keep their own roundings") {
  const std::string ptx = ptx_of("%x: f32[N], %z: f32[N]", "%p = mul(%x, %z); %y = add(%p, %z)");
  CHECK(occurrences(ptx, "fma.") == 0);
  CHECK(occurrences(ptx, "mul.rn.f32") > 0);
  CHECK(occurrences(ptx, "mul.f32") + occurrences(ptx, "add.f32") == 0);
}

TEST_CASE("equal kernels are emitted once") {
  const std::string parameters = "%x: f32[B, 64]";
  const GpuCode one = compile_kernels(program_of(parameters, "%y = softmax(%x, dim=1)"));
  const GpuCode two = compile_kernels(program_of(
      parameters,
      "%a = softmax(%x, dim=1); %b = slice(%a, dim=0, start=1); %y = softmax(%b, dim=1)"));
  CHECK(two.operations == 2);
  CHECK(two.names == one.names);
}

TEST_CASE("what NVPTX cannot do is found before LLVM meets it") {
  const auto lacking = [](const std::string& instruction) {
    llvm::LLVMContext context;
    llvm::SMDiagnostic error;
    const auto module = llvm::parseAssemblyString(
        "declare float @erff(float)\ndefine float @inner(float %x) {\n%y = " + instruction +
            "\nret float %y\n}\ndefine void @kernel() {\ncall float @inner(float 1.0)\nret void\n}",
        error, context);
    REQUIRE(module != nullptr);
    return jit::gpu::find_unsupported(*module->getFunction("kernel")).value_or("");
  };
  CHECK(lacking("call float @llvm.sqrt.f32(float %x)") == "");
  CHECK(lacking("call float @llvm.exp.f32(float %x)") == "llvm.exp.f32");
  CHECK(lacking("call float @erff(float %x)") == "erff");
  CHECK(lacking("frem float %x, %x") == "frem");
}

TEST_CASE("the code is for the newest architecture that the device can run") {
  const std::string program = program_of("%x: f32[4]", "%y = neg(%x)");
  CHECK(occurrences(compile_kernels(program, 86).ptx, ".target sm_86\n") == 1);
  CHECK(occurrences(compile_kernels(program, 95).ptx, ".target sm_90\n") == 1);
  CHECK_THROWS_WITH_AS(compile_kernels(program, 61), "GPU kernels need sm_70 or newer, not sm_61",
                       ProgramError);
}

}  // namespace
}  // namespace hostjit::testing
