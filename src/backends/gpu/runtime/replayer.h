#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "backends/gpu/runtime/gpu_backend.h"

namespace tenslet::detail::gpu {

/// Runs work as usual the first time, which compiles its kernels and lets libraries choose theirs; records it the
/// second time; and replays it from then on. Work that cannot be recorded goes on running as usual.
class GpuReplayer final : public Replayer {
 public:
  /// Past this many, the recording that was used least recently is dropped.
  static constexpr std::size_t capacity = 64;

  explicit GpuReplayer(GpuBackend& gpu) : gpu_(gpu) {}
  ~GpuReplayer() override;

  void run(std::uint64_t key, FunctionRef<void()> work) override;

  /// The one that is recording this thread's work, if any is. The backend then calls it in place of its pool.
  static GpuReplayer* recorder();

  /// Working memory for recorded kernels. It is held until the replayer is destroyed, and serves all its recordings,
  /// since those run one at a time.
  Block* lend(std::int64_t bytes);
  /// Returns false for a block that it did not lend.
  bool take_back(const Block* block) noexcept;
  void note_fault_record() { may_fault_ = true; }

 private:
  struct Entry {
    std::uint64_t key;
    bool allows_tf32;
    bool was_tried = false;
    bool may_fault = false;
    std::unique_ptr<Recording> recording = nullptr;
  };

  struct Scratch {
    Block* block;
    bool is_lent;
  };

  void record(Entry& entry, FunctionRef<void()> work);

  GpuBackend& gpu_;
  /// The last one used comes first.
  std::list<Entry> entries_;
  std::vector<Scratch> scratch_;
  /// Of the work that is being recorded.
  bool may_fault_ = false;
  bool is_repeatable_ = true;
};

}  // namespace tenslet::detail::gpu
