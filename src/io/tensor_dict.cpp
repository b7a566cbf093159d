#include "tenslet/tensor_dict.h"

#include "base/fail.h"
#include "io/quoting.h"

namespace tenslet {

using detail::fail;
using detail::in_quotes;

TensorDict::TensorDict(std::initializer_list<value_type> entries) {
  for (const auto& [name, tensor] : entries) {
    if (contains(name)) fail<ArgumentError>("TensorDict: expected distinct names, got {} twice", in_quotes(name));
    (*this)[name] = tensor;
  }
}

bool TensorDict::contains(const std::string& name) const { return positions_.contains(name); }

const Tensor& TensorDict::at(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) fail<ArgumentError>("at: none of the {} tensors is named {}", size(), in_quotes(name));
  return entries_[found->second].second;
}

Tensor& TensorDict::operator[](const std::string& name) {
  if (const auto found = positions_.find(name); found != positions_.end()) return entries_[found->second].second;
  entries_.emplace_back(name, Tensor());
  try {
    positions_.emplace(name, entries_.size() - 1);
  } catch (...) {
    entries_.pop_back();
    throw;
  }
  return entries_.back().second;
}

bool TensorDict::erase(const std::string& name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return false;
  const std::size_t erased = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(erased));
  for (auto& [other, position] : positions_) position -= position > erased ? 1 : 0;
  return true;
}

}  // namespace tenslet
