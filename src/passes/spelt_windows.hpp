// Writes a convolution or a pooling in simpler operations, for any sizes, dtype and device.
#pragma once

#include "ir/rewriter.hpp"
#include "ir/windows.hpp"

namespace hostjit::passes {

class WindowSpeller : public ir::Rewriter {
 public:
  using Rewriter::Rewriter;

 protected:
  using Shape = std::vector<ir::Size>;

  // `spec` is in terms of the new function, and has no bias. The result may have a wider dtype.
  const ir::Value* spelt(const ir::OperationSpec& spec, const Shape& shape);

  // Also packs the filters for it.
  void give_method(ir::OperationSpec& spec, WindowMethod method);

  // The result of `spec`, with sizes that are equal to those that it would have.
  const ir::Value* shaped(ir::OperationSpec spec, const Shape& shape);
  const ir::Value* viewed(const ir::Value* tensor, const Shape& shape);
  const ir::Value* as(DType dtype, const ir::Value* tensor);
  // A copy of filters, with the window and the inputs of each as one row.
  const ir::Value* matrix(const ir::Value* tensor, const Shape& shape);
  const ir::Value* moved(const ir::Value* tensor, int from, int to);
  const ir::Value* narrowed(const ir::Value* tensor, int dim, ir::Size start, ir::Size length);
  const ir::Value* filled(Number fill, DType dtype, const Shape& shape);

 private:
  const ir::Value* products(const ir::Value* left, const ir::Value* right, int first, int end);

  // [batch, counts..., window..., channels], with `counts` from a result's shape.
  const ir::Value* patches(const ir::Value* image, const ir::Windows& windows, const Shape& counts,
                           Number fill);
  // Adds such patches up into an image.
  const ir::Value* folded(const ir::Value* values, const ir::Windows& windows, const Shape& shape);
  // [groups, pixels, the rest], of a tensor whose pixels take `dims` dimensions.
  const ir::Value* by_groups(const ir::Value* tensor, int dims, ir::Size groups);

  // The filters of the convolution that equals a transposed one.
  const ir::Value* mirrored(const ir::Value* filters, const ir::Windows& windows);

  const ir::Value* convolution(const ir::Value* image, const ir::Value* filters,
                               const ir::Windows& windows, const Shape& shape);
  const ir::Value* transposed(const ir::Value* image, const ir::Value* filters,
                              const ir::Windows& windows, const Shape& shape);
  const ir::Value* gradient(const ir::Value* image, const ir::Value* seeds,
                            const ir::Windows& windows, const Shape& shape);
  const ir::Value* pooled(const ir::Value* image, std::string_view reduce,
                          const ir::Windows& windows, const Shape& shape);
};

}  // namespace hostjit::passes
