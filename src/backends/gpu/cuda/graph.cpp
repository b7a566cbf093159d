// Records a thread's work as a CUDA graph.

#include <mutex>
#include <utility>

#include "backends/gpu/cuda/cuda_driver.h"

namespace tenslet::detail::gpu::cuda {
namespace {

/// Null unless this thread is recording.
thread_local constinit Handle captured_stream = nullptr;

class Capture {
 public:
  explicit Capture(Handle stream) {
    // The other modes forbid allocations meanwhile.
    check(api_.cuStreamBeginCapture_v2(stream, relaxed_capture), "starting a capture");
    captured_stream = stream;
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (captured_stream != nullptr) end();
    if (graph_ != nullptr) api_.cuGraphDestroy(graph_);
  }

  /// The graph, which lasts as long as this does; null if some call could not be captured.
  Handle end() {
    if (api_.cuStreamEndCapture(std::exchange(captured_stream, nullptr), &graph_) != 0) graph_ = nullptr;
    return graph_;
  }

 private:
  const DriverApi& api_ = driver_api();
  Handle graph_ = nullptr;
};

class ExecutableGraph final : public Recording {
 public:
  ExecutableGraph(const CudaDriver& driver, Handle graph) : driver_(driver) {
    check(api_.cuGraphInstantiateWithFlags(&executable_, graph, 0), "instantiating a graph");
  }
  /// The driver keeps it until its queued launches are done.
  ~ExecutableGraph() override {
    const CudaDriver::Scope scope(driver_);
    api_.cuGraphExecDestroy(executable_);
  }

  void replay() override {
    const CudaDriver::Scope scope(driver_);
    check(api_.cuGraphLaunch(executable_, driver_.stream()), "launching a graph");
  }

 private:
  const DriverApi& api_ = driver_api();
  const CudaDriver& driver_;
  Handle executable_ = nullptr;
};

}  // namespace

Handle CudaDriver::stream() const { return captured_stream != nullptr ? captured_stream : stream_; }

void CudaDriver::finish_every_stream() {
  const Scope scope(*this);
  // While a stream is being captured, this call would fail without waiting.
  const std::lock_guard lock(capture_mutex_);
  api_.cuCtxSynchronize();
}

std::unique_ptr<Recording> CudaDriver::record(FunctionRef<void()> work) {
  const Scope scope(*this);
  const std::lock_guard lock(capture_mutex_);
  if (capture_stream_ == nullptr) check(api_.cuStreamCreate(&capture_stream_, non_blocking_stream), "making a stream");
  Capture capture(capture_stream_);
  work();
  const Handle graph = capture.end();
  return graph != nullptr ? std::make_unique<ExecutableGraph>(*this, graph) : nullptr;
}

}  // namespace tenslet::detail::gpu::cuda
