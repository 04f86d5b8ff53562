#include "runtime/cuda/graphs.hpp"

#include <algorithm>

namespace hostjit::runtime::cuda {
namespace {

constexpr std::size_t remembered_outlines = 256;
// A full cache gives up an entry only after this many segments without it. Capturing costs as much
// as dozens of plain runs, so more outlines than fit must not take turns.
constexpr std::uint64_t idle_before_eviction = 1024;

}  // namespace

// The graphs of one outline on one queue. New words go into a kernel's node. cuBLAS's nodes are
// opaque, so a matmul whose addresses keep changing is left out until they settle, and issued
// plainly between the graphs of what comes before and after it.
class Graphs::Replay {
 public:
  Replay(const Segment& segment, std::uint64_t queue)
      : queue_(queue), frozen_(segment), moves_(segment.size()), nodes_(segment.size()) {}

  bool serves(const Segment& segment, std::uint64_t queue) const {
    return queue == queue_ && frozen_.has_outline_of(segment);
  }

  void issue(Segment& segment, const Destination& to) {
    if (runs_to_wait_ > 0) {
      --runs_to_wait_;
    } else if (note_moved_matmuls(segment) || !captured_) {
      capture(segment, to);
    }
    std::size_t next = 0;
    for (const Piece& piece : pieces_) {
      for (; next < piece.begin; ++next) {
        segment.issue(next, to.stream, to.blas);
      }
      for (; next < piece.end; ++next) {
        update(piece, next, segment);
      }
      driver().launch_graph(piece.instance.get(), to.stream);
    }
    for (; next < segment.size(); ++next) {
      segment.issue(next, to.stream, to.blas);
    }
  }

 private:
  // One move may be the arena's growing, which is no reason to leave every matmul out.
  static constexpr int max_moves = 2;
  static constexpr int runs_to_settle = 64;
  static constexpr int runs_after_spoiling = 16;

  struct Moves {
    int count = 0;
    int runs_since = 0;
  };

  struct Piece {
    std::size_t begin;
    std::size_t end;
    Owned graph;  // kept for its nodes, by which the instance's are named
    Owned instance;
  };

  bool is_left_out(std::size_t position) const { return moves_[position].count == max_moves; }

  // Says whether the graphs must be captured again.
  bool note_moved_matmuls(Segment& segment) {
    bool outdated = false;
    for (std::size_t position = 0; position < segment.size(); ++position) {
      Moves& moves = moves_[position];
      if (std::holds_alternative<Gemm>(segment[position]) &&
          segment[position] != frozen_[position]) {
        outdated = outdated || !is_left_out(position);
        moves = {std::min(moves.count + 1, max_moves)};
        frozen_[position] = segment[position];
      } else if (moves.count > 0 && ++moves.runs_since == runs_to_settle) {
        outdated = outdated || is_left_out(position);
        moves = {};
      }
    }
    return outdated;
  }

  void capture(Segment& segment, const Destination& to) {
    captured_ = false;
    pieces_.clear();
    for (std::size_t position = 0; position < segment.size(); ++position) {
      frozen_[position] = segment[position];
      if (const auto* launch = std::get_if<KernelLaunch>(&segment[position])) {
        std::ranges::copy(segment.words_of(*launch), frozen_.words_of(*launch).begin());
      }
    }
    // The legacy stream cannot capture, and the caller's may be in use on other threads.
    const Owned stream = to.gpu.new_stream();
    const std::scoped_lock lock(to.gpu.capture_mutex());
    for (std::size_t begin = 0, end = 0; begin < segment.size(); begin = ++end) {
      while (end < segment.size() && !is_left_out(end)) {
        ++end;
      }
      if (end - begin >= min_commands) {
        pieces_.push_back(capture_piece(begin, end, stream.get(), to));
        if (pieces_.back().instance == nullptr) {
          pieces_.clear();
          runs_to_wait_ = runs_after_spoiling;
          return;
        }
      }
    }
    captured_ = true;
  }

