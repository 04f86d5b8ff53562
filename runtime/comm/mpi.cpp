#include "runtime/comm/mpi.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>
#include <tuple>

#include "base/element.hpp"
#include "runtime/cuda/function.hpp"

namespace hostjit {
namespace {

using runtime::cuda::Function;
using Kind = Collective::Kind;
// In Open MPI, a communicator, datatype, operation or request is a pointer, and the predefined ones
// point to exported objects.
using Handle = void*;

constexpr const char* soname = "libmpi.so.40";
constexpr int thread_serialized = 2;
constexpr int thread_multiple = 3;
constexpr std::uintptr_t in_place = 1;

class MpiLibrary : public runtime::cuda::Library {
 public:
  MpiLibrary() {
    const char* named = std::getenv("HOSTJIT_MPI");
    // Its plug-ins look for its symbols in the global scope.
    if (dlopen(named != nullptr ? named : soname, RTLD_NOW | RTLD_GLOBAL) == nullptr) {
      throw Error(
          fmt::format("Open MPI cannot be opened ({}); HOSTJIT_MPI may name it", dlerror()));
    }
  }

  // An executable that is linked with MPI holds the only valid copies of those objects.
  void* find(const char* name) const override {
    void* symbol = dlsym(RTLD_DEFAULT, name);
    if (symbol == nullptr) {
      throw Error(fmt::format("the MPI library lacks {}: it must be Open MPI 3 or later", name));
    }
    return symbol;
  }

  std::string describe(int status) const override {
    std::array<char, 1024> text{};
    int length = 0;
    reinterpret_cast<int (*)(int, char*, int*)>(find("MPI_Error_string"))(status, text.data(),
                                                                          &length);
    return text.data();
  }
};

struct Mpi {
  MpiLibrary library;

  Function<int*> initialized{library, "MPI_Initialized"};
  Function<int*> finalized{library, "MPI_Finalized"};
  Function<int*, char***, int, int*> init{library, "MPI_Init_thread"};
  Function<> finalize{library, "MPI_Finalize"};
  Function<int*> thread_level{library, "MPI_Query_thread"};
  Function<int*> is_main_thread{library, "MPI_Is_thread_main"};
  Function<Handle, Handle> set_error_handler{library, "MPI_Comm_set_errhandler"};
  Function<Handle, int*> rank{library, "MPI_Comm_rank"};
  Function<Handle, int*> size{library, "MPI_Comm_size"};
  Function<Handle*, int*, void*> test{library, "MPI_Test"};
  Function<const void*, void*, int, Handle, Handle, Handle, Handle*> all_reduce{library,
                                                                                "MPI_Iallreduce"};
  Function<const void*, int, Handle, void*, const int*, const int*, Handle, Handle, Handle*>
      all_gather{library, "MPI_Iallgatherv"};
  Function<const void*, void*, const int*, Handle, Handle, Handle, Handle*> reduce_scatter{
      library, "MPI_Ireduce_scatter"};
  Function<void*, int, Handle, int, Handle, Handle*> broadcast{library, "MPI_Ibcast"};

  Handle world = library.find("ompi_mpi_comm_world");
  Handle return_errors = library.find("ompi_mpi_errors_return");
  // In the order of `DType`. 16-bit floats and bool are only ever moved.
  std::array<Handle, 9> types{library.find("ompi_mpi_float"),    library.find("ompi_mpi_double"),
                              library.find("ompi_mpi_uint16_t"), library.find("ompi_mpi_uint16_t"),
                              library.find("ompi_mpi_int8_t"),   library.find("ompi_mpi_uint8_t"),
                              library.find("ompi_mpi_int32_t"),  library.find("ompi_mpi_int64_t"),
                              library.find("ompi_mpi_uint8_t")};
  std::array<Handle, 4> operations{
      library.find("ompi_mpi_op_sum"), library.find("ompi_mpi_op_prod"),
      library.find("ompi_mpi_op_max"), library.find("ompi_mpi_op_min")};

  // `MPI_Finalize` waits for all ranks, so it is left out once one may be gone.
  mutable std::atomic<bool> has_lost_contact = false;
  pid_t process = getpid();
};

const Mpi& mpi() {
  static const Mpi& opened = *new Mpi;
  return opened;
}

int answer_of(const Function<int*>& question) {
  int answer = 0;
  question(&answer);
  return answer;
}

void check_usable() {
  if (getpid() != mpi().process) {
    throw Error("MPI cannot be used in a forked process");
  }
  if (answer_of(mpi().initialized) == 0 || answer_of(mpi().finalized) != 0) {
    throw Error("MPI has not been initialised, or has been finalised");
  }
  if (answer_of(mpi().thread_level) < thread_serialized && answer_of(mpi().is_main_thread) == 0) {
    throw Error("a collective outside MPI's main thread needs MPI_THREAD_SERIALIZED or more");
  }
}

// MPI cannot add 16-bit floats, and Open MPI's vector code saturates sums of bytes.
DType travelling_dtype(const Collective& collective) {
  const DType dtype = collective.input.dtype();
  const bool reduces =
      collective.kind == Kind::all_reduce || collective.kind == Kind::reduce_scatter;
  if (!reduces || size_of(dtype) >= 4) {
    return dtype;
  }
  return is_half(dtype) ? DType::f32 : DType::i32;
}

void convert(const Tensor& from, const Tensor& to) {
  const auto* source = static_cast<const std::byte*>(from.data());
  auto* destination = static_cast<std::byte*>(to.data());
  const std::int64_t count = from.element_count();
  const std::int64_t from_bytes = size_of(from.dtype());
  const std::int64_t to_bytes = size_of(to.dtype());
  if (from.dtype() == to.dtype() && count > 0) {
    std::memcpy(destination, source, static_cast<std::size_t>(count * from_bytes));
    return;
  }
  for (std::int64_t index = 0; index < count; ++index) {
    write_element(to.dtype(), destination + index * to_bytes,
                  read_element(from.dtype(), source + index * from_bytes));
  }
}

// A collective cannot be cancelled, so it works on memory of its own, which it keeps if it is given
// up.
class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(const Collective& collective, Handle comm, int rank) : output_(collective.output) {
    if (std::max(collective.input.element_count(), output_.element_count()) >
        std::numeric_limits<int>::max()) {
      throw Error("MPI takes at most 2^31 - 1 elements at once");
    }
    const DType dtype = travelling_dtype(collective);
    const Tensor sent = Tensor::empty(dtype, collective.input.shape());
    const bool is_in_place =
        collective.kind == Kind::all_reduce || collective.kind == Kind::broadcast;
    lent_ = std::make_unique<Lent>(
        Lent{sent, is_in_place ? sent : Tensor::empty(dtype, output_.shape())});
    if (collective.kind != Kind::broadcast || collective.root == rank) {
      convert(collective.input, sent);
    }
    for (const std::int64_t count : collective.counts) {
      lent_->offsets.push_back(
          lent_->counts.empty() ? 0 : lent_->offsets.back() + lent_->counts.back());
      lent_->counts.push_back(static_cast<int>(count));
    }
    issue(collective, comm);
  }
  MpiTransfer(const MpiTransfer&) = delete;
  MpiTransfer& operator=(const MpiTransfer&) = delete;

