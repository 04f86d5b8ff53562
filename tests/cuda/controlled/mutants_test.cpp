// Takes away one barrier or one wait, to show that the comparison with the interpreter then fails.
#include <fstream>
#include <sstream>

#include "cuda/controlled/steering.hpp"

namespace hostjit::test {
namespace {

std::string on_rows(const std::string& type, const std::string& body) {
  return "func @main(%x: " + type + ") {\n" + body + "\nreturn %y }";
}

std::vector<Datum> arguments_for(const Program& program) {
  std::vector<Datum> arguments;
  const std::vector<Parameter> parameters = program.parameters();
  for (const auto& shape : program.parameter_shapes({})) {
    arguments.emplace_back(small_numbers(parameters[arguments.size()].dtype, shape.value()));
  }
  return arguments;
}

TEST_CASE_FIXTURE(Steering, "the first barrier of each kind of kernel is missed") {
  std::stringstream lane0;
  lane0 << std::ifstream("examples/lane0.hir").rdbuf();
  const std::string programs[] = {
      on_rows("f32[40, 70]", "%t = permute(%x, dims=[1, 0])\n%y = copy(%t)"),
      on_rows("f32[2, 8192]", "%y = softmax(%x, dim=1)"),
      on_rows("f32[2, 8192]", "%y = argmax(%x, dim=1)"),
      on_rows("f32[300, 40]", "%y = sum(%x, dims=[0])"),
      on_rows("f32[5000]", "%y = cumsum(%x, dim=0)"),
      lane0.str(),
  };
  for (const std::string& text : programs) {
    INFO(text);
    const Executable executable = compiled_for_gpu(text);
    const std::vector<Datum> arguments = arguments_for(executable.program());
    for (const std::int64_t order : {0, 1, 2}) {
      set("order", order);
      CHECK(difference_on_gpu(executable, arguments, 1e-5) == "");
      set("quiet", 1);
      set("drop_barrier", 1);
      CHECK(added("barriers_dropped",
                  [&] { CHECK(difference_on_gpu(executable, arguments, 1e-5) != ""); }) > 0);
      check_contains(stand_in_last_message(), "a race on shared memory");
      stand_in_reset();
    }
  }
}

TEST_CASE_FIXTURE(Steering, "a wait that forks or joins a stream_for is missed") {
  const Program program = parse(R"(func @main(%x: f32[8, 4], %w: f32[4, 4]) {
    %n = neg(%x)
    %h = matmul(%n, %w)
    %y = cumsum(%h, dim=0)
    return %y
  })");
  const Executable split = compile(program, {.device = "cuda", .streams = 2, .split = 2});
  unsigned seed = 0;
  const auto differs = [&] {
    // New numbers each time, since the buffers still hold those of the last call.
    ++seed;
    return !difference_on_gpu(
                split, {small_numbers(DType::f32, {8, 4}, seed), small_numbers(DType::f32, {4, 4})})
                .empty();
  };
  CHECK_FALSE(differs());
  // The first fork and both joins. The second fork cannot be seen to be missing: in these orders
  // the stand-in has run the producer before it comes to that stream.
  for (const std::int64_t wait : {1, 3, 4}) {
    INFO("wait ", wait);
    bool noticed = false;
    for (const std::int64_t order : {0, 1}) {
      set("quiet", 1);
      set("order", order);
      set("drop_wait", wait);
      noticed = differs() || noticed;
      stand_in_reset();
    }
    CHECK(noticed);
  }
}

constexpr const char* weighted = R"(
  func @main(%x: f32[4]) {
    %w = constant(values=[1, 2, 3, 5]) : f32[4]
    %y = mul(%x, %w)
    return %y
  })";

TEST_CASE_FIXTURE(Steering, "the wait for the stream that uploads the weights is missed") {
  const std::vector<Datum> arguments{small_numbers(DType::f32, {4})};
  const Executable patient = compiled_for_gpu(weighted);
  CHECK(difference_on_gpu(patient, arguments) == "");
  set("quiet", 1);
  set("drop_synchronize", -1);
  const Executable hasty = compiled_for_gpu(weighted);
  set("drop_synchronize", 0);
  CHECK(difference_on_gpu(hasty, arguments) != "");
  stand_in_reset();
}

TEST_CASE_FIXTURE(Steering, "the wait of a checked call is missed") {
  const Executable gather = compile(load("tests/cases/straight_gather.hir"),
                                    {.device = "cuda", .cuda = {.checked = true}});
  const std::vector<Datum> arguments =
      on_gpu({small_numbers(DType::f32, {4, 2}), tensor_of(DType::i64, {1}, {4})});
  CHECK_THROWS_AS(gather(arguments), RunError);
  set("drop_synchronize", 1);
  CHECK_NOTHROW(gather(arguments));
  stand_in_reset();
}

TEST_CASE_FIXTURE(Steering, "a wait between the streams of two calls is missed") {
  const CurrentContext context;
  Stream producer = nullptr;
  void* event = nullptr;
  cu("cuStreamCreate", &producer, 1);
  cu("cuEventCreate", &event, 2);
  const Executable fill = compiled_for_gpu(
      "func @main(inout %t: f32[4], %value: f64) { full(%value, out=%t)\n return %value }");
  const Executable scale = compiled_for_gpu(weighted);
  const Tensor shared = copy_to(tensor_of(DType::f32, {4}, {0, 0, 0, 0}), first_gpu);
  const auto relay = [&](double value) {
    fill.call(std::vector<Datum>{shared, value}, {.stream = producer});
    cu("cuEventRecord", event, producer);
    cu("cuStreamWaitEvent", nullptr, event, 0);
    return doubles_of(scale({shared})[0]).back();
  };
  CHECK(relay(2) == 10);
  set("drop_wait", 1);
  CHECK(relay(3) == 10);
  cu("cuStreamSynchronize", producer);
  cu("cuEventDestroy", event);
  cu("cuStreamDestroy", producer);
}

}  // namespace
}  // namespace hostjit::test
