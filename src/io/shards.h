#pragma once

#include <cstdint>
#include <string_view>

#include "io/source.h"
#include "tenslet/files.h"

// A checkpoint in several safetensors files, with an index in JSON that says which holds each tensor.

namespace tenslet::detail {

/// What follows "model.safetensors" in the name of its index.
inline constexpr std::string_view index_suffix = ".index.json";

/// Reads the tensors that the index lists, from the folder that it was opened in.
TensorDict read_shards(const Source& index, const Path& folder, const LoadOptions& options);

/// The metadata of the first shard.
Metadata read_shard_metadata(const Source& index, const Path& folder);

/// Replaces the checkpoint of that index, whose name ends with ".safetensors.index.json". `superseded`, unless it is
/// empty, is a file that is removed as soon as the new checkpoint is whole.
void write_shards(const Path& index, const Path& superseded, const TensorDict& tensors, const SaveOptions& options);

/// Replaces the file with one in the safetensors format, and then removes a sharded checkpoint of the same name.
void write_unsharded(const Path& path, const TensorDict& tensors, const Metadata& metadata);

}  // namespace tenslet::detail
