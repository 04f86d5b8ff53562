#include "text/safetensors.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <vector>

#include "hostjit/error.hpp"

namespace hostjit::text {
namespace {

namespace fs = std::filesystem;
using Shape = std::vector<std::int64_t>;

struct Folder {
  Folder() { fs::create_directories(path); }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  void write(const std::string& bytes) const { std::ofstream(file, std::ios::binary) << bytes; }

  std::string refusal() const {
    try {
      read_safetensors(file);
    } catch (const ProgramError& error) {
      return error.what();
    }
    return "accepted";
  }

  fs::path path = fs::temp_directory_path() / ("hostjit-weights-" + std::to_string(getpid()));
  fs::path file = path / "w.safetensors";
};

std::string framed(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
}

std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets, const std::string& data) {
  return framed(R"({"w":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
                    offsets + "}}",
                data);
}

TEST_CASE_FIXTURE(Folder, "safetensors: a misaligned tensor is read, an unknown dtype left out") {
  const std::string header = R"({"__metadata__":{"format":"pt"},
    "b":{"dtype":"F32","shape":[1,2],"data_offsets":[2,10]},
    "a":{"dtype":"I16","shape":[],"data_offsets":[0,2]}})";
  for (std::size_t padding = 0; padding < 4; ++padding) {
    write(framed(header + std::string(padding, ' '), std::string("..\0\0\x80\x3f\0\0\0\xc0", 10)));
    const NamedTensors tensors = read_safetensors(file);
    REQUIRE(tensors.size() == 1);
    const Tensor& b = tensors.at("b");
    CHECK(Shape(b.shape().begin(), b.shape().end()) == Shape{1, 2});
    REQUIRE(reinterpret_cast<std::uintptr_t>(b.data()) % 4 == 0);
    CHECK(static_cast<float*>(b.data())[0] == 1.0F);
    CHECK(static_cast<float*>(b.data())[1] == -2.0F);
  }
}

TEST_CASE_FIXTURE(Folder, "safetensors: what is written reads back, and outlives its file") {
  std::int64_t values[] = {1, -2, 3, 4, 5, 6};
  const NamedTensors written{{"a \"quoted\" name", Tensor(DType::u8, values, Shape{3})},
                             {"empty", Tensor(DType::f16, nullptr, Shape{0, 5})},
                             {"matrix", Tensor(DType::i64, values, Shape{2, 3})},
                             {"scalar", Tensor(DType::bf16, values, Shape{})}};
  write_safetensors(file, written);
  const NamedTensors read = read_safetensors(file);
  write_safetensors(file, {});
  CHECK(read_safetensors(file).empty());
  REQUIRE(read.size() == written.size());
  for (const auto& [name, expected] : written) {
    const Tensor& actual = read.at(name);
    CHECK(actual.dtype() == expected.dtype());
    CHECK(std::ranges::equal(actual.shape(), expected.shape()));
    CHECK(std::memcmp(actual.data(), values, actual.element_count() * size_of(actual.dtype())) ==
          0);
  }
}

TEST_CASE_FIXTURE(Folder, "safetensors: a failed write leaves nothing behind") {
  float value = 0;
  CHECK_THROWS_AS(write_safetensors(file, {{"\xff", Tensor(DType::f32, &value, Shape{})}}),
                  ProgramError);
  CHECK_THROWS_AS(write_safetensors(path / "absent" / "w", {}), ProgramError);
  fs::create_directory(file);
  CHECK_THROWS_AS(write_safetensors(file, {}), ProgramError);
  fs::remove(file);
  CHECK(fs::is_empty(path));
}

TEST_CASE_FIXTURE(Folder, "safetensors: a missing or damaged file is refused by name") {
  CHECK(refusal().find("w.safetensors: No such file") != std::string::npos);
  const std::pair<std::string, const char*> cases[] = {
      {"", "too short"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
      {framed("{", ""), "not a JSON object"},
      {framed(std::string(100000, '[') + std::string(100000, ']'), ""), "not a JSON object"},
      {framed(R"({"w":3})", ""), "'w' has no dtype"},
      {one_tensor("F32", "[-1]", "[0,4]", "1234"), "\"shape\""},
      {one_tensor("F32", "[1.5]", "[0,4]", "1234"), "\"shape\""},
      {one_tensor("F32", "[1]", "[0,18446744073709551615]", "1234"), "\"data_offsets\""},
      {one_tensor("F32", "[1]", "[4,0]", "1234"), "a start and an end"},
      {one_tensor("F32", "[1]", "[0,4]", "123"), "describes 4 bytes of data, but it holds 3"},
      {one_tensor("F32", "[1]", "[0,4]", "12345"), "but it holds 5"},
      {one_tensor("F32", "[1]", "[1,5]", "12345"), "starts at byte 1"},
      {one_tensor("F32", "[2]", "[0,4]", "1234"), "is f32[2], but has 4 bytes"},
      {one_tensor("F32", "[4611686018427387904]", "[0,0]", ""), "but has 0 bytes"},
      {one_tensor("U8", "[1,1,1,1,1,1,1,1,1,1,1,1,1]", "[0,1]", "1"), "rank 13"},
  };
  for (const auto& [bytes, expected] : cases) {
    write(bytes);
    const std::string message = refusal();
    CHECK_MESSAGE(message.find(expected) != std::string::npos, message);
  }
}

}  // namespace
}  // namespace hostjit::text
