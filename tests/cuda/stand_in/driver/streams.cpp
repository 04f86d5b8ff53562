#include "driver/streams.hpp"

#include <utility>

namespace stand_in {
namespace {

// The legacy stream and blocking streams wait for each other.
bool are_coupled(const Stream& one, const Stream& other) {
  return &one != &other && one.kind != Stream::Kind::non_blocking &&
         other.kind != Stream::Kind::non_blocking &&
         (one.kind == Stream::Kind::legacy || other.kind == Stream::Kind::legacy);
}

void add_node(Stream& stream, Node node) {
  Capture& capture = *stream.end.capture;
  require(!capture.is_invalid, "the capture has already failed", Status::capture_invalidated);
  node.after = std::exchange(stream.end.nodes, {capture.graph->nodes.size()});
  capture.graph->nodes.push_back(std::move(node));
  capture.graph->node_handles.push_back(new_handle());
}

// What the host waits for when it waits for the stream.
const TaskPointer& end_for_host(Handle handle) {
  Stream& stream = stream_of(handle);
  refuse_if_capturing(stream);
  refuse_if_thread_is_restricted();
  if (stream.kind == Stream::Kind::legacy &&
      std::ranges::any_of(stream.context->streams, [&](const auto& other) {
        return are_coupled(stream, *other) && (is_pending(other->end.task) || other->end.capture);
      })) {
    submit(stream, {});
  }
  return stream.end.task;
}

const Event& event_for_host(Handle handle) {
  const Event& event = machine().events[handle];
  if (event.recorded.capture) {
    spoil(*event.recorded.capture, Status::captured_event, "the event was recorded in a capture");
  }
  refuse_if_thread_is_restricted();
  return event;
}

void wait_in_capture(Stream& stream, const Position& position) {
  Capture& capture = *position.capture;
  require(!capture.streams.empty(), "the event belongs to a capture that has ended");
  if (stream.kind == Stream::Kind::legacy) {
    spoil(capture, Status::capture_implicit, "the legacy stream cannot join a capture");
  }
  if (!stream.end.capture) {
    stream.end.capture = position.capture;
    capture.streams.push_back(&stream);
  } else if (stream.end.capture != position.capture) {
    capture.is_invalid = true;
    spoil(*stream.end.capture, Status::capture_merge, "the event belongs to another capture");
  }
  stream.end.nodes.insert(position.nodes.begin(), position.nodes.end());
}

bool is_dropped(std::int64_t& countdown) {
  const bool dropped = countdown < 0 || countdown == 1;
  countdown -= countdown > 0 ? 1 : 0;
  machine().counts["waits_dropped"] += dropped;
  return dropped;
}

void wait_on_host(const TaskPointer& task) {
  if (!is_dropped(machine().settings.drop_synchronize)) {
    finish(task);
  }
}

// A real driver gives a new stream the handle of an old one.
Handle stream_handle() {
  std::vector<Handle>& spare = machine().spare_stream_handles;
  if (spare.empty() || machine().settings.reuse == 0) {
    return new_handle();
  }
  const Handle handle = spare.back();
  spare.pop_back();
  return handle;
}

}  // namespace

Stream& add_stream(Context& context, Stream::Kind kind) {
  std::erase_if(context.streams, [](const auto& stream) {
    return stream->is_destroyed && !is_pending(stream->end.task);
  });
  return *context.streams.emplace_back(
      std::make_shared<Stream>(Stream{.context = &context, .kind = kind, .id = new_handle()}));
}

Stream& stream_of(Handle handle) {
  Context& context = current_context();
  if (handle <= 1) {
    return *context.streams.front();
  }
  if (handle == 2) {
    Stream*& own = context.thread_streams[std::this_thread::get_id()];
    own = own != nullptr ? own : &add_stream(context, Stream::Kind::blocking);
    return *own;
  }
  Stream& stream = machine().streams[handle];
  require(stream.context == &context, "the stream belongs to another context than the current one",
          Status::invalid_handle);
  return stream;
}

void submit(Stream& stream, Node node, std::vector<TaskPointer> after) {
  if (stream.end.capture) {
    add_node(stream, std::move(node));
    return;
  }
  refuse_if_legacy_meets_capture(stream);
  after.insert(after.begin(), stream.end.task);
  for (const auto& other : stream.context->streams) {
    if (are_coupled(stream, *other)) {
      after.push_back(other->end.task);
    }
  }
  std::erase_if(after, std::not_fn(is_pending));
  stream.end.task = std::make_shared<Task>(
      Task{stream.context, std::move(node.action), std::move(after), node.is_bookkeeping});
}

void finish_all(Context& context) {
  const auto all = std::make_shared<Task>();
  for (const auto& stream : context.streams) {
    if (is_pending(stream->end.task)) {
      all->after.push_back(stream->end.task);
    }
  }
  finish(all);
}

void spoil(Capture& capture, Status status, const char* rule) {
  capture.is_invalid = true;
  throw Failure(status, rule);
}

void refuse_if_capturing(const Stream& stream) {
  if (stream.end.capture) {
    spoil(*stream.end.capture, Status::capture_unsupported, "the stream is being captured");
  }
}

void refuse_if_legacy_meets_capture(const Stream& stream) {
  for (const auto& other : stream.context->streams) {
    if (other->end.capture && are_coupled(stream, *other)) {
      spoil(*other->end.capture, Status::capture_implicit,
            "the legacy stream is used while a blocking stream is being captured");
    }
  }
}

void refuse_if_thread_is_restricted() {
  const CaptureMode mode = caller().capture_mode;
  for (const auto& capture : machine().captures) {
    if (capture->thread == std::this_thread::get_id()
            ? mode != CaptureMode::relaxed && capture->mode != CaptureMode::relaxed
            : mode == CaptureMode::global && capture->mode == CaptureMode::global) {
      spoil(*capture, Status::capture_unsupported, "this call is unsafe during a capture");
    }
  }
}

STAND_IN_EXPORT Status cuStreamCreate(Handle* stream, unsigned flags) {
  return enter(__func__, [&] {
    require(stream != nullptr && flags <= 1, "bad flags, or a null result");
    Context& context = current_context();
    add_stream(context, flags == 1 ? Stream::Kind::non_blocking : Stream::Kind::blocking);
    *stream = machine().streams.add(context.streams.back(), stream_handle());
  });
}

STAND_IN_EXPORT Status cuStreamDestroy_v2(Handle handle) {
  return enter(__func__, [&] {
    Stream& stream = machine().streams[handle];
    refuse_if_capturing(stream);
    stream.is_destroyed = true;
    machine().streams.remove(handle);
    machine().spare_stream_handles.push_back(handle);
  });
}

STAND_IN_EXPORT Status cuStreamGetId(Handle stream, unsigned long long* id) {
  return enter(__func__, [&] { give(id, stream_of(stream).id); });
}

STAND_IN_EXPORT Status cuStreamSynchronize(Handle stream) {
  return enter(__func__, [&] {
    wait_on_host(end_for_host(stream));
    current_context();
  });
}

STAND_IN_EXPORT Status cuStreamQuery(Handle stream) {
  return enter(__func__, [&] {
    // Polling the legacy stream queues a new end each time, which must not start the count again.
    const std::int64_t polls = stream_of(stream).end.task ? stream_of(stream).end.task->polls : 0;
    const TaskPointer& end = end_for_host(stream);
    if (end) {
      end->polls = polls;
    }
    require(poll(end), "work is queued", Status::not_ready);
    current_context();
  });
}

STAND_IN_EXPORT Status cuStreamWaitEvent(Handle handle, Handle event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the stand-in has no external events");
    Stream& stream = stream_of(handle);
    const Position& position = machine().events[event].recorded;
    if (is_dropped(machine().settings.drop_wait)) {
      return;
    }
    if (position.capture) {
      wait_in_capture(stream, position);
    } else if (position.task && stream.end.capture) {
      spoil(*stream.end.capture, Status::capture_isolation,
            "the event was recorded outside the capture");
    } else if (position.task) {
      submit(stream, {}, {position.task});
    }
  });
}

