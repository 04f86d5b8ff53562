// Seeded random groups against the interpreter. HOSTJIT_RANDOM_GROUPS sets how many are drawn.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <cstdlib>

#include "hostjit/error.hpp"
#include "jit/kernels/check.hpp"

namespace hostjit::testing {
namespace {

// A chain in which each operation takes the one before.
class GroupMaker {
 public:
  explicit GroupMaker(unsigned seed) : random_(seed) {
    for (std::size_t rank = 1 + random_() % 3; rank > 0; --rank) {
      shape_.emplace_back(pick({"B", "M", "N", "N", "1", "3", "8", "20"}));
    }
  }

  Group make() && {
    std::string last = parameter(shape_);
    const std::size_t length = 1 + random_() % 6;
    for (std::size_t step = 0; step < length; ++step) {
      const std::string name = fmt::format("%v{}", step);
      group_.body += fmt::format("{} = {};", name, operation(last));
      if (step + 1 == length || random_() % 4 == 0) {
        results_.push_back(name);
      }
      values_.push_back(last = name);
    }
    group_.parameters = fmt::format("{}", fmt::join(parameters_, ", "));
    group_.results = fmt::format("{}", fmt::join(results_, ", "));
    return std::move(group_);
  }

 private:
  const char* pick(std::initializer_list<const char*> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::string parameter(const std::vector<std::string>& shape) {
    const std::string name = fmt::format("%p{}", parameters_.size());
    parameters_.push_back(fmt::format("{}: {}[{}]", name, dtype_, fmt::join(shape, ", ")));
    return values_.emplace_back(name);
  }

  std::string other_operand() {
    if (random_() % 2 == 0) {
      return values_[random_() % values_.size()];
    }
    std::vector<std::string> shape(shape_.begin() + static_cast<int>(random_() % 2), shape_.end());
    for (std::string& size : shape) {
      size = random_() % 3 == 0 ? "1" : size;
    }
    return parameter(shape);
  }

  std::string operation(const std::string& last) {
    const std::size_t dim =
        random_() % 4 == 0 ? random_() % shape_.size() : usual_dim_ % shape_.size();
    switch (random_() % 8) {
      case 0:
        return fmt::format("{}({}, dims=[{}], keepdim=true)", pick({"sum", "amax"}), last, dim);
      case 1:
        return fmt::format("{}({}, dim={})", pick({"softmax", "softmax", "cumsum"}), last, dim);
      case 2:
        return random_() % 2 == 0 ? fmt::format("layer_norm({}, dims=[-1], eps=0.5)", last)
                                  : fmt::format("mean({}, keepdim=true)", last);
      case 3:
        return fmt::format("{}({})", pick({"abs", "neg", "relu", "tanh"}), last);
      default:
        const char* name = pick({"add", "sub", "mul", "maximum"});
        return fmt::format("{}({}, {})", name, last, other_operand());
    }
  }

  std::mt19937 random_;
  const char* dtype_ = pick({"f32", "f32", "f64"});
  std::size_t usual_dim_ = random_();
  std::vector<std::string> shape_;
  std::vector<std::string> parameters_;
  std::vector<std::string> values_;
  std::vector<std::string> results_;
  Group group_;
};

TEST_CASE("random groups") {
  const char* setting = std::getenv("HOSTJIT_RANDOM_GROUPS");
  const auto count = static_cast<unsigned>(setting != nullptr ? std::stoul(setting) : 60);
  unsigned accepted = 0;
  for (unsigned seed = 0; seed < count; ++seed) {
    try {
      check_group(GroupMaker(seed).make(),
                  {.sizes = {{{"B", 2}, {"M", 5}, {"N", 19}}, {{"B", 1}, {"M", 16}, {"N", 1}}},
                   .in_place = true,
                   .everywhere = seed % 4 == 0});
      ++accepted;
    } catch (const ProgramError& error) {
      CHECK(std::string(error.what()).find("by one kernel") != std::string::npos);
    }
  }
  CHECK(accepted > count / 3);
}

}  // namespace
}  // namespace hostjit::testing
