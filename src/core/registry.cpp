#include "tenslet/registry.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/fork_safe_mutex.h"
#include "core/op_entry.h"

namespace tenslet {

using detail::fail;
using detail::index_of;
using detail::OpEntry;

struct KernelRegistry::State {
  OpEntry& entry(std::string_view op) {
    const auto found = entries.find(op);
    if (found == entries.end()) fail<ArgumentError>("KernelRegistry: no op is named \"{}\"; add its OpDef first", op);
    return found->second;
  }

  /// An op's kernels for one dtype, best first.
  std::vector<const Kernel*> ranked(const OpEntry& entry, DType dtype) const {
    const std::vector<const Kernel*>& added = entry.kernels[index_of(dtype)];
    std::vector<const Kernel*> order(added.rbegin(), added.rend());
    const std::string& alias = entry.preferred.empty() ? preferred : entry.preferred;
    if (!alias.empty())
      std::stable_partition(order.begin(), order.end(), [&](auto* kernel) { return kernel->alias == alias; });
    return order;
  }

  void choose(OpEntry& entry, Target target, DType dtype) const {
    std::vector<const Kernel*> order = ranked(entry, dtype);
    std::erase_if(order, [&](const Kernel* kernel) { return kernel->target != target; });
    if (order.empty()) return;
    const auto strided = std::ranges::find(order, LayoutClass::strided, &Kernel::layout);
    OpEntry::Choice& choice = entry.best[index_of(target)][index_of(dtype)];
    choice.contiguous = order.front();
    choice.strided = strided == order.end() ? nullptr : *strided;
  }

  void choose_all(OpEntry& entry) const {
    for (std::size_t target = 0; target < detail::target_count; ++target) {
      for (const DType dtype : all_dtypes) choose(entry, static_cast<Target>(target), dtype);
    }
  }

  void check_alias(std::string_view op, std::string_view alias) const {
    const auto matches = [&](const Kernel& kernel) { return kernel.alias == alias && (op.empty() || kernel.op == op); };
    if (!alias.empty() && std::ranges::none_of(kernels, matches)) {
      fail<ArgumentError>("prefer: no kernel{}{} has the alias \"{}\"", op.empty() ? "" : " of ", op, alias);
    }
  }

  detail::ForkSafeMutex mutex;
  std::map<std::string_view, OpEntry> entries;
  /// Never shrinks: another thread may be running a kernel that has just been replaced.
  std::deque<Kernel> kernels;
  std::string preferred;
};

KernelRegistry::KernelRegistry() : state_(std::make_unique<State>()) {}
KernelRegistry::~KernelRegistry() = default;

void KernelRegistry::add(const OpDef& op) {
  if (op.name.empty() || op.shape_rule == nullptr)
    fail<ArgumentError>("KernelRegistry: an op needs a name and a shape rule");
  const std::lock_guard lock(state_->mutex);
  OpEntry& entry = state_->entries[op.name];
  if (entry.op != nullptr && entry.op != &op)
    fail<ArgumentError>("KernelRegistry: another op is named \"{}\"", op.name);
  entry.op = &op;
  op.entry = &entry;
}

void KernelRegistry::add(Kernel kernel) {
  if (kernel.alias.empty() || kernel.function == nullptr) {
    fail<ArgumentError>("KernelRegistry: a kernel of \"{}\" needs an alias and a function", kernel.op);
  }
  const std::lock_guard lock(state_->mutex);
  OpEntry& entry = state_->entry(kernel.op);
  if (entry.op->flags.view) fail<ArgumentError>("KernelRegistry: \"{}\" is a view, which runs no kernel", kernel.op);
  const Kernel& added = state_->kernels.emplace_back(std::move(kernel));
  std::vector<const Kernel*>& kernels = entry.kernels[index_of(added.dtype)];
  std::erase_if(kernels, [&](const Kernel* other) {
    return other->target == added.target && other->layout == added.layout && other->alias == added.alias;
  });
  kernels.push_back(&added);
  state_->choose(entry, added.target, added.dtype);
}

const OpDef& KernelRegistry::op(std::string_view name) const {
  const std::lock_guard lock(state_->mutex);
  return *state_->entry(name).op;
}

std::vector<std::string> KernelRegistry::ops() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<std::string> names;
  for (const auto& [name, entry] : state_->entries) names.emplace_back(name);
  return names;
}

std::vector<Kernel> KernelRegistry::kernels() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<Kernel> all;
  for (const auto& [name, entry] : state_->entries) {
    for (const DType dtype : all_dtypes) {
      for (const Kernel* kernel : state_->ranked(entry, dtype)) all.push_back(*kernel);
    }
  }
  return all;
}

std::vector<Kernel> KernelRegistry::find(std::string_view op, Target target, DType dtype) const {
  const std::lock_guard lock(state_->mutex);
  std::vector<Kernel> found;
  if (const auto entry = state_->entries.find(op); entry != state_->entries.end()) {
    for (const Kernel* kernel : state_->ranked(entry->second, dtype)) {
      if (kernel->target == target) found.push_back(*kernel);
    }
  }
  return found;
}

void KernelRegistry::prefer(std::string_view alias) {
  const std::lock_guard lock(state_->mutex);
  state_->check_alias("", alias);
  state_->preferred = alias;
  for (auto& [name, entry] : state_->entries) state_->choose_all(entry);
}

void KernelRegistry::prefer(std::string_view op, std::string_view alias) {
  const std::lock_guard lock(state_->mutex);
  OpEntry& entry = state_->entry(op);
  state_->check_alias(op, alias);
  entry.preferred = alias;
  state_->choose_all(entry);
}

const OpEntry& OpEntry::of(const OpDef& op) {
  // The first use of the registry adds the built-in ops and kernels, and other threads wait here until it has.
  KernelRegistry::global();
  const OpEntry* const entry = op.entry.load(std::memory_order_acquire);
  if (entry == nullptr) fail<ArgumentError>("{}: the op has not been added to the KernelRegistry", op.name);
  return *entry;
}

std::string_view to_string(LayoutClass layout) { return layout == LayoutClass::strided ? "strided" : "contiguous"; }

}  // namespace tenslet
