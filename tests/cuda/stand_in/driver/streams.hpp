// How work joins a stream or a capture. The libraries queue theirs through this, too.
#pragma once

#include <vector>

#include "driver/machine.hpp"

namespace stand_in {

Stream& add_stream(Context& context, Stream::Kind kind);

// A stream of the current context. 0 and 1 are its legacy stream, and 2 is the thread's own.
Stream& stream_of(Handle handle);

// Queues the node's action, or adds the node to the stream's capture. `after` orders a queued one
// behind other streams' work as well.
void submit(Stream& stream, Node node, std::vector<TaskPointer> after = {});

void finish_all(Context& context);

// Each of these spoils the captures concerned as it throws.
[[noreturn]] void spoil(Capture& capture, Status status, const char* rule);
void refuse_if_capturing(const Stream& stream);
void refuse_if_legacy_meets_capture(const Stream& stream);
// For the calls that `cuThreadExchangeStreamCaptureMode` describes as potentially unsafe.
void refuse_if_thread_is_restricted();

}  // namespace stand_in
