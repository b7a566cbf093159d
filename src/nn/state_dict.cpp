// Saving, loading and converting a module's tensors.

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "core/backend.h"
#include "core/tensor_impl.h"
#include "core/transfer.h"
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

/// The addresses that some tensors' storage takes.
class Footprint {
 public:
  explicit Footprint(const TensorDict& tensors) {
    for (const auto& entry : tensors) ranges_.push_back(range_of(entry.second));
    std::ranges::sort(ranges_);
    for (std::uintptr_t reached = 0; Range & range : ranges_) reached = range.second = std::max(reached, range.second);
  }

  bool meets(const Tensor& tensor) const {
    const auto [begin, end] = range_of(tensor);
    const auto later = std::ranges::lower_bound(ranges_, end, {}, &Range::first);
    return later != ranges_.begin() && std::prev(later)->second > begin;
  }

 private:
  using Range = std::pair<std::uintptr_t, std::uintptr_t>;

  static Range range_of(const Tensor& tensor) {
    const Storage& storage = *impl_of(tensor).storage;
    const auto begin = reinterpret_cast<std::uintptr_t>(storage.data);
    return {begin, begin + static_cast<std::uintptr_t>(storage.bytes)};
  }

  /// In the order of their starts, each with the furthest end so far.
  std::vector<Range> ranges_;
};

/// Replaces each parameter, with its gradient, and each buffer for which `convert` gives another tensor. Everything is
/// converted before anything is replaced, so that a failure changes nothing.
void convert_all(Module& module, FunctionRef<Tensor(const Tensor&)> convert) {
  const std::vector<NamedSlot> slots = named_slots(module);
  std::unordered_map<std::uint64_t, Tensor> replacements;
  for (const auto& [path, slot] : slots) {
    const Tensor& tensor = slot->tensor;
    if (slot->role == Role::attribute || replacements.contains(tensor.id())) continue;
    const Tensor values = tensor.detach();
    Tensor result = convert(values);
    if (same_tensor(result, values)) continue;
    if (tensor.requires_grad() && tensor.is_leaf()) {
      result.set_requires_grad();
      if (const std::optional<Tensor> gradient = tensor.grad()) result.set_grad(convert(gradient->detach()));
    }
    replacements.emplace(tensor.id(), std::move(result));
  }
  for (const auto& [path, slot] : slots) {
    const auto found = replacements.find(slot->tensor.id());
    if (found != replacements.end()) slot->tensor = found->second;
  }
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
  const Footprint footprint(own);
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [key, destination] : own) {
    if (!tensors.contains(key) || !tensors.at(key).defined()) continue;
    const Tensor& given = tensors.at(key);
    const bool converts_first = destination.dtype() == DType::boolean || given.device() != destination.device();
    const Tensor source = converts_first ? converted(given, destination.dtype(), destination.device()) : given;
    // A source that is the module's own memory, as when two layers swap weights, is read before anything is written.
    copies.emplace_back(destination, footprint.meets(source) ? source.copy() : source);
  }
  for (auto& [destination, source] : copies) destination.assign(source);
  return keys;
}

Module& Module::to(DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("to: expected a floating dtype, got {}", dtype);
  convert_all(*this, [&](const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.astype(dtype) : tensor; });
  return *this;
}

Module& Module::to(Device device) {
  backend_of(device, "to");
  convert_all(*this, [&](const Tensor& tensor) { return tensor.to(device); });
  return *this;
}

}  // namespace tenslet::nn
