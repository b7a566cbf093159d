#include "backends/gpu/runtime/memory_pool.h"

#include <algorithm>

#include "base/integer_math.h"
#include "base/platform/system.h"

namespace tenslet::detail::gpu {
namespace {

constexpr std::int64_t block_step = 256;
constexpr std::int64_t largest_small_block = std::int64_t{1} << 20U;
/// CUDA maps memory in pages of this size.
constexpr std::int64_t buffer_step = std::int64_t{2} << 20U;
/// Unused buffers are given back when the pool would grow past twice the peak of use, and this much.
constexpr std::int64_t slack_bytes = std::int64_t{64} << 20U;

}  // namespace

MemoryPool::MemoryPool(Driver& driver)
    : driver_(driver), keeps_buffers_(environment_variable("TENSLET_GPU_POOL") != "0") {}

/// The new piece is in use.
MemoryPool::Piece& MemoryPool::add_piece(Pieces::iterator before, Block block, bool is_large) {
  FreePieces::node_type node = free_.extract(free_.emplace(false, 0, 0, nullptr).first);
  const auto added = pieces_.insert(before, Piece{block, is_large, ++piece_count_, {}, std::move(node)});
  added->self = added;
  return *added;
}

MemoryPool::Piece* MemoryPool::add_buffer(std::int64_t bytes, bool is_large) {
  if (reserved_bytes_ + bytes > 2 * std::max(peak_bytes_, used_bytes_ + bytes) + slack_bytes) release_unused_buffers();
  Buffer buffer = driver_.allocate(bytes);
  if (buffer == nullptr) {
    release_unused_buffers();
    buffer = driver_.allocate(bytes);
  }
  if (buffer == nullptr) return nullptr;
  reserved_bytes_ += bytes;
  return &add_piece(pieces_.end(), {{buffer, 0}, bytes}, is_large);
}

Block* MemoryPool::allocate(std::int64_t bytes) {
  const bool is_large = bytes > largest_small_block;
  const std::int64_t wanted = keeps_buffers_ ? round_up(bytes, block_step) : bytes;
  Piece* piece = nullptr;
  const auto found = free_.lower_bound({is_large, wanted, 0, nullptr});
  if (found != free_.end() && std::get<bool>(*found) == is_large) {
    piece = std::get<Piece*>(*found);
    piece->node = free_.extract(found);
  } else {
    piece = add_buffer(keeps_buffers_ ? round_up(wanted, buffer_step) : wanted, is_large);
    if (piece == nullptr) return nullptr;
  }
  if (const std::int64_t rest = piece->bytes - wanted; rest > (is_large ? largest_small_block : 0)) {
    mark_free(add_piece(std::next(piece->self), {{piece->place.buffer, piece->place.offset + wanted}, rest}, is_large));
    piece->bytes = wanted;
  }
  used_bytes_ += piece->bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return piece;
}

void MemoryPool::mark_free(Piece& piece) noexcept {
  piece.node.value() = piece.key();
  free_.insert(std::move(piece.node));
  piece.node = {};
}

void MemoryPool::free(Block* block) noexcept {
  Piece& piece = *static_cast<Piece*>(block);
  used_bytes_ -= piece.bytes;
  const auto absorb = [&](Pieces::iterator other) {
    if (other == pieces_.end() || !other->is_free() || other->place.buffer != piece.place.buffer) return;
    piece.place.offset = std::min(piece.place.offset, other->place.offset);
    piece.bytes += other->bytes;
    free_.erase(other->key());
    pieces_.erase(other);
  };
  if (piece.self != pieces_.begin()) absorb(std::prev(piece.self));
  absorb(std::next(piece.self));
  mark_free(piece);
  if (!keeps_buffers_) release_unused_buffers();
}

void MemoryPool::release_unused_buffers() noexcept {
  std::erase_if(free_, [&](const Key& key) {
    const Piece& piece = *std::get<Piece*>(key);
    const auto next = std::next(piece.self);
    if (piece.place.offset != 0 || (next != pieces_.end() && next->place.buffer == piece.place.buffer)) return false;
    driver_.free(piece.place.buffer);
    reserved_bytes_ -= piece.bytes;
    pieces_.erase(piece.self);
    return true;
  });
}

}  // namespace tenslet::detail::gpu
