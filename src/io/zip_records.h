#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The zip format's records, shared by the reader and the writer. Each member is a local header followed by its data.
// After the members comes the central directory, and then an end record that locates it.

namespace tenslet::detail::zip {

inline constexpr std::string_view local_signature = "PK\3\4";
inline constexpr std::string_view directory_signature = "PK\1\2";
inline constexpr std::string_view end_signature = "PK\5\6";
inline constexpr std::string_view end64_signature = "PK\6\6";
inline constexpr std::string_view locator_signature = "PK\6\7";

/// The size of each record, less its names and extra fields.
inline constexpr std::int64_t local_bytes = 30;
inline constexpr std::int64_t directory_bytes = 46;
inline constexpr std::int64_t end_bytes = 22;
inline constexpr std::int64_t end64_bytes = 56;
inline constexpr std::int64_t locator_bytes = 20;

/// A field with all its bits set has its value in the zip64 extra field, or in the zip64 end record.
inline constexpr std::int64_t full16 = 0xFFFF;
inline constexpr std::int64_t full32 = 0xFFFFFFFF;
inline constexpr std::uint16_t zip64_field = 1;

inline constexpr std::uint16_t stored_method = 0;
inline constexpr std::uint16_t deflate_method = 8;

/// Deflate's greatest compression ratio: it spends at least 2 bits on a run of 258 bytes.
inline constexpr std::int64_t greatest_inflation = 1032;

struct Member {
  std::string name;
  bool is_deflated = false;
  std::uint32_t checksum = 0;
  std::int64_t size = 0;
  std::int64_t compressed_size = 0;
  std::int64_t header_offset = 0;
  std::int64_t data_offset = 0;
};

}  // namespace tenslet::detail::zip