  // It has no instance if the capture was spoilt, as by a thread that synchronises the device.
  Piece capture_piece(std::size_t begin, std::size_t end, Stream stream, const Destination& to) {
    const Driver& api = driver();
    api.begin_capture(stream, capture_thread_local);
    std::exception_ptr failure;
    try {
      for (std::size_t position = begin; position < end; ++position) {
        frozen_.issue(position, stream, to.blas);
        if (std::holds_alternative<KernelLaunch>(frozen_[position])) {
          nodes_[position] = last_node(stream);
        }
      }
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    // A capture must be ended even after a failure.
    Handle graph = nullptr;
    const int status = api.end_capture.unchecked()(stream, &graph);
    Piece piece{begin, end, {graph, {&to.gpu, &api.destroy_graph}}};
    if (to.blas != nullptr) {
      to.blas->forget_stream();
    }
    if (status == error_capture_invalidated) {
      return piece;
    }
    if (failure) {
      std::rethrow_exception(failure);
    }
    api.end_capture.check(status);
    Handle instance = nullptr;
    api.instantiate(&instance, graph, 0);
    piece.instance = {instance, {&to.gpu, &api.destroy_instance}};
    return piece;
  }

  static Handle last_node(Stream stream) {
    int status = 0;
    const Handle* nodes = nullptr;
    std::size_t count = 0;
    driver().capture_info(stream, &status, nullptr, nullptr, &nodes, &count);
    if (count != 1) {
      throw RunError("a captured launch did not leave one node of the graph; turn graphs off");
    }
    return nodes[0];
  }

  void update(const Piece& piece, std::size_t position, Segment& segment) {
    const auto* launch = std::get_if<KernelLaunch>(&segment[position]);
    if (launch == nullptr) {
      return;
    }
    const std::span words = segment.words_of(*launch);
    if (std::ranges::equal(words, frozen_.words_of(*launch))) {
      return;
    }
    void* parameter = words.data();
    const KernelNode node{.function = launch->kernel->function,
                          .grid = {launch->blocks, 1, 1},
                          .block = {launch->threads, 1, 1},
                          .parameters = &parameter};
    driver().set_kernel_node(piece.instance.get(), nodes_[position], &node);
    std::ranges::copy(words, frozen_.words_of(*launch).begin());
  }

  std::uint64_t queue_;
  Segment frozen_;  // what the instances hold now
  std::vector<Moves> moves_;
  std::vector<Handle> nodes_;
  std::vector<Piece> pieces_;
  bool captured_ = false;
  int runs_to_wait_ = 0;
};

Graphs::Graphs() = default;

Graphs::~Graphs() = default;

void Graphs::issue(Segment& segment, const Destination& destination) {
  if (const auto replay =
          segment.size() >= min_commands ? replay_for(segment, destination.queue) : nullptr) {
    return replay->issue(segment, destination);
  }
  for (std::size_t position = 0; position < segment.size(); ++position) {
    segment.issue(position, destination.stream, destination.blas);
  }
}

std::shared_ptr<Graphs::Replay> Graphs::replay_for(const Segment& segment, std::uint64_t queue) {
  const std::uint64_t key = segment.outline_hash() + queue;
  const std::scoped_lock lock(mutex_);
  ++clock_;
  for (Entry& entry : entries_) {
    // Another queue's replay may be changing, but not its number, which is compared first.
    if (entry.key == key && entry.replay->serves(segment, queue)) {
      entry.last_use = clock_;
      return entry.replay;
    }
  }
  if (std::ranges::find(seen_once_, key) == seen_once_.end()) {
    seen_once_.push_back(key);
    if (seen_once_.size() > remembered_outlines) {
      seen_once_.pop_front();
    }
    return nullptr;
  }
  if (entries_.size() == capacity) {
    const auto oldest = std::ranges::min_element(entries_, {}, &Entry::last_use);
    if (clock_ - oldest->last_use < idle_before_eviction) {
      return nullptr;
    }
    entries_.erase(oldest);
  }
  return entries_.emplace_back(Entry{key, clock_, std::make_shared<Replay>(segment, queue)}).replay;
}

}  // namespace hostjit::runtime::cuda
