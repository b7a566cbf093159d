#pragma once

#include <cstdint>
#include <string_view>

#include "io/elements.h"

// NumPy's format for one array: a signature, a Python dict that describes the array, and the elements.

namespace tenslet::detail {

inline constexpr std::string_view npy_signature = "\x93NUMPY";

/// What the data of a .npy file that Tenslet writes is aligned to.
inline constexpr std::size_t npy_alignment = 64;

struct NpyHeader {
  StoredTensor stored;
  std::int64_t data_offset = 0;
  std::int64_t data_bytes = 0;
};

/// Reads the header of a file of `size` bytes, and checks that the data fits in the rest.
NpyHeader read_npy_header(std::string_view origin, std::int64_t size, ByteReader read);
/// The same for a file that starts `offset` bytes into a source.
NpyHeader read_npy_header(std::string_view origin, std::int64_t size, const Source& source, std::int64_t offset);

Tensor read_npy(Source& source);

/// Throws DTypeError if the format cannot store the tensor's dtype. `subject` names the tensor in the message.
void check_npy_dtype(const Tensor& tensor, std::string_view subject);

void write_npy(const Tensor& tensor, ByteWriter write);

}  // namespace tenslet::detail
