// The value of a `constant`. Its elements never change, and every function and executable that uses
// it shares it. They are held once: row-major, or packed as a matmul reads them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "hostjit/tensor.hpp"

namespace hostjit {
class PanelMemory;
}

namespace hostjit::ir {

// Any thread may use it. The `dim` of a packed form is the dimension that is cut into panels.
class Weight {
 public:
  // `dense` is row-major. If it has no owner, it is borrowed until `end_loan`.
  explicit Weight(const Tensor& dense, std::string file = {}, std::string name = {});
  // From a row-major tensor on a GPU.
  using Download = Tensor (*)(const Tensor&);
  Weight(const Tensor& resident, Download download, std::string name);
  // From its packed form alone.
  Weight(const Tensor& panels, int dim, std::int64_t size, std::string file, std::string name);

  DType dtype() const { return type_.dtype(); }
  std::span<const std::int64_t> shape() const { return type_.shape(); }
  std::int64_t element_count() const { return type_.element_count(); }
  // Where it came from, if it has a name.
  const std::string& file() const { return file_; }
  const std::string& name() const { return name_; }

  // Row-major, and unpacked anew if nobody has it so. `peek` may give borrowed memory.
  Tensor dense() const;
  Tensor peek() const;

  const std::optional<Tensor>& resident() const { return resident_; }

  bool can_be_packed() const;
  // It is made once. From then on the row-major form lasts only while others hold it.
  Tensor packed(int dim, PanelMemory& memory) const;
  bool is_packed(int dim) const;

  void end_loan() const;
  // All that is in memory now, and not borrowed.
  std::vector<Tensor> forms() const;

 private:
  Tensor row_major() const;
  void own() const;

  Tensor type_;
  std::string file_;
  std::string name_;
  std::optional<Tensor> resident_;
  Download download_ = nullptr;

  mutable std::mutex mutex_;
  mutable void* dense_ = nullptr;
  mutable bool is_borrowed_ = false;
  mutable std::shared_ptr<void> held_;
  mutable std::weak_ptr<void> dense_owner_;
  mutable std::map<int, Tensor> packed_;
};

}  // namespace hostjit::ir
