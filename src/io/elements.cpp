#include "io/elements.h"

#include <cstring>

#include "base/dtype_dispatch.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "layout/shape.h"
#include "tenslet/creation.h"

namespace tenslet::detail {
namespace {

/// The most bytes of a non-contiguous view that are copied at once: enough for many rows of a transposed matrix.
constexpr std::int64_t piece_bytes = std::int64_t{8} << 20U;

Strides strides_of(const StoredTensor& stored) {
  if (!stored.is_column_major) return row_major_strides(stored.shape);
  Strides strides;
  std::int64_t stride = 1;
  for (const std::int64_t extent : stored.shape) {
    strides.push_back(stride);
    stride *= std::max<std::int64_t>(extent, 1);
  }
  return strides;
}

template <class Word>
void change_words(std::span<std::byte> memory, auto change) {
  for (std::size_t offset = 0; offset < memory.size(); offset += sizeof(Word)) {
    Word word;
    std::memcpy(&word, &memory[offset], sizeof(Word));
    word = change(word);
    std::memcpy(&memory[offset], &word, sizeof(Word));
  }
}

/// The parts of a complex number keep their order.
void swap_bytes(std::span<std::byte> memory, DType dtype) {
  const std::int64_t width = itemsize(real_dtype(dtype));
  if (width == 2) change_words<std::uint16_t>(memory, [](auto word) { return __builtin_bswap16(word); });
  if (width == 4) change_words<std::uint32_t>(memory, [](auto word) { return __builtin_bswap32(word); });
  if (width == 8) change_words<std::uint64_t>(memory, [](auto word) { return __builtin_bswap64(word); });
}

void write_pieces(const Tensor& tensor, ByteWriter write) {
  if (is_off_cpu(tensor)) return write_pieces(tensor.cpu(), write);
  if (tensor.is_contiguous()) return write(memory_of(tensor));
  const std::int64_t piece_size = piece_bytes / itemsize(tensor.dtype());
  if (tensor.size() <= piece_size) return write(memory_of(tensor.copy()));

  const std::int64_t rows = tensor.size(0);
  const std::int64_t step = piece_size / (tensor.size() / rows);
  for (std::int64_t row = 0; row < rows; row += std::max<std::int64_t>(step, 1))
    write_pieces(step == 0 ? tensor.select(0, row) : tensor.slice(0, row, row + step), write);
}

}  // namespace

std::int64_t checked_byte_count(std::string_view origin, const StoredTensor& stored) {
  try {
    return checked_size(origin, stored.shape) * itemsize(stored.dtype);
  } catch (const ShapeError& error) {
    throw FormatError(error.what());
  }
}

Tensor allocate_elements(const StoredTensor& stored) {
  return allocate_tensor({stored.dtype, stored.shape, strides_of(stored)});
}

std::span<std::byte> memory_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(elements_of(tensor).data),
          static_cast<std::size_t>(tensor.size() * itemsize(tensor.dtype()))};
}

void make_native(std::span<std::byte> memory, DType dtype, bool is_big_endian) {
  if (is_big_endian) swap_bytes(memory, dtype);
  // Any byte but 0 is true in a file, and kernels rely on its being 1.
  if (dtype == DType::boolean) change_words<std::uint8_t>(memory, [](auto byte) { return byte != 0; });
}

Tensor mapped_elements(const StoredTensor& stored, Source& source, std::int64_t offset) {
  const bool is_usable =
      !stored.is_big_endian && stored.dtype != DType::boolean && offset % alignment_of(stored.dtype) == 0;
  if (!is_usable || !source.mapping()) return {};
  return borrow(source.mapping().get() + offset, stored.dtype, stored.shape,
                {.strides = strides_of(stored), .owner = source.mapping(), .exclusive = true});
}

Tensor read_elements(const StoredTensor& stored, ByteReader read) {
  Tensor result = allocate_elements(stored);
  const std::span<std::byte> memory = memory_of(result);
  read(memory);
  make_native(memory, stored.dtype, stored.is_big_endian);
  return result;
}

Tensor read_elements(const StoredTensor& stored, Source& source, std::int64_t offset) {
  if (Tensor mapped = mapped_elements(stored, source, offset); mapped.defined()) return mapped;
  return read_elements(stored, [&](std::span<std::byte> memory) { source.read(offset, memory); });
}

void write_elements(const Tensor& tensor, ByteWriter write) { write_pieces(tensor.detach(), write); }

}  // namespace tenslet::detail