  ~MpiTransfer() override {
    if (has_ended_ == 0) {
      [[maybe_unused]] const Lent* kept_by_mpi = lent_.release();
    }
  }

  bool test() override {
    if (has_ended_ == 0) {
      mpi().test(&request_, &has_ended_, nullptr);
    }
    return has_ended_ != 0;
  }

  void deliver(Stream /*stream*/) override { convert(lent_->received, output_); }

 private:
  struct Lent {
    Tensor sent;
    Tensor received;
    std::vector<int> counts = {};
    std::vector<int> offsets = {};
  };

  void issue(const Collective& collective, Handle comm) {
    void* sent = lent_->sent.data();
    void* received = lent_->received.data();
    const auto count = static_cast<int>(lent_->sent.element_count());
    Handle type = mpi().types.at(static_cast<std::size_t>(lent_->sent.dtype()));
    Handle operation = mpi().operations.at(static_cast<std::size_t>(collective.reduction));
    switch (collective.kind) {
      case Kind::all_reduce:
        return mpi().all_reduce(std::bit_cast<void*>(in_place), received, count, type, operation,
                                comm, &request_);
      case Kind::all_gather:
        return mpi().all_gather(sent, count, type, received, lent_->counts.data(),
                                lent_->offsets.data(), type, comm, &request_);
      case Kind::reduce_scatter:
        return mpi().reduce_scatter(sent, received, lent_->counts.data(), type, operation, comm,
                                    &request_);
      case Kind::broadcast:
        return mpi().broadcast(received, count, type, collective.root, comm, &request_);
    }
  }

  Tensor output_;
  std::unique_ptr<Lent> lent_;
  Handle request_ = nullptr;
  int has_ended_ = 0;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(Handle comm) : comm_(comm) {
    check_usable();
    mpi().rank(comm, &rank_);
    mpi().size(comm, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Transfer> start(const Collective& collective) override {
    check_usable();
    return std::make_unique<MpiTransfer>(collective, comm_, rank_);
  }

  void abort() noexcept override { library_.has_lost_contact = true; }

 private:
  const Mpi& library_ = mpi();
  Handle comm_;
  int rank_ = 0;
  int size_ = 0;
};

void finalize_at_exit() {
  int is_finalized = 0;
  if (getpid() == mpi().process && !mpi().has_lost_contact &&
      mpi().finalized.unchecked()(&is_finalized) == 0 && is_finalized == 0) {
    mpi().finalize.unchecked()();
  }
}

std::shared_ptr<Communicator> open_world() {
  if (answer_of(mpi().initialized) == 0) {
    int level = 0;
    mpi().init(nullptr, nullptr, thread_multiple, &level);
    mpi().set_error_handler(mpi().world, mpi().return_errors);
    std::atexit(finalize_at_exit);
  }
  return mpi_communicator(mpi().world);
}

}  // namespace

std::shared_ptr<Communicator> mpi_communicator(void* comm) {
  if (comm == nullptr || comm == mpi().library.find("ompi_mpi_comm_null")) {
    throw Error("the MPI communicator is null");
  }
  // Whoever names one communicator must share one object, which keeps their calls apart.
  struct Registry {
    std::mutex mutex;
    std::map<std::tuple<Handle, int, int>, std::weak_ptr<Communicator>> known;
  };
  static Registry& registry = *new Registry;

  auto made = std::make_shared<MpiCommunicator>(comm);
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.known, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Communicator>& known = registry.known[{comm, made->rank(), made->size()}];
  if (std::shared_ptr<Communicator> earlier = known.lock()) {
    return earlier;
  }
  known = made;
  return made;
}

std::shared_ptr<Communicator> launched_world() {
  const bool is_launched =
      std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr;
  if (is_launched ||
      (dlopen(soname, RTLD_LAZY | RTLD_NOLOAD) != nullptr && answer_of(mpi().initialized) != 0)) {
    static const auto& world = *new std::shared_ptr<Communicator>(open_world());
    return world;
  }
  if (const char* size = std::getenv("PMI_SIZE"); size != nullptr && std::strcmp(size, "1") != 0) {
    throw Error("this process was started by an MPI launcher, but not by one for Open MPI");
  }
  return nullptr;
}

}  // namespace hostjit
