#include "io/batch_reader.h"

#include <algorithm>

#include "base/platform/system.h"
#include "base/thread_pool.h"
#include "core/call.h"
#include "io/zip_streams.h"

namespace tenslet::detail {
namespace {

/// The size of one read: small enough to stay in cache for the checksum and the conversion.
constexpr std::size_t step_bytes = std::size_t{256} << 10U;

/// A system call takes as long as copying about this many bytes.
constexpr std::size_t call_bytes = 4096;

/// The least work that is worth handing to another thread.
constexpr std::size_t task_bytes = std::size_t{512} << 10U;

}  // namespace

Tensor BatchReader::add(const StoredTensor& stored, std::int64_t offset, std::uint32_t* checksum) {
  Tensor mapped = mapped_elements(stored, source_, offset);
  if (mapped.defined() && checksum == nullptr) return mapped;
  Tensor tensor = mapped.defined() ? mapped : allocate_elements(stored);

  // Split at huge-page boundaries, so that no two threads wait on the same page fault.
  for (std::span<std::byte> rest = memory_of(tensor); !rest.empty();) {
    const std::size_t to_boundary = huge_page_bytes - reinterpret_cast<std::uintptr_t>(rest.data()) % huge_page_bytes;
    const std::span<std::byte> memory = rest.first(std::min(rest.size(), to_boundary));
    pieces_.push_back({mapped.defined() ? Tensor() : tensor, memory, offset, stored.is_big_endian, checksum});
    offset += std::ssize(memory);
    rest = rest.subspan(memory.size());
  }
  return tensor;
}

void BatchReader::read(Piece& piece) const {
  const bool is_kept = piece.tensor.defined();
  std::vector<std::byte> buffer(is_kept ? 0 : std::min(step_bytes, piece.memory.size()));
  for (std::size_t done = 0; done < piece.memory.size(); done += step_bytes) {
    const std::span<std::byte> step(is_kept ? &piece.memory[done] : buffer.data(),
                                    std::min(step_bytes, piece.memory.size() - done));
    source_.read(piece.offset + static_cast<std::int64_t>(done), step);
    if (piece.whole_checksum != nullptr) piece.checksum = zip::extend_checksum(piece.checksum, step);
    if (is_kept) make_native(step, piece.tensor.dtype(), piece.is_big_endian);
  }
}

void BatchReader::finish() {
  // Balance the tasks by bytes, so that a few large tensors among many small ones are also spread over the threads.
  std::vector<std::span<Piece>> tasks;
  std::size_t bytes = task_bytes;
  for (Piece& piece : pieces_) {
    if (bytes >= task_bytes) {
      tasks.emplace_back(&piece, 0);
      bytes = 0;
    }
    tasks.back() = {tasks.back().data(), &piece + 1};
    bytes += piece.memory.size() + call_bytes;
  }
  run_as_long_kernel([&] {
    parallel_for(std::ssize(tasks), 1, [&](std::int64_t begin, std::int64_t end) {
      for (const std::span<Piece> task : std::span(tasks.begin() + begin, tasks.begin() + end)) {
        for (Piece& piece : task) read(piece);
      }
    });
  });
  for (const Piece& piece : pieces_) {
    if (piece.whole_checksum != nullptr)
      *piece.whole_checksum = zip::join_checksums(*piece.whole_checksum, piece.checksum, std::ssize(piece.memory));
  }
  pieces_.clear();
}

}  // namespace tenslet::detail
