// Small kernels run in the launch before them, and give what they give alone.
#include "cuda/oracle.hpp"

namespace hostjit::test {
namespace {

// Each step reads what other threads of the one before it wrote.
constexpr const char* block =
    R"(func @f(%x: f32[B, 8], %w: f32[N, 8], %v: f32[40, 8], %ids: i64[B]) {
  %a = linear(%x, %v)
  %b = softmax(%a, dim=0)
  %c = index_select(%b, %ids, dim=0)
  %d = layer_norm(%c)
  %e = cumsum(%d, dim=0)
  %y = amax(%e, dims=[1])
  %z = sum(%w)
  return %y, %z
})";

std::vector<Datum> arguments_for(std::int64_t rows, std::int64_t others, double index = 0) {
  return {small_numbers(DType::f32, {rows, 8}), small_numbers(DType::f32, {others, 8}),
          small_numbers(DType::f32, {40, 8}, 2),
          tensor_of(DType::i64, {rows}, std::vector<double>(rows, index))};
}

TEST_CASE("a chain takes the launches that are small, with or without its head") {
  const Executable chained = compiled_for_gpu(block);
  const Executable apart = compiled_for_gpu(block, {.graphs = false});
  const auto launches = [&](const Executable& function, std::int64_t rows) {
    for (int call = 0; call < 3; ++call) {
      CHECK(difference_on_gpu(function, arguments_for(rows, 3 + call), 1e-3) == "");
    }
    return function.stats().launches;
  };
  CHECK(launches(apart, 9) == 6);
  CHECK(launches(chained, 9) == 1);
  CHECK(launches(chained, 17) == 2);
  CHECK(launches(chained, 400) > 2);
}

// Only a GPU has caches that can keep the last call's values, and only large grids use all of them.
TEST_CASE("a step sees what every block of its head has just written") {
  const std::int64_t size = is_on_stand_in() ? 512 : 8192;
  const std::string text =
      "func @f(%x: f32[1, 8], %w: f32" + listed(Shape{size, 8}) + R"(, %k: f32[2, N, 8]) {
    %a = linear(%x, %w)
    %total = sum(%a)
    %q = expand(%x, shape=[2, 1, 8])
    %y = attention(%q, %k, %k)
    return %total, %y
  })";
  const Executable chained = compiled_for_gpu(text);
  const Executable apart = compiled_for_gpu(text, {.graphs = false});
  std::vector<Datum> arguments =
      on_gpu({small_numbers(DType::f32, {1, 8}), small_numbers(DType::f32, {size, 8}, 2),
              small_numbers(DType::f32, {2, size, 8}, 3)});
  for (unsigned call = 0; call < (is_on_stand_in() ? 3 : 300); ++call) {
    arguments[0] = copy_to(small_numbers(DType::f32, {1, 8}, call + 4), first_gpu);
    const std::vector<Datum> got = chained(arguments);
    const std::vector<Datum> expected = apart(arguments);
    CHECK(doubles_of(got[0]) == doubles_of(expected[0]));
    CHECK(doubles_of(got[1]) == doubles_of(expected[1]));
  }
  CHECK(chained.stats().launches == 2);
}

TEST_CASE("a step reports its own bad index") {
  const Executable function = compiled_for_gpu(block, {.checked = true});
  check_contains(refusal<RunError>([&] { function(on_gpu(arguments_for(2, 1, 2))); }),
                 "index_select");
  CHECK(difference_on_gpu(function, arguments_for(2, 1, 1), 1e-3) == "");
  CHECK(function.stats().waits == 1);
}

TEST_CASE("blocks share the keys of a long context, in one launch") {
  const std::string text =
      R"(func @f(%q: f32[2, 2, 1, 8], %k: f16[2, 1, S, 8], %v: f16[2, 1, S, 40], %m: f32[2, 1, 1, S]) {
    %seen = gt(%m, 2.5)
    %a = attention(%q, %k, %v, %seen)
    %t = permute(%a, dims=[0, 2, 1, 3])
    %y = reshape(%t, shape=[2, 1, 80])
    %z = neg(%y)
    return %z
  })";
  const Executable apart = compiled_for_gpu(text, {.graphs = false});
  const Executable chained = compiled_for_gpu(text);
  for (const std::int64_t keys : {511, 512, 900}) {
    // The second row sees nothing, and the first only keys of some parts.
    std::vector<double> mask(2 * keys);
    std::fill(mask.begin() + 130, mask.begin() + 300, 3);
    const std::vector<Datum> arguments{small_numbers(DType::f32, {2, 2, 1, 8}),
                                       small_numbers(DType::f16, {2, 1, keys, 8}, 2),
                                       small_numbers(DType::f16, {2, 1, keys, 40}, 3),
                                       tensor_of(DType::f32, {2, 1, 1, keys}, mask)};
    CHECK(difference_on_gpu(apart, arguments, 1e-5) == "");
    CHECK(apart.stats().launches == (keys < 512 ? 3 : 4));
    CHECK(difference_on_gpu(chained, arguments, 1e-5) == "");
    CHECK(chained.stats().launches == (keys < 512 ? 3 : 2));
  }
}

}  // namespace
}  // namespace hostjit::test
