#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "tenslet/tensor.h"
#include "tenslet/tensor_dict.h"

// Tensors in .npy, .npz and safetensors files. A file that cannot be opened, read or written is an IoError. One that is
// damaged, is of another format or holds a dtype that Tenslet lacks is a FormatError.

namespace tenslet {

/// The strings that a safetensors file keeps beside its tensors.
using Metadata = std::map<std::string, std::string>;

struct SaveOptions {
  /// For safetensors.
  Metadata metadata = {};
  /// For .npz: deflates each tensor.
  bool compress = false;
  /// For safetensors: writes shards of at most this many bytes of data, and an index whose name is the path followed by
  /// ".index.json". A larger tensor has a shard to itself.
  std::optional<std::int64_t> max_shard_bytes = std::nullopt;
};

/// Writes a .npy file, or a .npz with the name "arr_0", by the path's extension in any letter case. The file is
/// replaced by an atomic rename, so a failure leaves the old one intact, and tensors that were loaded from it keep
/// their values. Throws DTypeError for a dtype that the format lacks, and ArgumentError for an option that it does not
/// take.
void save(const std::filesystem::path& path, const Tensor& tensor, const SaveOptions& options = {});

/// The same for named tensors, in a .npz or .safetensors file. A sharded checkpoint and a single file of the same name
/// replace each other.
void save(const std::filesystem::path& path, const TensorDict& tensors, const SaveOptions& options = {});

/// What `load` found: the tensor of a .npy file, or the named tensors of any other. It converts to Tensor or
/// TensorDict, and throws FormatError for the wrong one.
class FileContents {
 public:
  /// `origin` is the prefix of that error's message.
  FileContents(std::string origin, Tensor tensor) : origin_(std::move(origin)), tensor_(std::move(tensor)) {}
  FileContents(std::string origin, TensorDict tensors) : origin_(std::move(origin)), tensors_(std::move(tensors)) {}

  bool is_tensor() const { return tensor_.defined(); }
  Tensor tensor() const;
  TensorDict tensors() const;
  operator Tensor() const { return tensor(); }
  operator TensorDict() const { return tensors(); }

 private:
  std::string origin_;
  Tensor tensor_;
  TensorDict tensors_;
};

struct LoadOptions {
  /// Memory-maps a file of 4 MiB or more, so that its data is read on first use. No program may then overwrite or
  /// truncate the file in place while its tensors live.
  bool mmap = false;
};

/// Reads a .npy, .npz or safetensors file, or the index of a sharded one, detecting the format from the content. If the
/// path does not exist but path + ".index.json" does, it reads that. The tensors are read into memory in parallel, and
/// are writable. Writing to them does not change the file, and later changes to the file do not affect them.
FileContents load(const std::filesystem::path& path, const LoadOptions& options = {});

/// The same from a file's bytes. The tensors are copies.
FileContents load(std::span<const std::byte> bytes);

/// The metadata of a safetensors file, or of the first shard of a sharded one; .npy and .npz have none. It reads no
/// tensor.
Metadata load_metadata(const std::filesystem::path& path);
Metadata load_metadata(std::span<const std::byte> bytes);

}  // namespace tenslet
