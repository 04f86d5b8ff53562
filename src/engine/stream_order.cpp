#include "engine/stream_order.hpp"

#include "engine/gpu_function.hpp"

namespace hostjit {

namespace cuda = runtime::cuda;

StreamOrder::StreamOrder(Device device) {
  if (!device.is_cpu()) {
    gpu_ = &open_gpu(device);
    const cuda::Gpu::Scope scope(*gpu_);
    end_ = gpu_->new_event();
  }
}

StreamOrder::~StreamOrder() {
  if (gpu_ != nullptr) {
    gpu_->clean_up([&] { cuda::driver().wait_for_event(end_.get()); });
  }
}

void StreamOrder::append(Stream stream, const std::function<void()>& work) {
  if (gpu_ == nullptr) {
    return work();
  }
  const cuda::Gpu::Scope scope(*gpu_);
  // A call refuses a stream that is capturing, and the event must not become part of the capture.
  int capturing = 0;
  cuda::driver().is_capturing(stream, &capturing);
  if (capturing != 0) {
    return work();
  }
  cuda::driver().order_after(stream, end_.get(), 0);
  const auto mark_end = [&] { cuda::driver().record_event(end_.get(), stream); };
  try {
    work();
  } catch (...) {
    gpu_->clean_up(mark_end);
    throw;
  }
  mark_end();
}

}  // namespace hostjit
