#pragma once

#include <cstdint>

#include "io/source.h"

namespace tenslet::detail {

enum class FileFormat : std::uint8_t { npy, npz, safetensors, shard_index };

/// Throws FormatError if the first bytes are those of a file that is often saved under another's name by accident, such
/// as a Git LFS pointer or a web page.
void refuse_strangers(const Source& source);

/// Goes by the first bytes. For anything else it throws FormatError, which says what the file seems to be.
FileFormat recognise_format(const Source& source);

}  // namespace tenslet::detail
