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

TensorDict::TensorDict(const TensorDict& other) : entries_(other.entries_) {
  positions_.reserve(entries_.size());
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) positions_.emplace(entry->first, entry);
}

TensorDict& TensorDict::operator=(const TensorDict& other) {
  if (this != &other) *this = TensorDict(other);
  return *this;
}

bool TensorDict::contains(const std::string& name) const { return positions_.contains(name); }

const Tensor& TensorDict::at(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) fail<ArgumentError>("at: none of the {} tensors is named {}", size(), in_quotes(name));
  return found->second->second;
}

Tensor& TensorDict::operator[](const std::string& name) {
  if (const auto found = positions_.find(name); found != positions_.end()) return found->second->second;
  // Splicing cannot fail, so the two containers agree even if memory runs out.
  std::list<value_type> added;
  added.emplace_back(name, Tensor());
  positions_.emplace(added.front().first, added.begin());
  entries_.splice(entries_.end(), added);
  return entries_.back().second;
}

bool TensorDict::erase(const std::string& name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return false;
  const auto entry = found->second;
  positions_.erase(found);
  entries_.erase(entry);
  return true;
}

}  // namespace tenslet
