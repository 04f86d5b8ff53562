// The operations that slide a window over an image, which is [batch, sizes..., channels].
#pragma once

#include "base/windows.hpp"
#include "ir/function.hpp"

namespace hostjit::ir {

class Inference;

// Along one dimension.
struct Window {
  Size size;
  Size stride;
  Size dilation;
  Size before;  // padding; a negative amount crops
  Size after;

  Size span() const { return dilation * (size - 1) + 1; }
};

struct Windows {
  std::vector<Window> dims;
  Size groups;
  bool is_transposed;

  Size taps() const;
  // Whether all but the padding are constants.
  bool is_static() const;
  bool has_unit_strides() const;
  // Whether each result reads one pixel, and no padding.
  bool is_pointwise() const;
};

// Of a window operation, or a `pack_filters`.
Windows windows_of(const OperationSpec& operation);
std::optional<WindowMethod> window_method_of(const OperationSpec& operation);
// Whether that method can compute it at all, on any processor.
bool can_use(WindowMethod method, const OperationSpec& operation);

// For shape rules.
Windows checked_windows(Inference& in);
std::vector<Size> slid_shape(Inference& in, Size channels);

}  // namespace hostjit::ir
