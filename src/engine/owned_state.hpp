// The buffers that an executable owns, and passes to its program as `inout` arguments.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "engine/copier.hpp"
#include "engine/stream_order.hpp"
#include "ir/function.hpp"
#include "runtime/fork.hpp"

namespace hostjit {

class OwnedState {
 public:
  // By the positions of parameters. Never written, so clones share them.
  using Initial = std::shared_ptr<const std::map<std::size_t, Tensor>>;
  using Run = std::function<std::vector<Datum>(std::span<const Datum> arguments)>;

  // Copies the tensors. Throws `ArgumentError`.
  static Initial initial_values(const ir::Function& function,
                                const std::map<std::string, Tensor, std::less<>>& tensors);

  // `function` outlives it.
  OwnedState(const ir::Function& function, Initial initial, Device device);

  const Initial& initial() const { return initial_; }

  // Waits for its turn, and runs the call with the buffers among its arguments.
  std::vector<Datum> call(std::span<const Datum> arguments, const CallOptions& options,
                          Copier& copier, const Run& run);
  // A copy on the host, made between calls.
  Tensor read(std::string_view name);

 private:
  std::unique_lock<runtime::Turns> take_turn(const CallOptions& options);
  void detach(std::vector<Datum>& results, Copier& copier, Stream stream) const;
  std::vector<Datum> with_buffers(std::span<const Datum> arguments) const;

  const ir::Function& function_;
  Initial initial_;
  std::map<std::size_t, Tensor> buffers_;
  StreamOrder order_;  // waits for the calls before the buffers go
  runtime::Turns turns_;
};

}  // namespace hostjit
