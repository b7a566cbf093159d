#pragma once

#include <cstdint>

#include "io/source.h"

namespace tenslet::detail {

enum class FileFormat : std::uint8_t { npy, npz, safetensors, shard_index };

/// Goes by the first bytes. For anything else it throws FormatError, which says what the file seems to be.
FileFormat recognise_format(const Source& source);

}  // namespace tenslet::detail
