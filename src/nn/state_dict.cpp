// Saving, loading and converting a module's tensors.

#include "nn/state_dict.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "core/backend.h"
#include "core/replacement.h"
#include "core/tensor_impl.h"
#include "core/transfer.h"
#include "core/write.h"
#include "nn/module_state.h"
#include "tenslet/autograd.h"
#include "tenslet/nn/module.h"

namespace tenslet::detail {
namespace {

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

/// The address ranges of some tensors' storage, sorted so that a test for overlap is a binary search.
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

/// A tensor's values and gradient in another dtype, or on another device.
struct Conversion {
  Tensor values;
  std::optional<Tensor> gradient;
  std::vector<ModuleState::Slot*> slots = {};
};

/// Replaces each parameter, with its gradient, and each buffer for which `convert` gives another tensor. Everything is
/// converted before anything is replaced, so that a failure changes nothing.
void convert_all(nn::Module& module, FunctionRef<Tensor(const Tensor&)> convert) {
  std::unordered_map<std::uint64_t, Conversion> conversions;
  for (const auto& [path, slot] : named_slots(module)) {
    const Tensor& tensor = slot->tensor;
    if (!conversions.contains(tensor.id())) {
      const Tensor before = tensor.detach();
      Conversion conversion{convert(before), tensor.is_leaf() ? tensor.grad() : std::nullopt};
      if (same_tensor(conversion.values, before)) continue;
      if (conversion.gradient) conversion.gradient = convert(conversion.gradient->detach());
      conversions.emplace(tensor.id(), std::move(conversion));
    }
    if (slot->is_fixed)
      fail<ArgumentError>(
          "to: cannot convert \"{}\", since a Model keeps the dtypes of its file and the device that it was loaded on",
          path);
    conversions.at(tensor.id()).slots.push_back(slot);
  }
  for (auto& [id, conversion] : conversions) {
    Tensor tensor = conversion.slots[0]->tensor;
    if (tensor.is_leaf() && (tensor.requires_grad() || conversion.slots[0]->role == Role::parameter)) {
      replace_data(tensor, conversion.values);
      tensor.set_grad(std::move(conversion.gradient));
    } else {
      tensor = conversion.values;
    }
    for (ModuleState::Slot* slot : conversion.slots) slot->tensor = tensor;
  }
}

}  // namespace

nn::IncompatibleKeys check_state(const TensorDict& own, const TensorDict& given, bool strict) {
  nn::IncompatibleKeys keys;
  std::vector<std::string> misshapen;
  std::vector<std::string> mistyped;
  for (const auto& [key, destination] : own) {
    if (!given.contains(key) || !given.at(key).defined()) {
      if (!is_optional(key)) keys.missing_keys.push_back(key);
      continue;
    }
    const Tensor& source = given.at(key);
    if (source.shape() != destination.shape())
      misshapen.push_back(text("{} (expected {}, got {})", key, destination.shape(), source.shape()));
    if (!converts(source.dtype(), destination.dtype()))
      mistyped.push_back(text("{} (expected {}, got {})", key, destination.dtype(), source.dtype()));
  }
  for (const auto& entry : given) {
    if (!own.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }

  std::string faults;
  if (strict) {
    add_section(faults, "missing", keys.missing_keys);
    add_section(faults, "unexpected", keys.unexpected_keys);
  }
  add_section(faults, "misshapen", misshapen);
  add_section(faults, "of another kind of dtype", mistyped);
  if (!faults.empty()) fail<ArgumentError>("load_state_dict: the tensors do not fit the module{}", faults);
  for (const auto& [key, destination] : own) {
    if (given.contains(key)) check_writable("load_state_dict: " + key, destination);
  }
  return keys;
}

TensorDict without_aliases(const TensorDict& own, const TensorDict& given) {
  const NoGrad no_grad;
  const Footprint footprint(own);
  TensorDict sources;
  for (const auto& [key, tensor] : given) {
    if (tensor.defined()) sources[key] = footprint.meets(tensor) ? tensor.copy() : tensor;
  }
  return sources;
}

nn::IncompatibleKeys load_state(const TensorDict& own, const TensorDict& given, bool strict) {
  nn::IncompatibleKeys keys = check_state(own, given, strict);
  const NoGrad no_grad;
  const TensorDict sources = without_aliases(own, given);
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [key, destination] : own) {
    if (!sources.contains(key)) continue;
    const Tensor& source = sources.at(key);
    const bool converts_first = destination.dtype() == DType::boolean || source.device() != destination.device();
    copies.emplace_back(destination,
                        converts_first ? converted(source, destination.dtype(), destination.device()) : source);
  }
  for (auto& [destination, source] : copies) destination.assign(source);
  return keys;
}

}  // namespace tenslet::detail

namespace tenslet::nn {

using namespace detail;

TensorDict Module::state_dict() const {
  TensorDict tensors;
  for (const auto& [path, slot] : named_slots(*this)) {
    if (slot->role != Role::transient_buffer) tensors[path] = slot->tensor.detach();
  }
  return tensors;
}

IncompatibleKeys Module::check_state_dict(const TensorDict& tensors, const LoadStateOptions& options) const {
  return check_state(state_dict(), tensors, options.strict);
}

IncompatibleKeys Module::load_state_dict(const TensorDict& tensors, const LoadStateOptions& options) {
  return load_state(state_dict(), tensors, options.strict);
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
