// The iteration space of a fusion group: which operations can be computed in one loop nest, and
// which axis each dimension of each value runs along. The fuser asks; the kernel builder reads.
#pragma once

#include <optional>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::analysis {

// For each dimension of a value, its axis.
using AxisMap = std::vector<int>;
// A dimension of constant size 1, or one that an index operand or a matmul's inner loop addresses.
inline constexpr int no_axis = -1;

// Whether it is a constant matrix of floats whose dimension `dim` is long enough to fill panels.
bool is_worth_packing(const ir::Value& weight, int dim);
// The dimension of the right operand of a `matmul` or `linear` that the result's columns run along.
int column_dim(const ir::OperationSpec& matmul);

// A dot product or an outer product, which are better off as a `mul` and a `sum`.
bool is_elementary(const ir::Operation& matmul);
// Whether a kernel can compute it. Of matmuls, those are the ones that give `f32` or `f64`, but
// not of two vectors. A window operation is one once it has a method, and counts as a matmul here.
bool is_kernel_operation(const ir::Operation& operation);

// Axes are "kept" or "reduced". All reductions and row operations of a group work along all the
// reduced axes. A stored value covers every kept axis, and either all reduced axes or none. A group
// holds at most one matmul, whose result covers every axis, and then has no reduced axes. A
// `cumsum` shares its group with no reduction and no other row operation.
class Domain {
 public:
  // The domain of the group whose last operation, which is stored, is `last`.
  explicit Domain(const ir::Operation& last);

  // Takes in an operation that comes before all members and whose result they use, unless it does
  // not fit. `stored`: the result is also needed outside.
  bool absorb(const ir::Operation& producer, bool stored);

  // The domain of a `fused` operation, a lone kernel operation or a `scatter`, whose result map is
  // that of what its indices pick; none if it is no valid group.
  static std::optional<Domain> of(const ir::Operation& operation);

  // The size of each axis; none is the constant 1.
  const std::vector<ir::Size>& extents() const { return axes_.extents; }
  // In the order of the dimensions that reductions name, less those of constant size 1.
  const std::vector<int>& reduced_axes() const { return axes_.reduced; }
  const AxisMap& result_map(const ir::Operation& operation) const;
  // Empty for a scalar.
  const AxisMap& operand_map(const ir::Operation& operation, std::size_t operand) const;

 private:
  enum class Work : std::uint8_t { pointwise, reduction, scan, matmul };

  struct Axes {
    std::vector<ir::Size> extents;
    std::vector<int> reduced;
    Work work = Work::pointwise;
  };

  struct Member {
    const ir::Operation* operation;
    AxisMap result;
    std::vector<AxisMap> operands;
    bool once;  // it must be computed exactly once for each of its elements
  };

  bool join(const ir::Operation& operation, const AxisMap& result, bool stored);
  std::optional<std::vector<AxisMap>> operand_maps(const ir::Operation& operation,
                                                   const AxisMap& result);
  std::optional<AxisMap> unreduced(const ir::Operation& operation, const AxisMap& result);
  bool work_along(const ir::Operation& operation, const AxisMap& input);
  static AxisMap without_gaps(AxisMap map);
  int new_axis(ir::Size extent);
  // Whether the map has every kept axis, and all reduced axes or none.
  bool fills_rows(const AxisMap& map) const;
  const Member& member(const ir::Operation& operation) const;

  Axes axes_;
  std::vector<Member> members_;
};

// Whether a kernel reads `operand` only at the indices that it writes its destination number `out`
// at, so that the two may be the same memory.
bool reads_where_it_writes(const ir::Operation& operation, const ir::Value& operand,
                           std::size_t out);

}  // namespace hostjit::analysis
