// NCCL, among the threads of one process. Communicators do not block: a call stays in progress, and
// off its stream, until every rank has made its own. Calls that do not match are rejected.
#include <cstring>

#include "driver/allocations.hpp"
#include "driver/streams.hpp"
#include "floats.hpp"

namespace stand_in {
namespace {

constexpr int invalid_usage = 5;
constexpr int in_progress = 7;
constexpr std::array<std::size_t, 10> type_sizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

struct Id {
  std::array<Handle, 16> words;
};

struct Config {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

enum class Kind : std::uint8_t { all_reduce, all_gather, reduce_scatter, broadcast, reduce };

struct Form {
  Kind kind;
  std::size_t count;
  std::size_t type;
  int reduction = 0;
  std::size_t root = 0;

  std::size_t bytes() const { return count * type_sizes.at(type); }
  friend bool operator==(const Form&, const Form&) = default;
};

struct Call {
  Form form;
  Address input;
  Address output;
  int device;
};

struct Comm {
  Context* context;
  std::shared_ptr<std::vector<Comm*>> world;  // by rank; null until it joins, and once it has left
  std::size_t rank;
  bool is_connected = false;
  std::vector<Call> waiting = {};
  Stream* stream = nullptr;
};

struct Library {
  RegistryOf<Comm> comms{"communicators"};
  std::map<Handle, std::shared_ptr<std::vector<Comm*>>> worlds;
  // By thread: the communicator that its open group has used, if any.
  std::map<std::thread::id, Comm*> groups;
};

Library& library() {
  static Library& the_library = *new Library;
  return the_library;
}

template <typename Number>
Number combined(Number left, Number right, int reduction) {
  return std::array<Number, 4>{left + right, left * right, std::max(left, right),
                               std::min(left, right)}
      .at(static_cast<std::size_t>(reduction));
}

void accumulate(std::byte* total, const std::byte* term, const Form& form) {
  const std::size_t size = type_sizes.at(form.type);
  std::array<std::uint64_t, 2> bits{};
  std::memcpy(&bits[0], total, size);
  std::memcpy(&bits[1], term, size);
  if (form.type >= 6) {
    const Format format = std::array{f16, f32, f64, bf16}.at(form.type - 6);
    bits[0] =
        encode(combined(decode(bits[0], format), decode(bits[1], format), form.reduction), format);
  } else {
    // Flipping the sign bit orders signed numbers as unsigned ones.
    const std::uint64_t flip =
        form.type % 2 == 0 && form.reduction >= 2 ? 1ULL << (8 * size - 1) : 0;
    bits[0] = combined(bits[0] ^ flip, bits[1] ^ flip, form.reduction) ^ flip;
  }
  std::memcpy(total, &bits[0], size);
}

// `calls` has one for each rank.
void run(const std::vector<Call>& calls) {
  const Form& form = calls.front().form;
  const bool scatters = form.kind == Kind::reduce_scatter;
  const std::size_t sent = form.bytes() * (scatters ? calls.size() : 1);
  std::vector<std::byte> whole;
  for (std::size_t rank = 0; rank < calls.size(); ++rank) {
    if (form.kind == Kind::broadcast && rank != form.root) {
      continue;
    }
    const std::byte* input = machine().memory.bytes(calls[rank].input, sent, calls[rank].device);
    if (whole.empty() || form.kind == Kind::all_gather) {
      whole.insert(whole.end(), input, input + sent);
      continue;
    }
    for (std::size_t at = 0; at < sent; at += type_sizes.at(form.type)) {
      accumulate(&whole[at], input + at, form);
    }
  }
  const std::size_t received = scatters ? form.bytes() : whole.size();
  for (std::size_t rank = 0; rank < calls.size(); ++rank) {
    if (form.kind != Kind::reduce || rank == form.root) {
      std::memcpy(machine().memory.bytes(calls[rank].output, received, calls[rank].device),
                  whole.data() + (scatters ? rank * received : 0), received);
    }
  }
}

bool is_in_group(const Comm* comm) {
  return std::ranges::any_of(library().groups,
                             [&](const auto& group) { return group.second == comm; });
}

void submit_if_all_wait(const std::vector<Comm*>& world) {
  if (std::ranges::any_of(world, [](const Comm* each) {
        return each == nullptr || each->waiting.empty() || is_in_group(each);
      })) {
    return;
  }
  std::vector<std::vector<Call>> steps(world.front()->waiting.size());
  std::vector<TaskPointer> arrivals;
  for (Comm* comm : world) {
    require(std::ranges::equal(comm->waiting, world.front()->waiting, {}, &Call::form, &Call::form),
            "the ranks' calls differ");
    for (std::size_t step = 0; step < steps.size(); ++step) {
      steps[step].push_back(comm->waiting[step]);
    }
    submit(*comm->stream, {});
    arrivals.push_back(comm->stream->end.task);
  }
  submit(*world.front()->stream, {[steps] { std::ranges::for_each(steps, run); }}, arrivals);
  const TaskPointer exchange = world.front()->stream->end.task;
  for (Comm* comm : world) {
    submit(*comm->stream, {}, {exchange});
    comm->waiting.clear();
  }
}

int state_of(const Comm& comm) {
  return comm.is_connected && comm.waiting.empty() ? 0 : in_progress;
}

int enter_nccl(const char* function, const std::function<int()>& body) {
  int status = 0;
  return enter(function, [&] { status = body(); }) == Status::success ? status : invalid_usage;
}

int request(const char* function, const Form& form, Address input, Address output, Handle handle,
            Handle stream_handle) {
  return enter_nccl(function, [&] {
    Comm& comm = library().comms[handle];
    Stream& stream = stream_of(stream_handle);
    const std::size_t size = comm.world->size();
    require(stream.context == comm.context, "the stream is not of the communicator's device");
    require(!stream.end.capture, "a collective is being captured");
    require(state_of(comm) == 0 || is_in_group(&comm), "an earlier call is still in progress");
    require(
        form.type < type_sizes.size() && form.root < size && form.reduction < 4 && form.count > 0,
        "a bad type, root, reduction or count");
    if (form.kind != Kind::broadcast || comm.rank == form.root) {
      check_range(stream, input, form.bytes() * (form.kind == Kind::reduce_scatter ? size : 1));
    }
    if (form.kind != Kind::reduce || comm.rank == form.root) {
      check_range(stream, output, form.bytes() * (form.kind == Kind::all_gather ? size : 1));
    }
    comm.stream = &stream;
    comm.waiting.push_back({form, input, output, comm.context->device});
    if (const auto group = library().groups.find(std::this_thread::get_id());
        group != library().groups.end()) {
      group->second = &comm;
      return 0;
    }
    submit_if_all_wait(*comm.world);
    return state_of(comm);
  });
}

template <typename Question>
int answer(const char* function, Handle handle, int* result, const Question& question) {
  return enter_nccl(function, [&] {
    give(result, question(library().comms[handle]));
    return 0;
  });
}

}  // namespace

STAND_IN_EXPORT int ncclGetUniqueId(Id* id) {
  return enter_nccl(__func__, [&] {
    id->words.fill(new_handle());
    library().worlds[id->words.back()] = std::make_shared<std::vector<Comm*>>();
    return 0;
  });
}

STAND_IN_EXPORT int ncclCommInitRankConfig(Handle* handle, int size, Id id, int rank,
                                           const Config* config) {
  return enter_nccl(__func__, [&] {
    require(config != nullptr && config->size >= sizeof(Config) && config->magic == 0xcafebeef,
            "the configuration has not been initialised");
    require(config->version >= 21400 && config->blocking == 0, "the stand-in cannot block");
    require(library().worlds.contains(id.words.back()) && rank >= 0 && rank < size,
            "a bad id or rank");
    const auto world = library().worlds[id.words.back()];
    require(world->empty() || std::ssize(*world) == size, "the ranks give different sizes");
    world->resize(static_cast<std::size_t>(size));
    const auto comm =
        std::make_shared<Comm>(Comm{&current_context(), world, static_cast<std::size_t>(rank)});
    require(std::ranges::none_of(*world,
                                 [&](const Comm* other) {
                                   return other != nullptr && (other->context == comm->context ||
                                                               other->rank == comm->rank);
                                 }),
            "two ranks share a device or a number");
    (*world)[comm->rank] = comm.get();
    give(handle, library().comms.add(comm));
    if (std::ranges::count(*world, nullptr) == 0) {
      std::ranges::for_each(*world, [](Comm* each) { each->is_connected = true; });
    }
    return state_of(*comm);
  });
}

STAND_IN_EXPORT int ncclCommAbort(Handle handle) {
  return enter_nccl(__func__, [&] {
    const Comm& comm = library().comms[handle];
    (*comm.world)[comm.rank] = nullptr;
    library().comms.remove(handle);
    return 0;
  });
}

STAND_IN_EXPORT int ncclCommGetAsyncError(Handle handle, int* state) {
  return answer(__func__, handle, state, state_of);
}

STAND_IN_EXPORT int ncclCommUserRank(Handle handle, int* rank) {
  return answer(__func__, handle, rank, [](const Comm& comm) { return comm.rank; });
}

STAND_IN_EXPORT int ncclCommCount(Handle handle, int* count) {
  return answer(__func__, handle, count, [](const Comm& comm) { return comm.world->size(); });
}

STAND_IN_EXPORT int ncclCommCuDevice(Handle handle, int* device) {
  return answer(__func__, handle, device, [](const Comm& comm) { return comm.context->device; });
}

STAND_IN_EXPORT const char* ncclGetErrorString(int status) {
  return status == invalid_usage ? "invalid usage" : "another status";
}

STAND_IN_EXPORT int ncclGroupStart() {
  return enter_nccl(__func__, [&] {
    require(library().groups.emplace(std::this_thread::get_id(), nullptr).second,
            "the stand-in has no nested groups");
    return 0;
  });
}

STAND_IN_EXPORT int ncclGroupEnd() {
  return enter_nccl(__func__, [&] {
    const auto group = library().groups.extract(std::this_thread::get_id());
    require(!group.empty(), "no group is open");
    if (group.mapped() == nullptr) {
      return 0;
    }
    submit_if_all_wait(*group.mapped()->world);
    return state_of(*group.mapped());
  });
}

STAND_IN_EXPORT int ncclAllReduce(Address input, Address output, std::size_t count, unsigned type,
                                  int reduction, Handle comm, Handle stream) {
  return request(__func__, {Kind::all_reduce, count, type, reduction}, input, output, comm, stream);
}

STAND_IN_EXPORT int ncclAllGather(Address input, Address output, std::size_t count, unsigned type,
                                  Handle comm, Handle stream) {
  return request(__func__, {Kind::all_gather, count, type}, input, output, comm, stream);
}

STAND_IN_EXPORT int ncclReduceScatter(Address input, Address output, std::size_t count,
                                      unsigned type, int reduction, Handle comm, Handle stream) {
  return request(__func__, {Kind::reduce_scatter, count, type, reduction}, input, output, comm,
                 stream);
}

STAND_IN_EXPORT int ncclBroadcast(Address input, Address output, std::size_t count, unsigned type,
                                  unsigned root, Handle comm, Handle stream) {
  return request(__func__, {Kind::broadcast, count, type, 0, root}, input, output, comm, stream);
}

STAND_IN_EXPORT int ncclReduce(Address input, Address output, std::size_t count, unsigned type,
                               int reduction, unsigned root, Handle comm, Handle stream) {
  return request(__func__, {Kind::reduce, count, type, reduction, root}, input, output, comm,
                 stream);
}

}  // namespace stand_in
