// Saving, loading and converting a module's tensors.

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "core/write.h"
#include "nn/module_state.h"
#include "tenslet/autograd.h"
#include "tenslet/nn/module.h"

namespace tenslet::nn {
namespace {

using namespace detail;

/// Whether a tensor loads into another with no loss but rounding or range. Masks are often stored as integers.
bool converts(DType source, DType destination) {
  if (is_floating(source)) return is_floating(destination);
  if (is_complex(source)) return is_complex(destination);
  return !is_inexact(destination);
}

/// Whether a load may go without the key. Many published weights lack batch normalisation's count.
bool is_optional(std::string_view key) { return key.substr(key.rfind('.') + 1) == "num_batches_tracked"; }

void add_section(std::string& message, std::string_view title, const std::vector<std::string>& items) {
  for (std::size_t index = 0; index < items.size(); ++index)
    message.append(index == 0 ? text("\n  {}: ", title) : ", ").append(items[index]);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  Tensor result = tensor.detach().astype(dtype);
  if (tensor.requires_grad() && tensor.is_leaf()) {
    result.set_requires_grad();
    if (const std::optional<Tensor> gradient = tensor.grad()) result.set_grad(gradient->detach().astype(dtype));
  }
  return result;
}

}  // namespace

TensorDict Module::state_dict() const {
  TensorDict tensors;
  for (const auto& [path, slot] : named_slots(*this)) {
    if (slot->role == Role::parameter || slot->role == Role::buffer) tensors[path] = slot->tensor.detach();
  }
  return tensors;
}

IncompatibleKeys Module::check_state_dict(const TensorDict& tensors, const LoadStateOptions& options) const {
  const TensorDict own = state_dict();
  IncompatibleKeys keys;
  std::vector<std::string> misshapen;
  std::vector<std::string> mistyped;
  for (const auto& [key, destination] : own) {
    if (!tensors.contains(key) || !tensors.at(key).defined()) {
      if (!is_optional(key)) keys.missing_keys.push_back(key);
      continue;
    }
    const Tensor& source = tensors.at(key);
    if (source.shape() != destination.shape())
      misshapen.push_back(text("{} (expected {}, got {})", key, destination.shape(), source.shape()));
    if (!converts(source.dtype(), destination.dtype()))
      mistyped.push_back(text("{} (expected {}, got {})", key, destination.dtype(), source.dtype()));
  }
  for (const auto& entry : tensors) {
    if (!own.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }

  std::string faults;
  if (options.strict) {
    add_section(faults, "missing", keys.missing_keys);
    add_section(faults, "unexpected", keys.unexpected_keys);
  }
  add_section(faults, "misshapen", misshapen);
  add_section(faults, "of another kind of dtype", mistyped);
  if (!faults.empty()) fail<ArgumentError>("load_state_dict: the tensors do not fit the module{}", faults);
  for (const auto& [key, destination] : own) {
    if (tensors.contains(key)) check_writable("load_state_dict: " + key, destination);
  }
  return keys;
}

IncompatibleKeys Module::load_state_dict(const TensorDict& tensors, const LoadStateOptions& options) {
  IncompatibleKeys keys = check_state_dict(tensors, options);
  const NoGrad no_grad;
  const TensorDict own = state_dict();
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [key, destination] : own) {
    if (!tensors.contains(key) || !tensors.at(key).defined()) continue;
    const Tensor& source = tensors.at(key);
    // A source that is the module's own memory, as when two layers swap weights, is read before anything is written.
    const bool aliased =
        std::ranges::any_of(own, [&](const auto& entry) { return source.shares_storage(entry.second); });
    copies.emplace_back(destination, aliased ? source.copy() : source);
  }
  for (auto& [destination, source] : copies)
    destination.assign(destination.dtype() == DType::boolean ? source.astype(DType::boolean) : source);
  return keys;
}

Module& Module::to(DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("to: expected a floating dtype, got {}", dtype);
  // Everything is converted before anything is replaced, so that running out of memory changes nothing.
  const std::vector<NamedSlot> slots = named_slots(*this);
  std::unordered_map<std::uint64_t, Tensor> replacements;
  for (const auto& [path, slot] : slots) {
    const Tensor& tensor = slot->tensor;
    const bool changes = slot->role != Role::attribute && is_floating(tensor.dtype()) && tensor.dtype() != dtype;
    if (changes && !replacements.contains(tensor.id())) replacements.emplace(tensor.id(), converted(tensor, dtype));
  }
  for (const auto& [path, slot] : slots) {
    const auto found = replacements.find(slot->tensor.id());
    if (found != replacements.end()) slot->tensor = found->second;
  }
  return *this;
}

}  // namespace tenslet::nn
