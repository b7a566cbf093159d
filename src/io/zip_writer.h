#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "io/elements.h"
#include "io/zip_records.h"

namespace tenslet::detail::zip {

/// Writes an archive to an empty file. It stores no timestamps, so the output is reproducible.
class Writer {
 public:
  /// Each member's data starts at a multiple of `alignment`.
  Writer(StagedFile& file, std::size_t alignment) : file_(file), alignment_(alignment) {}

  /// Adds the bytes that `produce` writes. The name is UTF-8, of at most 65535 bytes.
  void add(std::string name, bool deflate, FunctionRef<void(ByteWriter)> produce);
  /// Writes the directory.
  void finish();

 private:
  std::string local_header(const Member& member) const;

  StagedFile& file_;
  std::size_t alignment_;
  std::vector<Member> members_;
};

}  // namespace tenslet::detail::zip
