// How the ranks of a program reach one another: MPI, NCCL, or an implementation of your own.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "hostjit/export.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

// One exchange of data. hostjit has made sure that every rank asks for the same.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, all_gather, reduce_scatter, broadcast };
  enum class Reduction : std::uint8_t { sum, prod, max, min };

  Kind kind;
  // Of rank 1, with no gaps, and apart.
  Tensor input;
  Tensor output;
  // For a gather or a scatter: the elements of each rank's part. They may differ, and may be zero.
  std::vector<std::int64_t> counts;
  Reduction reduction = Reduction::sum;
  int root = 0;
  // For device tensors: the stream whose work so far makes the input.
  Stream stream = nullptr;
  // Nothing may block past this.
  std::chrono::steady_clock::time_point deadline;
};

// A collective under way. It may be destroyed before it has ended, and must not block then.
class HOSTJIT_API Transfer {
 public:
  virtual ~Transfer() = default;

  // Whether it has ended. Does not block.
  virtual bool test() = 0;
  // For host tensors, after it has ended: fills the output. Only `start` and this may touch them.
  // For device tensors, at any time: makes later work on `stream` follow the collective.
  virtual void deliver(Stream stream) = 0;
};

// Used by one thread at a time. Once one of its functions has thrown, or a deadline has passed, it
// is aborted, and every later call that needs it fails.
class HOSTJIT_API Communicator {
 public:
  Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator();

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // It must take host tensors. Several transfers may be under way at once.
  virtual std::unique_ptr<Transfer> start(const Collective& collective) = 0;
  // If not, those go through an NCCL communicator that hostjit sets up among the same ranks.
  virtual bool takes_device_tensors() const { return false; }
  virtual void abort() noexcept {}

 private:
  friend class RankCall;
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

// These two borrow what they are given, and throw an `Error` if the library cannot be opened.
// `comm` is an `MPI_Comm` of Open MPI.
HOSTJIT_API std::shared_ptr<Communicator> mpi_communicator(void* comm);
// `comm` is an `ncclComm_t`. If the ranks lose contact it is aborted, which destroys it.
HOSTJIT_API std::shared_ptr<Communicator> nccl_communicator(void* comm);

}  // namespace hostjit
