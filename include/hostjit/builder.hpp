// Making a program from C++, one operation at a time.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hostjit/export.hpp"
#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

// A value of one program, from the time that it is built and through its edits. Using it in another
// program, or once it has been erased or rolled back, is an error.
class Value {
 public:
  friend auto operator<=>(const Value&, const Value&) = default;

 private:
  friend struct ValueAccess;
  Value(std::uint64_t program, std::uint64_t serial) : program_(program), serial_(serial) {}
  std::uint64_t program_;
  std::uint64_t serial_;
};

using Operand = std::variant<Value, std::int64_t, double, bool>;

// Operations, types and attributes are spelled as in IR text. Each call checks what it adds, and
// throws `ProgramError`, after which the builder can do nothing more.
class HOSTJIT_API Builder {
 public:
  using Operands = std::vector<Operand>;
  using Values = std::vector<Value>;

  explicit Builder(const std::string& function_name = "main");
  Builder(Builder&& other) noexcept;
  Builder& operator=(Builder&& other) noexcept;
  ~Builder();

  // `parameter("x", "f32[B, 64]")`. Parameters come before operations.
  Value parameter(std::string name, std::string_view type, bool inout = false);
  // The tensor is copied.
  Value constant(const Tensor& tensor);

  // `add("sum", {x}, "dims=[1]")`, or `add("full", {0.0}, "", "f32[B, 4]")`.
  Value add(std::string_view operation, const Operands& operands, std::string_view attributes = {},
            std::string_view type = {});
  // The same for an operation with no result: `store`, `dealloc`, or one with `out=`.
  void add_effect(std::string_view operation, const Operands& operands,
                  std::string_view attributes = {});

  // `add_call("@f(%x: f32[N]) -> (f32[N]) pure", {x})`, where `Options::functions` will have "f".
  Values add_call(std::string_view declaration, const Operands& operands,
                  std::string_view attributes = {});
  // The same for one of `Options::kernels`, with "grid=[(N + 255) / 256], block=[256]".
  Values add_launch(std::string_view declaration, const Operands& operands,
                    std::string_view attributes);

  // How attributes and types name the value: "%3".
  std::string name(Value value) const;
  std::string type(Value value) const;

  // Each function adds the operations of a block, and returns what the block yields.
  Values add_if(const Operand& condition, const std::function<Operands()>& then_block,
                const std::function<Operands()>& else_block);
  // `types`, if given, has one for each carried value; "f32[?]" lets a size change.
  Values add_for(const Operand& start, const Operand& stop, const Operand& step,
                 const Operands& initial,
                 const std::function<Operands(Value index, const Values& carried)>& body,
                 const std::vector<std::string>& types = {});
  void add_stream_for(const Operand& start, const Operand& stop, const Operand& step,
                      const std::function<void(Value index)>& body);
  Values add_while(const Operands& initial,
                   const std::function<Operand(const Values& carried)>& condition,
                   const std::function<Operands(const Values& carried)>& body,
                   const std::vector<std::string>& types = {});
  Values add_alloca_scope(const std::function<Operands()>& body);

  // Ends the function. The builder can do nothing more.
  Program finish(const Operands& results);

 private:
  friend class Editor;
  class State;
  explicit Builder(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const;
  std::shared_ptr<State> state_;
};

}  // namespace hostjit
