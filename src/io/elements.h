#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "io/source.h"
#include "tenslet/detail/function_ref.h"
#include "tenslet/tensor_dict.h"

// Reading and writing a tensor's raw elements, which every format stores back to back.

namespace tenslet::detail {

/// Fills its argument with the bytes that come next.
using ByteReader = FunctionRef<void(std::span<std::byte>)>;
using ByteWriter = FunctionRef<void(Bytes)>;

struct StoredTensor {
  DType dtype = DType::float32;
  Shape shape;
  bool is_column_major = false;
  bool is_big_endian = false;
};

/// The stored size in bytes. Throws FormatError, prefixed with `origin`, for a shape that no tensor can have.
std::int64_t checked_byte_count(std::string_view origin, const StoredTensor& stored);

/// The size of a tensor's elements in bytes, as a double so that sums cannot overflow.
inline double byte_count(const Tensor& tensor) {
  return static_cast<double>(tensor.size()) * static_cast<double>(itemsize(tensor.dtype()));
}

inline double byte_count(const TensorDict& tensors) {
  double bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += byte_count(tensor);
  return bytes;
}

/// A tensor with the stored one's layout, and no values yet.
Tensor allocate_elements(const StoredTensor& stored);

/// The memory of a tensor that has no gaps.
std::span<std::byte> memory_of(const Tensor& tensor);

/// Converts stored elements in place: to native byte order, and bools to 0 or 1.
void make_native(std::span<std::byte> memory, DType dtype, bool is_big_endian);

/// A tensor over the source's memory map. Undefined if there is no map, or the elements are misaligned or need
/// `make_native`.
Tensor mapped_elements(const StoredTensor& stored, Source& source, std::int64_t offset);

/// Reads a tensor. The caller must have checked that the file has enough bytes.
Tensor read_elements(const StoredTensor& stored, ByteReader read);

/// The same at an offset in a source, without a copy if `mapped_elements` can borrow them.
Tensor read_elements(const StoredTensor& stored, Source& source, std::int64_t offset);

/// Writes the elements of any view in row-major order, copying no more than a few megabytes at a time.
void write_elements(const Tensor& tensor, ByteWriter write);

}  // namespace tenslet::detail
