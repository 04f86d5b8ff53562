// How the CPU computes a convolution or a pooling. docs/convolution.md has the methods.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hostjit {

enum class WindowMethod : std::uint8_t { direct, channels, winograd2, winograd4 };

inline constexpr std::array<std::string_view, 4> window_method_names{"direct", "channels",
                                                                     "winograd2", "winograd4"};

constexpr std::string_view name_of(WindowMethod method) {
  return window_method_names[static_cast<std::size_t>(method)];
}

constexpr std::optional<WindowMethod> window_method_named(std::string_view name) {
  const auto* found = std::ranges::find(window_method_names, name);
  return found != window_method_names.end()
             ? std::optional(static_cast<WindowMethod>(found - window_method_names.begin()))
             : std::nullopt;
}

// The side of the square of pixels that one of Winograd's tiles gives; zero for other methods.
constexpr std::int64_t winograd_side(WindowMethod method) {
  return method == WindowMethod::winograd4 ? 4 : method == WindowMethod::winograd2 ? 2 : 0;
}

}  // namespace hostjit
