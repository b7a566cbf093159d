#include "core/trace.h"

#include <atomic>

#include "base/fail.h"

namespace tenslet::detail {
namespace {

std::atomic<std::uint64_t> epoch = 0;

/// Never 0, which marks storage that no trace made.
std::uint32_t next_trace_number() {
  static std::atomic<std::uint32_t> last = 0;
  return last.fetch_add(2, std::memory_order_relaxed) + 1;
}

}  // namespace

thread_local constinit Tracer* active_tracer = nullptr;

Tracer::Tracer(bool sees_views)
    : outer_(std::exchange(active_tracer, this)), number_(next_trace_number()), sees_views_(sees_views) {}

Tracer::~Tracer() { active_tracer = outer_; }

void fail_escaped() {
  fail<ArgumentError>(
      "compile: this tensor was kept from inside a compiled function, and has no values; return it from the function");
}

const RawTensor& elements_of(const Tensor& tensor, bool for_writing) {
  if (active_tracer != nullptr) active_tracer->expose(tensor, for_writing);
  if (is_placeholder(tensor)) fail_escaped();
  return impl_of(tensor).raw;
}

void invalidate_traces() noexcept { epoch.fetch_add(1, std::memory_order_relaxed); }
std::uint64_t trace_epoch() noexcept { return epoch.load(std::memory_order_relaxed); }

}  // namespace tenslet::detail
