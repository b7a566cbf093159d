#pragma once

#include <cstdint>
#include <string_view>

#include "io/source.h"
#include "tenslet/files.h"

// Sharded checkpoints: several safetensors files, and a JSON index that maps each tensor to its file.

namespace tenslet::detail {

/// What follows "model.safetensors" in the name of its index.
inline constexpr std::string_view index_suffix = ".index.json";

/// Reads the tensors that the index lists. The shards' names are relative to `folder`.
TensorDict read_shards(const Source& index, const Path& folder, const LoadOptions& options);

/// The metadata of the first shard.
Metadata read_shard_metadata(const Source& index, const Path& folder);

/// Atomically replaces the sharded checkpoint at `index`, whose name ends with ".safetensors.index.json". If
/// `superseded` is not empty, that file is removed as soon as the new checkpoint is complete.
void write_shards(const Path& index, const Path& superseded, const TensorDict& tensors, const SaveOptions& options);

/// Replaces the file with one in the safetensors format, and then removes a sharded checkpoint of the same name.
void write_unsharded(const Path& path, const TensorDict& tensors, const Metadata& metadata);

}  // namespace tenslet::detail
