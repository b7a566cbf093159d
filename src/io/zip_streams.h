#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include <cstdint>
#include <string>
#include <vector>

#include "io/elements.h"
#include "io/zip_records.h"

// The data of a zip archive's members: CRC-32, inflating and deflating. `origin` is the prefix for error messages.

namespace tenslet::detail::zip {

/// Continues a CRC-32, which starts at 0.
std::uint32_t extend_checksum(std::uint32_t checksum, Bytes bytes);

/// The CRC-32 of two runs of bytes, from that of each and the second's length.
std::uint32_t join_checksums(std::uint32_t first, std::uint32_t second, std::int64_t second_bytes);

/// Throws FormatError unless this is the checksum that the directory gives.
void check_checksum(std::string_view origin, const Member& member, std::uint32_t checksum);

/// Reads a deflated member from start to end.
class Inflater {
 public:
  Inflater(std::string_view origin, const Source& source, const Member& member);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void read(std::span<std::byte> destination);
  /// Throws FormatError unless the member ends here, and has the checksum that the directory gives.
  void finish();

 private:
  std::size_t inflate_into(std::span<std::byte> destination);

  std::string_view origin_;
  const Source& source_;
  const Member& member_;
  std::vector<std::byte> input_;
  std::int64_t consumed_ = 0;
  std::uint32_t checksum_ = 0;
  bool has_ended_ = false;
  z_stream stream_{};
};

/// Appends a deflated member to a file.
class Deflater {
 public:
  explicit Deflater(StagedFile& file);
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;
  ~Deflater() { deflateEnd(&stream_); }

  void write(Bytes bytes);
  void finish() { drain(Z_FINISH); }

 private:
  void drain(int flush);

  StagedFile& file_;
  std::vector<std::byte> output_;
  z_stream stream_{};
};

}  // namespace tenslet::detail::zip
