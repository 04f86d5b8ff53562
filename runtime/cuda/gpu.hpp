// A device, in its primary context, and the things that it owns.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "hostjit/tensor.hpp"
#include "runtime/cuda/driver.hpp"

namespace hostjit::runtime::cuda {

class Gpu;

// Calls a driver or cuBLAS function that destroys a handle, in the device's context.
struct Destroy {
  const Gpu* gpu = nullptr;
  const Function<Handle>* function = nullptr;

  void operator()(Handle handle) const noexcept;
};
using Owned = std::unique_ptr<void, Destroy>;

// One for each device, never destroyed: releasing a primary context for the last time resets it.
class Gpu {
 public:
  // Throws an `Error` that says why there is no such device.
  static Gpu& get(int index);
  // Those that have been asked for.
  static std::vector<Gpu*> in_use();

  Device device() const { return {Device::Kind::cuda, index_}; }
  int architecture() const { return architecture_; }

  // Makes the context current on this thread, for as long as it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Driver* pushed_ = nullptr;
  };

  // Runs clean-up work in the context. A failure is dropped: the context is then lost, or the
  // process is ending or is a fork, and there is nothing left to free.
  template <typename Work>
  bool clean_up(const Work& work) const noexcept {
    try {
      const Scope scope(*this);
      const Relaxed relaxed;
      work();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  // All of these need a `Scope`.
  Owned new_event() const;
  Owned new_stream() const;
  // In the order of `stream`, from a pool of hostjit's own. `bytes` is not zero.
  void* allocate(std::int64_t bytes, Stream stream) const;
  // A stream that is capturing cannot free it, so it then waits for `free_deferred`.
  void free(void* memory, Stream stream) const;
  void free_deferred(Stream stream) const;
  // The same, freed on `stream` with its last owner.
  std::shared_ptr<void> allocate_shared(std::int64_t bytes, Stream stream) const;
  // Usable on any stream at once. Its last owner must know that no work uses it any more.
  std::shared_ptr<void> allocate_lasting(std::int64_t bytes, const void* contents = nullptr) const;
  // A stream for work that belongs to no call.
  Stream own_stream() const { return stream_.get(); }
  void trim() const;

  // Held while capturing a graph and while making or destroying a module or a cuBLAS handle, which
  // must not overlap.
  std::mutex& capture_mutex() { return capture_mutex_; }

 private:
  // A collector may drop a result or an executable while someone is capturing a graph on another
  // stream, which by default forbids freeing and waiting.
  class Relaxed {
   public:
    Relaxed() { exchange_(&mode_); }
    Relaxed(const Relaxed&) = delete;
    Relaxed& operator=(const Relaxed&) = delete;
    ~Relaxed() { exchange_.unchecked()(&mode_); }

   private:
    const Function<int*>& exchange_ = driver().exchange_capture_mode;
    int mode_ = capture_relaxed;
  };

  explicit Gpu(int index);

  int index_;
  int architecture_ = 0;
  Handle context_ = nullptr;
  Handle pool_ = nullptr;
  Owned stream_;
  std::mutex capture_mutex_;
  mutable std::mutex deferring_;
  mutable std::multimap<Stream, void*> deferred_;
};

bool is_capturing(Stream stream);

// Whether the work before the event's last record has finished.
bool has_finished(const Owned& event);

// The devices and the driver's version, or why there are none.
std::string describe_gpus();

}  // namespace hostjit::runtime::cuda
