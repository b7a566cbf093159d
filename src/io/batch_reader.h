#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/elements.h"

namespace tenslet::detail {

/// Reads many tensors of one source straight into their memory, by all threads, whatever their sizes.
class BatchReader {
 public:
  /// The source outlives the reader.
  explicit BatchReader(Source& source) : source_(source) {}

  Source& source() const { return source_; }

  /// A tensor that has its elements once `finish` has returned. If `checksum` is given, `finish` continues that CRC-32
  /// over the bytes as they lie in the source. The caller has found them to be there.
  Tensor add(const StoredTensor& stored, std::int64_t offset, std::uint32_t* checksum = nullptr);
  void finish();

 private:
  /// Bytes that one thread reads.
  struct Piece {
    /// Keeps the destination alive. It is undefined for bytes that are mapped, and are read only for their checksum.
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
