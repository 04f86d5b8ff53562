// A program: one function in hostjit's IR, with its weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hostjit/export.hpp"
#include "hostjit/tensor.hpp"
#include "hostjit/weights.hpp"

namespace hostjit {

struct ProgramBody;

struct Parameter {
  std::string name;  // without the `%`
  std::string type;  // as in IR text: "f32[B, 64]"
  DType dtype;
  bool is_tensor;
  bool is_inout;
};

// A value: nothing done to a program shows in its copies, which may go to other threads. They share
// the weights, and the body until one is edited (edit.hpp), so copies, moves and swaps take O(1).
class HOSTJIT_API Program {
 public:
  // An empty program, which is also what a move leaves behind.
  Program() noexcept;
  Program(const Program& other) noexcept;
  Program(Program&& other) noexcept;
  Program& operator=(const Program& other) noexcept;
  Program& operator=(Program&& other) noexcept;
  ~Program();

  // `Value`s go along with the contents, here and in a move.
  void swap(Program& other) noexcept;
  friend void swap(Program& left, Program& right) noexcept { left.swap(right); }
  void clear() noexcept;

  bool empty() const noexcept { return body_ == nullptr; }
  std::vector<Parameter> parameters() const;
  // Each has the name of the value that is returned, which a literal lacks. None is `inout`.
  std::vector<Parameter> results() const;

  // The shape that each parameter must have (empty for a scalar) when the size symbols and `i64`
  // parameters have these values. Keys are spelled as in IR text: "B", "%n". A parameter is left
  // without a shape if one of its sizes is `?` or has a name with no value.
  std::vector<std::optional<std::vector<std::int64_t>>> parameter_shapes(
      const std::map<std::string, std::int64_t>& sizes) const;

  // IR text that parses back to the same program.
  std::string text() const;

  // Writes IR text to `path` and, if there are large constants, their values beside it, in a
  // `.safetensors` file. Whoever loads meanwhile, or after a crash, gets the old or the new.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct ProgramAccess;
  std::shared_ptr<const ProgramBody> body_;
  std::uint64_t identity_ = 0;  // which its `Value`s carry
};

struct ParseOptions {
  // The function to take. By default the only one, or else `main`.
  std::string entry;
  // What errors call the text. Weight files are looked for in this path's folder.
  std::string file_name = "<text>";
  // Tensors for `constant(name="…")`. They are copied.
  std::map<std::string, Tensor, std::less<>> weights;
  // For the names that `weights` lacks. These are shared, not copied.
  Weights store = {};
};

// Both throw `ProgramError`.
HOSTJIT_API Program parse(std::string_view text, const ParseOptions& options = {});
HOSTJIT_API Program load(const std::filesystem::path& path, const std::string& entry = {});

}  // namespace hostjit
