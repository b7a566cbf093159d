#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/allocator.h"
#include "core/storage.h"
#include "layout/shape.h"
#include "tenslet/kernel_call.h"
#include "tenslet/tensor.h"

namespace tenslet::detail {

struct GradState;

/// What a Tensor is a handle to. It is either a root, which holds a reference to its storage, or a view, which holds
/// one to its root: a recorded write through a view has to change the root's history.
struct TensorImpl {
  /// The shape has been checked.
  TensorImpl(DType dtype, const Shape& shape, const Strides& strides) : row_major(is_row_major(shape, strides)) {
    // Field by field, since GCC zeroes all of an aggregate before it initialises one.
    raw.dtype = dtype;
    raw.shape = shape;
    raw.strides = strides;
    size = raw.size();
  }

  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized one below is its pair.
  static void* operator new(std::size_t bytes) { return allocate_block(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { free_block(block, bytes); }

  std::atomic<std::int64_t> references = 1;
  /// Never changes, so that threads can share it.
  RawTensor raw;
  std::int64_t size = 0;
  bool row_major;
  /// Set in a view that was taken, and not recorded, while its root required gradients.
  bool is_cut_off = false;
  Storage* storage = nullptr;
  /// Set in a root.
  StorageRef owned_storage;
  /// Set in a view.
  Tensor base;
  /// Set while the tensor requires gradients. That of a stale view is out of date: `grad_state` renews it.
  std::shared_ptr<GradState> grad;
  /// A root counts its recorded writes here, and a view notes its root's count. The view is stale once they differ.
  std::atomic<std::uint64_t> epoch = 0;

  /// Drawn on first use; 0 until then.
  mutable std::atomic<std::uint64_t> id = 0;
};

struct TensorAccess {
  [[noreturn]] static void throw_undefined();

  static TensorImpl& impl(const Tensor& tensor) {
    if (tensor.impl_ == nullptr) throw_undefined();
    return *tensor.impl_;
  }

  static Tensor adopt(std::unique_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = impl.release();
    return tensor;
  }
};

/// Throws ArgumentError for an undefined tensor.
inline TensorImpl& impl_of(const Tensor& tensor) { return TensorAccess::impl(tensor); }

/// The tensor itself if it is a root, and otherwise its base.
inline const Tensor& root_of(const Tensor& tensor) {
  const Tensor& base = impl_of(tensor).base;
  return base.defined() ? base : tensor;
}

/// Copies the only handle of a tensor, which needs no atomic instruction.
inline Tensor second_handle(const Tensor& only) {
  impl_of(only).references.store(2, std::memory_order_relaxed);
  return TensorAccess::adopt(std::unique_ptr<TensorImpl>(&impl_of(only)));
}

inline bool same_tensor(const Tensor& first, const Tensor& second) { return &impl_of(first) == &impl_of(second); }

inline Device device_of(const Tensor& tensor) { return impl_of(tensor).storage->device; }
inline bool is_off_cpu(const Tensor& tensor) { return device_of(tensor) != Target::cpu; }

/// A root with uninitialised storage on the CPU. The shape has been checked, and the strides are dense and positive.
Tensor allocate_tensor(const TensorSpec& spec);

/// The same on any device. Throws an error that starts with `op` if there is no such device, or if it lacks the dtype.
Tensor allocate_tensor(const TensorSpec& spec, Device device, std::string_view op);

/// A root over existing storage.
Tensor wrap_storage(StorageRef storage, const TensorSpec& spec, void* data);

/// Throws ShapeError if a view `offset` of its own elements from the origin of `source` would leave its storage.
void check_in_storage(std::string_view op, const Tensor& source, const TensorSpec& view, std::int64_t offset);

/// A view `offset` of its own elements from the origin of `source`. Its shape has been checked, and it stays in the
/// storage.
Tensor make_view(const Tensor& source, DType dtype, const Shape& shape, const Strides& strides, std::int64_t offset);

/// Whether no one but the holder of this handle can see the memory, all of which the tensor covers.
bool is_exclusive(const Tensor& tensor);

/// A rank-0 tensor, for reading only. It allocates nothing if the one before it has been dropped.
Tensor scalar_tensor(const Scalar& value, DType dtype);

/// Whether the value is anything but an integer that an integer `dtype` cannot hold.
bool scalar_fits(const Scalar& value, DType dtype);

/// Throws DTypeError unless `scalar_fits`, and for a complex value with a real dtype.
void check_scalar_fits(std::string_view op, const Scalar& value, DType dtype);

/// bool, int64, float32 or complex64, by the scalar's kind; uint64 if it takes that.
DType default_dtype(const Scalar& value);

/// The dtype in which a plain number combines with a tensor of `dtype`.
DType promote_scalar(const Scalar& value, DType dtype);

}  // namespace tenslet::detail
