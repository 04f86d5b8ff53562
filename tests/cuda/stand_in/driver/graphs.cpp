// Stream capture, and the graphs that it makes.
#include <utility>

#include "driver/allocations.hpp"
#include "driver/kernels.hpp"
#include "driver/streams.hpp"

namespace stand_in {
namespace {

enum CaptureStatus : int { none, active, invalidated };

CaptureStatus status_of(const Stream& stream) {
  if (stream.kind == Stream::Kind::legacy) {
    // Unlike work on the legacy stream, asking leaves the capture intact.
    require(std::ranges::none_of(stream.context->streams,
                                 [](const auto& other) {
                                   return other->end.capture &&
                                          other->kind == Stream::Kind::blocking;
                                 }),
            "a blocking stream is being captured", Status::capture_implicit);
  }
  return !stream.end.capture ? none : stream.end.capture->is_invalid ? invalidated : active;
}

void check_mode(CaptureMode mode) {
  require(mode >= CaptureMode::global && mode <= CaptureMode::relaxed, "an unknown mode");
}

bool leads_all(const Graph& graph, std::set<std::size_t> reached) {
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    if (reached.erase(index) == 0) {
      return false;
    }
    reached.insert(graph.nodes[index].after.begin(), graph.nodes[index].after.end());
  }
  return true;
}

Handle end_capture(Stream& origin) {
  const std::shared_ptr<Capture> capture = origin.end.capture;
  require(capture != nullptr, "the stream is not being captured", Status::illegal_state);
  if (capture->streams.front() != &origin) {
    spoil(*capture, Status::capture_unmatched, "the capture began on another stream");
  }
  require(capture->mode == CaptureMode::relaxed || capture->thread == std::this_thread::get_id(),
          "the capture began on another thread", Status::capture_wrong_thread);
  if (std::int64_t& left = machine().settings.spoil_captures; left > 0) {
    --left;
    capture->is_invalid = true;
  }
  const bool is_joined = leads_all(*capture->graph, origin.end.nodes);
  for (Stream* stream : std::exchange(capture->streams, {})) {
    stream->end = {.task = stream->end.task};
  }
  std::erase(machine().captures, capture);
  const std::shared_ptr<Graph> graph = std::move(capture->graph);
  require(!capture->is_invalid, "the capture had failed", Status::capture_invalidated);
  require(is_joined, "a stream that joined the capture has not been waited for",
          Status::capture_unjoined);
  return machine().graphs.add(graph, graph->handle);
}

void launch(GraphInstance& instance, Stream& stream) {
  const Graph& graph = instance.graph;
  require(graph.context == stream.context, "the graph belongs to another context");
  refuse_if_capturing(stream);
  for (const auto& allocation : graph.unfreed) {
    require(machine().held.holding(allocation->address, 1) == nullptr,
            "what the last launch allocated has not been freed");
  }
  submit(stream, {}, {instance.last_launch});
  std::vector<TaskPointer> tasks;
  tasks.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    Task task{graph.context, node.action, {stream.end.task}, node.is_bookkeeping};
    for (const std::size_t earlier : node.after) {
      task.after.push_back(tasks[earlier]);
    }
    tasks.push_back(std::make_shared<Task>(std::move(task)));
  }
  submit(stream, {}, std::move(tasks));
  instance.last_launch = stream.end.task;
  for (const auto& allocation : graph.unfreed) {
    allocation->is_cancelled = false;
    hold(allocation);
  }
}

}  // namespace

STAND_IN_EXPORT Status cuStreamBeginCapture_v2(Handle handle, CaptureMode mode) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    check_mode(mode);
    require(stream.kind != Stream::Kind::legacy, "the legacy stream cannot be captured",
            Status::capture_unsupported);
    require(!stream.end.capture, "the stream is already being captured", Status::illegal_state);
    const auto graph = std::make_shared<Graph>(Graph{stream.context, new_handle()});
    stream.end.capture = machine().captures.emplace_back(
        std::make_shared<Capture>(Capture{graph, {&stream}, mode, std::this_thread::get_id()}));
  });
}

STAND_IN_EXPORT Status cuStreamEndCapture(Handle stream, Handle* graph) {
  return enter(__func__, [&] {
    give(graph, 0);
    give(graph, end_capture(stream_of(stream)));
  });
}

STAND_IN_EXPORT Status cuStreamIsCapturing(Handle stream, int* status) {
  return enter(__func__, [&] { give(status, status_of(stream_of(stream))); });
}

STAND_IN_EXPORT Status cuStreamGetCaptureInfo_v2(Handle handle, int* status, std::uint64_t* id,
                                                 Handle* graph, const Handle** nodes,
                                                 std::size_t* node_count) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    give(status, status_of(stream));
    if (*status != active) {
      return;
    }
    const Graph& captured = *stream.end.capture->graph;
    stream.reported_nodes.clear();
    for (const std::size_t node : stream.end.nodes) {
      stream.reported_nodes.push_back(captured.node_handles[node]);
    }
    const auto offer = [](auto* result, auto value) {
      if (result != nullptr) {
        *result = value;
      }
    };
    offer(id, captured.handle);
    offer(graph, captured.handle);
    offer(nodes, stream.reported_nodes.data());
    offer(node_count, stream.reported_nodes.size());
  });
}

STAND_IN_EXPORT Status cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return enter(__func__, [&] {
    require(mode != nullptr, "the mode is null");
    check_mode(*mode);
    std::swap(*mode, caller().capture_mode);
  });
}

STAND_IN_EXPORT Status cuGraphInstantiateWithFlags(Handle* instance, Handle graph,
                                                   unsigned long long flags) {
  return enter(__func__, [&] {
    current_context();
    require(flags == 0, "the stand-in knows no flags for a graph");
    give(instance, machine().instances.add(std::make_shared<GraphInstance>(
                       GraphInstance{machine().graphs[graph], {}})));
  });
}

STAND_IN_EXPORT Status cuGraphLaunch(Handle instance, Handle stream) {
  return enter(__func__, [&] { launch(machine().instances[instance], stream_of(stream)); });
}

STAND_IN_EXPORT Status cuGraphExecKernelNodeSetParams_v2(Handle instance, Handle node_handle,
                                                         const LaunchRequest* request) {
  return enter(__func__, [&] {
    Graph& graph = machine().instances[instance].graph;
    const auto found = std::ranges::find(graph.node_handles, node_handle);
    require(machine().graphs.contains(graph.handle) && found != graph.node_handles.end(),
            "the node is not one of the source graph, or that graph has been destroyed");
    Node& node = graph.nodes[found - graph.node_handles.begin()];
    require(node.is_kernel && request != nullptr, "the node is not a kernel of the caller's");
    node.action = launch_action(*request, *graph.context);
  });
}

STAND_IN_EXPORT Status cuGraphExecDestroy(Handle instance) {
  return enter(__func__, [&] { machine().instances.remove(instance); });
}

STAND_IN_EXPORT Status cuGraphDestroy(Handle graph) {
  return enter(__func__, [&] { machine().graphs.remove(graph); });
}

}  // namespace stand_in
