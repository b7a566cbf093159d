#pragma once

#include <cstddef>
#include <initializer_list>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "tenslet/tensor.h"

namespace tenslet {

/// Tensors by name, in the order that they were added, like a Python dict. A copy holds the same tensors.
class TensorDict {
 public:
  using value_type = std::pair<std::string, Tensor>;
  using const_iterator = std::list<value_type>::const_iterator;

  TensorDict() = default;
  /// Throws ArgumentError for a name that is given twice.
  TensorDict(std::initializer_list<value_type> entries);
  TensorDict(const TensorDict& other);
  TensorDict(TensorDict&& other) noexcept = default;
  TensorDict& operator=(const TensorDict& other);
  TensorDict& operator=(TensorDict&& other) noexcept = default;
  ~TensorDict() = default;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  bool contains(const std::string& name) const;

  /// The tensor of that name. Throws ArgumentError if there is none.
  const Tensor& at(const std::string& name) const;
  /// A reference to the tensor of that name, to assign to. A new name is appended with an undefined tensor, and other
  /// references stay valid.
  Tensor& operator[](const std::string& name);
  /// Removes a name, and returns whether it was there. References to other entries stay valid.
  bool erase(const std::string& name);

  const_iterator begin() const { return entries_.begin(); }
  const_iterator end() const { return entries_.end(); }

 private:
  std::list<value_type> entries_;
  /// Its keys are views of the entries' names.
  std::unordered_map<std::string_view, std::list<value_type>::iterator> positions_;
};

}  // namespace tenslet
