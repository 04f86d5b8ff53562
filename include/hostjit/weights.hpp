// Named tensors that programs share.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hostjit/export.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

namespace ir {
class Weight;
}

// Every program parsed with a store, and all code compiled from those, holds each of its tensors
// once. Once a matrix has been packed for a matmul, only the packed form is kept. A copy of a store
// shares the tensors, which last for as long as anything uses them.
class HOSTJIT_API Weights {
 public:
  // These replace a tensor of that name for programs that are parsed later. `add` copies. A tensor
  // on a GPU, whose writers must have finished, stays there.
  void add(const std::string& name, const Tensor& tensor);
  void share(const std::string& name, const Weights& other, std::string_view other_name);

  // Spares the copy of a tensor that will be packed anyway. The memory must stay as it is until
  // `end_loans`, which copies whatever is still read from it, and forgets what nothing uses.
  void borrow(const std::string& name, const Tensor& tensor);
  void end_loans();

  bool contains(std::string_view name) const { return entries_.contains(name); }
  // What its tensors take now, in every form.
  std::int64_t bytes() const;

 private:
  friend struct WeightsAccess;
  struct Entry {
    std::shared_ptr<const ir::Weight> weight;
    bool is_lent = false;
  };
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::weak_ptr<const ir::Weight>> loans_;  // also those whose name was taken since
};

}  // namespace hostjit
