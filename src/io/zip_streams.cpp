#include "io/zip_streams.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/fail.h"

namespace tenslet::detail::zip {
namespace {

/// Large enough to amortise a system call, and small enough to stay in cache.
constexpr std::int64_t buffer_bytes = std::int64_t{256} << 10U;

/// Negative window bits select raw deflate, without a zlib header.
constexpr int bare_stream = -MAX_WBITS;
constexpr int default_memory_level = 8;

template <class Byte>
std::span<Byte> first_piece(std::span<Byte> bytes) {
  return bytes.first(std::min<std::size_t>(bytes.size(), buffer_bytes));
}

}  // namespace

std::uint32_t extend_checksum(std::uint32_t checksum, Bytes bytes) {
  // zlib resets the CRC when it is given a null pointer, which an empty span may have.
  if (bytes.empty()) return checksum;
  return static_cast<std::uint32_t>(crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::uint32_t join_checksums(std::uint32_t first, std::uint32_t second, std::int64_t second_bytes) {
  return static_cast<std::uint32_t>(crc32_combine(first, second, second_bytes));
}

void check_checksum(std::string_view origin, const Member& member, std::uint32_t checksum) {
  if (checksum != member.checksum)
    fail<FormatError>("{}: the data is damaged: expected CRC {:08x}, got {:08x}", origin, member.checksum, checksum);
}

Inflater::Inflater(std::string_view origin, const Source& source, const Member& member)
    : origin_(origin), source_(source), member_(member) {
  if (inflateInit2(&stream_, bare_stream) != Z_OK) throw std::bad_alloc();
}

/// Returns the number of bytes written, which is fewer than asked for only at the end of the stream.
std::size_t Inflater::inflate_into(std::span<std::byte> destination) {
  stream_.next_out = reinterpret_cast<Bytef*>(destination.data());
  stream_.avail_out = static_cast<uInt>(destination.size());
  while (stream_.avail_out > 0 && !has_ended_) {
    if (stream_.avail_in == 0) {
      input_.resize(static_cast<std::size_t>(std::min(buffer_bytes, member_.compressed_size - consumed_)));
      source_.read(member_.data_offset + consumed_, input_);
      consumed_ += std::ssize(input_);
      stream_.next_in = reinterpret_cast<const Bytef*>(input_.data());
      stream_.avail_in = static_cast<uInt>(input_.size());
    }
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    has_ended_ = status == Z_STREAM_END;
    if (status != Z_OK && !has_ended_) {
      fail<FormatError>("{}: the compressed data is damaged: {}", origin_,
                        std::string_view(stream_.msg != nullptr ? stream_.msg : "it stops short"));
    }
  }
  return destination.size() - stream_.avail_out;
}

void Inflater::read(std::span<std::byte> destination) {
  while (!destination.empty()) {
    const std::span<std::byte> piece = first_piece(destination);
    if (inflate_into(piece) < piece.size())
      fail<FormatError>("{}: expected it to inflate to {} bytes, got {}", origin_, member_.size, stream_.total_out);
    checksum_ = extend_checksum(checksum_, piece);
    destination = destination.subspan(piece.size());
  }
}

void Inflater::finish() {
  if (std::array<std::byte, 1> beyond{}; inflate_into(beyond) > 0)
    fail<FormatError>("{}: expected it to inflate to {} bytes, got more", origin_, member_.size);
  check_checksum(origin_, member_, checksum_);
}

Deflater::Deflater(StagedFile& file) : file_(file), output_(buffer_bytes) {
  if (deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, bare_stream, default_memory_level,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
}

void Deflater::write(Bytes bytes) {
  while (!bytes.empty()) {
    const Bytes piece = first_piece(bytes);
    stream_.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream_.avail_in = static_cast<uInt>(piece.size());
    drain(Z_NO_FLUSH);
    bytes = bytes.subspan(piece.size());
  }
}

/// Runs deflate until it leaves room in the output buffer, which means that it has consumed all the input.
void Deflater::drain(int flush) {
  do {
    stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
    stream_.avail_out = static_cast<uInt>(output_.size());
    deflate(&stream_, flush);
    file_.append(Bytes(output_).first(output_.size() - stream_.avail_out));
  } while (stream_.avail_out == 0);
}

}  // namespace tenslet::detail::zip
