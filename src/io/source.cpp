#include "io/source.h"

#include <cstring>

#include "base/fail.h"
#include "base/integer_math.h"
#include "base/platform/system.h"
#include "base/thread_pool.h"
#include "io/quoting.h"

namespace tenslet::detail {
namespace {

/// Smaller files are not mapped: reading one takes about a millisecond, and is safe from later changes to the file.
constexpr std::int64_t least_mapped_bytes = std::int64_t{4} << 20U;

/// Each thread fills whole huge pages of the destination.
constexpr auto piece_bytes = static_cast<std::int64_t>(huge_page_bytes);

}  // namespace

Source::Source(std::string_view op, const Path& path, bool may_map)
    : origin_(text("{}: {}", op, in_quotes(path.native()))),
      file_(std::in_place, origin_, path),
      is_to_be_mapped_(may_map && file_->size() >= least_mapped_bytes) {}

Source::Source(std::string_view op, Bytes bytes) : origin_(text("{}: the bytes in memory", op)), bytes_(bytes) {}

void Source::check_holds(std::int64_t offset, std::int64_t count) const {
  if (offset < 0 || count < 0 || count > size() - offset) {
    fail<FormatError>("{}: the file is cut off: expected {} bytes at offset {}, but it ends at {}", origin_, count,
                      offset, size());
  }
}

void Source::read(std::int64_t offset, std::span<std::byte> destination) const {
  const std::int64_t count = std::ssize(destination);
  check_holds(offset, count);
  if (count == 0) return;
  parallel_for(divide_up(count, piece_bytes), 1, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t first = begin * piece_bytes;
    const std::span<std::byte> piece(destination.data() + first,
                                     destination.data() + std::min(end * piece_bytes, count));
    if (file_) return file_->read(offset + first, piece);
    std::memcpy(piece.data(), bytes_.data() + offset + first, piece.size());
  });
}

std::string Source::read_text(std::int64_t offset, std::int64_t count) const {
  check_holds(offset, count);
  std::string result(static_cast<std::size_t>(count), '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

const std::shared_ptr<std::byte>& Source::mapping() {
  if (std::exchange(is_to_be_mapped_, false)) mapping_ = file_->map();
  return mapping_;
}

}  // namespace tenslet::detail