STAND_IN_EXPORT Status cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return enter(__func__, [&] {
    require(function != nullptr, "the function is null");
    submit(stream_of(stream), {[=] { function(data); }});
  });
}

STAND_IN_EXPORT Status cuEventCreate(Handle* event, unsigned flags) {
  return enter(__func__, [&] {
    require(event != nullptr && flags <= 3, "bad flags, or a null result");
    *event = machine().events.add(std::make_shared<Event>(Event{&current_context(), {}}));
  });
}

STAND_IN_EXPORT Status cuEventDestroy_v2(Handle event) {
  return enter(__func__, [&] { machine().events.remove(event); });
}

STAND_IN_EXPORT Status cuEventRecord(Handle event_handle, Handle stream_handle) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(stream_handle);
    Event& event = machine().events[event_handle];
    require(event.context == stream.context, "the event and the stream differ in context",
            Status::invalid_handle);
    if (!stream.end.capture) {
      submit(stream, {});
    }
    event.recorded = stream.end;
  });
}

STAND_IN_EXPORT Status cuEventQuery(Handle handle) {
  return enter(__func__, [&] {
    const Event& event = event_for_host(handle);
    const bool is_done = poll(event.recorded.task);
    check_healthy(*event.context);
    require(is_done, "work is queued", Status::not_ready);
  });
}

STAND_IN_EXPORT Status cuEventSynchronize(Handle handle) {
  return enter(__func__, [&] {
    const Event& event = event_for_host(handle);
    wait_on_host(event.recorded.task);
    check_healthy(*event.context);
  });
}

}  // namespace stand_in
