#pragma once

#include <cstdint>
#include <list>
#include <set>
#include <tuple>

#include "backends/gpu/runtime/driver.h"

namespace tenslet::detail::gpu {

/// What a MemoryHandle of the GPU backend points to: a part of one of the driver's buffers.
struct Block {
  Place place;
  std::int64_t bytes = 0;
  /// False for memory that another library owns.
  bool is_pooled = true;
};

/// Cuts blocks, best fit, from large buffers that it keeps, since a driver's allocations are slow and CUDA's frees
/// wait. A freed block may be handed out at once, because the queue runs in order. Its owner does the locking.
class MemoryPool {
 public:
  /// With TENSLET_GPU_POOL=0 each block is a buffer of its own, of the exact size, so that a checker sees stray
  /// accesses.
  explicit MemoryPool(Driver& driver);

  /// Null if the device has no room, even once the unused buffers have been given back.
  Block* allocate(std::int64_t bytes);
  void free(Block* block) noexcept;

  std::int64_t used_bytes() const { return used_bytes_; }
  std::int64_t reserved_bytes() const { return reserved_bytes_; }

 private:
  struct Piece;
  using Pieces = std::list<Piece>;

  /// Small blocks have buffers of their own, so that one that lives long does not pin a large buffer.
  using Key = std::tuple<bool, std::int64_t, std::uint64_t, Piece*>;
  using FreePieces = std::set<Key>;

  struct Piece : Block {
    bool is_large = false;
    /// Breaks ties in the same way in every run, which an address would not.
    std::uint64_t number = 0;
    Pieces::iterator self = {};
    /// While it is in use, its node for `free_`, so that freeing allocates nothing.
    FreePieces::node_type node = {};

    bool is_free() const { return node.empty(); }
    Key key() { return {is_large, bytes, number, this}; }
  };

  Piece& add_piece(Pieces::iterator before, Block block, bool is_large);
  Piece* add_buffer(std::int64_t bytes, bool is_large);
  void mark_free(Piece& piece) noexcept;
  void release_unused_buffers() noexcept;

  Driver& driver_;
  bool keeps_buffers_;
  /// The pieces of one buffer are adjacent, in order.
  Pieces pieces_;
  FreePieces free_;
  std::uint64_t piece_count_ = 0;
  std::int64_t used_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
  std::int64_t reserved_bytes_ = 0;
};

}  // namespace tenslet::detail::gpu
