#include "backends/gpu/runtime/replayer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "tenslet/error.h"

namespace tenslet::detail::gpu {
namespace {

thread_local constinit GpuReplayer* active_recorder = nullptr;

class RecorderScope {
 public:
  explicit RecorderScope(GpuReplayer* recorder) : outer_(std::exchange(active_recorder, recorder)) {}
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;
  ~RecorderScope() { active_recorder = outer_; }

 private:
  GpuReplayer* outer_;
};

}  // namespace

GpuReplayer::~GpuReplayer() {
  // The child of a fork must not call the driver.
  for (Entry& entry : entries_) {
    if (gpu_.is_forked()) std::ignore = entry.recording.release();
  }
  for (const Scratch& each : scratch_) gpu_.free(each.block, 0);
}

GpuReplayer* GpuReplayer::recorder() { return active_recorder; }

Block* GpuReplayer::lend(std::int64_t bytes) {
  Scratch* best = nullptr;
  for (Scratch& each : scratch_) {
    if (!each.is_lent && each.block->bytes >= bytes && (best == nullptr || each.block->bytes < best->block->bytes))
      best = &each;
  }
  if (best == nullptr) {
    // With powers of two, the blocks that have been outgrown add up to less than the one that outgrew them.
    const auto rounded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes)));
    const RecorderScope from_the_pool(nullptr);
    scratch_.reserve(scratch_.size() + 1);
    best = &scratch_.emplace_back(Scratch{static_cast<Block*>(gpu_.allocate(rounded)), false});
  }
  best->is_lent = true;
  return best->block;
}

bool GpuReplayer::take_back(const Block* block) noexcept {
  const auto found = std::ranges::find(scratch_, block, &Scratch::block);
  if (found == scratch_.end()) return is_repeatable_ = false;
  found->is_lent = false;
  return true;
}

void GpuReplayer::record(Entry& entry, FunctionRef<void()> work) {
  const std::size_t older_blocks = scratch_.size();
  entry.was_tried = true;
  may_fault_ = false;
  is_repeatable_ = true;
  try {
    const RecorderScope scope(this);
    entry.recording = gpu_.driver().record(work);
  } catch (const Error&) {
    // Nothing has run, and an error that is not about recording comes up again in the ordinary run.
    is_repeatable_ = false;
  } catch (const std::bad_alloc&) {
    is_repeatable_ = false;
  }
  entry.may_fault = may_fault_;
  if (std::ranges::any_of(scratch_, &Scratch::is_lent)) {
    // The work has kept memory, which is then its own to free, and which older recordings may write to.
    std::erase_if(scratch_, [](const Scratch& each) { return each.is_lent; });
    entries_.erase(std::next(entries_.begin()), entries_.end());
    is_repeatable_ = false;
  }
  if (is_repeatable_ && entry.allows_tf32 == is_tf32_allowed()) return;
  entry.recording = nullptr;
  for (; scratch_.size() > older_blocks; scratch_.pop_back()) gpu_.free(scratch_.back().block, 0);
}

void GpuReplayer::run(std::uint64_t key, FunctionRef<void()> work) {
  const bool allows_tf32 = is_tf32_allowed();
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& each) { return each.key == key && each.allows_tf32 == allows_tf32; });
  if (found == entries_.end()) {
    work();
    if (entries_.size() == capacity) entries_.pop_back();
    entries_.push_front({key, allows_tf32});
    return;
  }
  entries_.splice(entries_.begin(), entries_, found);
  Entry& entry = entries_.front();
  // It throws after a fork.
  gpu_.driver();
  if (!entry.was_tried) record(entry, work);
  if (entry.recording == nullptr) return work();
  ++gpu_.counts.replays;
  if (entry.may_fault) gpu_.fault_record();
  entry.recording->replay();
  if (entry.may_fault) gpu_.expect_faults();
}

}  // namespace tenslet::detail::gpu
