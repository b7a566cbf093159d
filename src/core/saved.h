#pragma once

#include <cstdint>
#include <memory>

#include "core/storage.h"
#include "tenslet/tensor.h"

// Tensors saved for the backward pass. Tenslet's own writes are detected by the storage's version counter. Writes
// through an exported address, such as a NumPy array's, are not. So a saved tensor is copied if its memory is on loan
// when it is saved, or as soon as it is lent afterwards.

namespace tenslet::detail {

/// A value kept for the backward pass. Until it has a copy, it is on its storage's list.
class Saved {
 public:
  Saved() = default;
  Saved(Saved&& other) noexcept;
  Saved& operator=(Saved&&) = delete;
  ~Saved() { release(); }

  /// Saves a tensor. This must be empty.
  void keep(const Tensor& tensor);
  void release() noexcept {
    if (original_.defined()) drop();
  }

  /// The memory that was saved, as it is now; undefined if nothing is kept.
  const Tensor& original() const { return original_; }
  /// The version that its storage had.
  std::uint64_t version() const { return version_; }
  /// The elements as they were saved; undefined if Tenslet has written to them since.
  Tensor value() const;

  /// Gives each value on a storage's list a copy, and empties the list.
  static void copy_all(Storage& storage);

 private:
  void drop() noexcept;

  // These need the storage's lock.
  void link(Storage& storage);
  bool unlink(Storage& storage);

  Tensor original_;
  std::uint64_t version_ = 0;
  std::shared_ptr<const Tensor> copy_;
  Saved* previous_ = nullptr;
  Saved* next_ = nullptr;
};

/// Call it before writing to a tensor, so that the values saved from the rest of its storage survive the write.
void spare_saved_neighbours(const Tensor& destination);

/// The address of a tensor's elements, through which its holder may write for as long as this lives.
class Loan {
 public:
  explicit Loan(const Tensor& tensor);
  Loan(Loan&&) noexcept = default;
  ~Loan();

  void* data() const { return data_; }
  /// Makes the loan permanent, for a borrower that cannot tell us when it is done.
  void* for_good() const;

 private:
  void begin();

  void* data_;
  StorageRef storage_;
};

}  // namespace tenslet::detail
