#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/source.h"
#include "tenslet/files.h"

namespace tenslet::detail {

/// What a file that `load` takes holds, from its headers. Its tensors are read one by one, so a member that Tenslet
/// cannot read stands in the way of no other. Shards are the exception: they are all loaded, with these options.
class Catalog {
 public:
  struct Entry {
    std::string name;
    /// Absent for a member that is no array of numbers.
    std::optional<Shape> shape = std::nullopt;
    DType dtype = DType::float32;
    /// The message of the FormatError that reading it throws, if its header shows that it will; else empty.
    std::string problem = {};
  };

  Catalog(std::string_view op, const Path& path, const LoadOptions& options);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  /// False for a .npy file, whose one entry is called "arr_0".
  bool has_names() const { return has_names_; }
  /// In the file's order.
  const std::vector<Entry>& entries() const { return entries_; }
  /// Null if there is none.
  const Entry* find(const std::string& name) const;
  Tensor read(const Entry& entry);

 private:
  void add(Entry entry, std::function<Tensor()> reader);
  void list_npz();
  void list_safetensors();

  std::optional<Source> source_;
  bool has_names_ = true;
  std::vector<Entry> entries_;
  std::vector<std::function<Tensor()>> readers_;
  std::unordered_map<std::string, std::size_t> positions_;
};

}  // namespace tenslet::detail
