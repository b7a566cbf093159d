#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/elements.h"

namespace tenslet::detail {

/// Reads many tensors from one source in parallel, each straight into its own memory.
class BatchReader {
 public:
  /// The source outlives the reader.
  explicit BatchReader(Source& source) : source_(source) {}

  Source& source() const { return source_; }

  /// Queues a read, and returns a tensor that `finish` will fill. If `checksum` is given, `finish` updates that CRC-32
  /// with the raw bytes. The caller must have checked that the bytes lie within the source.
  Tensor add(const StoredTensor& stored, std::int64_t offset, std::uint32_t* checksum = nullptr);
  void finish();

 private:
  /// Bytes that one thread reads.
  struct Piece {
    /// Keeps the destination alive. It is undefined for memory-mapped bytes, which are read only for their checksum.
    Tensor tensor;
    std::span<std::byte> memory;
    std::int64_t offset;
    bool is_big_endian;
    std::uint32_t* whole_checksum;
    std::uint32_t checksum = 0;
  };

  void read(Piece& piece) const;

  Source& source_;
  std::vector<Piece> pieces_;
};

}  // namespace tenslet::detail
