#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tenslet/tensor_dict.h"

namespace tenslet::detail {

/// A two-way serialiser between an object's fields and a state dict, so that one list of fields serves for saving,
/// checking and loading. When reading, a bad field is left unchanged, and the problem is recorded for `finish`.
class StateArchive {
 public:
  /// A writer.
  StateArchive() = default;
  /// A reader of `state`, which must outlive it.
  explicit StateArchive(const TensorDict& state) : source_(&state) {}

  bool is_reading() const { return source_ != nullptr; }
  /// Whether this is a reader whose state has the key.
  bool has(const std::string& key) const { return is_reading() && source_->contains(key); }

  /// Numbers are stored as rank-0 tensors of their own dtype, and lists as vectors.
  void field(const std::string& key, bool& value);
  void field(const std::string& key, std::int64_t& value);
  void field(const std::string& key, std::uint64_t& value);
  void field(const std::string& key, double& value);
  void field(const std::string& key, std::array<double, 2>& values);
  void field(const std::string& key, std::vector<std::int64_t>& values);
  void field(const std::string& key, std::vector<double>& values);
  /// The key may be absent.
  void field(const std::string& key, std::optional<double>& value);
  /// Shares the tensor without a copy. If `dtype` is floating, any floating dtype is accepted.
  void field(const std::string& key, Tensor& value, DType dtype, const Shape& shape);

  /// A list of arbitrary tensors, under the keys `prefix` + "0", "1" and so on. They are shared without a copy.
  void numbered(const std::string& prefix, std::vector<Tensor>& values);

  /// Records that a value is invalid. `reason` follows its key in the message.
  void refuse(const std::string& key, std::string_view reason);

  /// What a writer has collected.
  TensorDict written() && { return std::move(written_); }
  /// Throws ArgumentError if reading found a problem, or if the state has a key that no field asked for.
  void finish(std::string_view op) const;

 private:
  /// The source's tensor if it fits, and otherwise null. With no shape, any vector fits.
  const Tensor* find(const std::string& key, DType dtype, const std::optional<Shape>& shape);
  template <class T>
  void number(const std::string& key, T& value);
  template <class T>
  void list(const std::string& key, std::vector<T>& values, const std::optional<Shape>& shape);

  const TensorDict* source_ = nullptr;
  TensorDict written_;
  std::set<std::string> asked_;
  std::vector<std::string> problems_;
};

}  // namespace tenslet::detail
