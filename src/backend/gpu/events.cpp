#include "backend/events.hpp"

#include "backend/gpu/vendor.hpp"

namespace kernelscope::gpu {
namespace {

using native_event = KS_GPU(Event_t);

void forget_last_error() { static_cast<void>(KS_GPU(GetLastError)()); }

}  // namespace

event::event() {
  native_event made = nullptr;
  check(KS_GPU(EventCreate)(&made), "making an event");
  handle_.reset(made);
}

void event::destroy::operator()(void* handle) const noexcept {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  if (KS_GPU(EventDestroy)(static_cast<native_event>(handle)) != KS_GPU(Success)) forget_last_error();
}

void event::record(stream on) {
  check(KS_GPU(EventRecord)(static_cast<native_event>(handle_.get()), native(on)),
        "recording an event on a stream, which must be of the current device");
}

bool event::is_done() const {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  const status result = KS_GPU(EventQuery)(static_cast<native_event>(handle_.get()));
  if (result == KS_GPU(ErrorNotReady)) {
    forget_last_error();  // HIP keeps it as one.
    return false;
  }
  check(result, "running the timed work");
  return true;
}

void event::wait() const {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  check(KS_GPU(EventSynchronize)(static_cast<native_event>(handle_.get())), "running the timed work");
}

double event::seconds_since(const event& earlier) const {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  float milliseconds = 0;
  check(KS_GPU(EventElapsedTime)(&milliseconds, static_cast<native_event>(earlier.handle_.get()),
                                 static_cast<native_event>(handle_.get())),
        "reading the time between events");
  return milliseconds * 1e-3;
}

private_stream::private_stream() {
  const relaxed_capture relaxed;
  native_stream made = nullptr;
  check(KS_GPU(StreamCreateWithFlags)(&made, KS_GPU(StreamNonBlocking)), "making a stream");
  handle_.reset(made);
}

void private_stream::destroy::operator()(void* handle) const noexcept {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  if (KS_GPU(StreamDestroy)(static_cast<native_stream>(handle)) != KS_GPU(Success)) forget_last_error();
}

bool touches_capture(stream on) {
  const borrowed_context borrowed;
  auto state = KS_GPU(StreamCaptureStatusNone);
  const status result = KS_GPU(StreamIsCapturing)(native(on), &state);
  if (result == KS_GPU(ErrorStreamCaptureImplicit)) {
    forget_last_error();
    return true;
  }
  check(result, "asking whether the stream is being captured");
  return state != KS_GPU(StreamCaptureStatusNone);
}

}  // namespace kernelscope::gpu
