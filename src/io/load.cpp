#include "base/fail.h"
#include "io/file_format.h"
#include "io/npy.h"
#include "io/npz.h"
#include "io/safetensors.h"
#include "io/shards.h"
#include "tenslet/files.h"

namespace tenslet {
namespace {

using namespace detail;

/// The path itself or, if it does not exist, the index of a sharded checkpoint saved under that path.
Path file_or_index(std::string_view op, const Path& path) {
  check_path(op, path);
  const Path index = path.native() + std::string(index_suffix);
  return !is_present(path) && is_present(index) ? index : path;
}

/// `path` is null for bytes in memory.
Path folder_of(const Source& index, const Path* path) {
  if (path == nullptr) {
    fail<FormatError>("{}: it is JSON; the index of a sharded checkpoint has to be loaded by its path", index.origin());
  }
  return path->parent_path();
}

FileContents read_contents(Source source, const Path* path, const LoadOptions& options) {
  switch (recognise_format(source)) {
    case FileFormat::npy: return {source.origin(), read_npy(source)};
    case FileFormat::npz: return {source.origin(), read_npz(source)};
    case FileFormat::safetensors: return {source.origin(), read_safetensors(source)};
    default: return {source.origin(), read_shards(source, folder_of(source, path), options)};
  }
}

Metadata read_metadata(const Source& source, const Path* path) {
  switch (recognise_format(source)) {
    case FileFormat::safetensors: return read_safetensors_header(source).metadata;
    case FileFormat::shard_index: return read_shard_metadata(source, folder_of(source, path));
    default: return {};
  }
}

}  // namespace

Tensor FileContents::tensor() const {
  if (!is_tensor()) fail<FormatError>("{}: expected a single tensor, got {} with names", origin_, tensors_.size());
  return tensor_;
}

TensorDict FileContents::tensors() const {
  if (is_tensor()) fail<FormatError>("{}: expected tensors with names, got a single one with none", origin_);
  return tensors_;
}

FileContents load(const Path& path, const LoadOptions& options) {
  const Path file = file_or_index("load", path);
  return read_contents(Source("load", file, options.mmap), &file, options);
}

FileContents load(Bytes bytes) { return read_contents(Source("load", bytes), nullptr, {}); }

Metadata load_metadata(const Path& path) {
  const Path file = file_or_index("load_metadata", path);
  return read_metadata(Source("load_metadata", file, false), &file);
}

Metadata load_metadata(Bytes bytes) { return read_metadata(Source("load_metadata", bytes), nullptr); }

}  // namespace tenslet
