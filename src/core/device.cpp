// The names of devices, and the table of their backends.

#include "tenslet/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <ostream>
#include <utility>

#include "base/fail.h"
#include "base/immortal.h"
#include "core/backend.h"
#include "core/call.h"
#include "core/op_entry.h"

namespace tenslet {
namespace {

using namespace detail;

constexpr std::array<std::string_view, target_count> target_names{"cpu", "opencl", "cuda"};
constexpr std::size_t most_devices_per_target = 32;

/// Each row fills from the front, and is read without a lock.
constinit std::array<std::array<std::atomic<Backend*>, most_devices_per_target>, target_count> backends{};

thread_local constinit Device scoped_device;
constinit std::atomic<bool> tf32_is_allowed = false;

Backend* find_backend(Device device) {
  const auto index = static_cast<std::size_t>(device.index());
  return index < most_devices_per_target ? backends[index_of(device.target())][index].load() : nullptr;
}

/// Runs under the lock that the families of ops join under, so that no op is offered twice or missed.
void with_families_locked(FunctionRef<void()> action) {
  std::atomic<bool> is_done = false;
  run_first_use(is_done, action);
}

/// Returns why the target has no device, if that is so.
const std::string& open_driver(Target target) {
  static constinit std::array<std::atomic<bool>, target_count> is_open{};
  std::string& failure = immortal([] { return std::array<std::string, target_count>(); })[index_of(target)];
  // The CPU's backend joins with the built-in ops.
  KernelRegistry::global();
  run_first_use(is_open[index_of(target)], [&] {
    if (find_backend(target) == nullptr) failure = add_driver_backends(target);
  });
  return failure;
}

std::vector<Device> added_devices() {
  std::vector<Device> all;
  for (std::size_t target = 0; target < target_count; ++target) {
    for (std::uint8_t index = 0; find_backend({static_cast<Target>(target), index}) != nullptr; ++index)
      all.emplace_back(static_cast<Target>(target), index);
  }
  return all;
}

}  // namespace

Device::Device(std::string_view text) {
  const std::string_view kind = text.substr(0, text.find(':'));
  const auto* const found = std::ranges::find(target_names, kind);
  bool is_valid = found != target_names.end();
  if (is_valid && kind.size() < text.size()) {
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(&text[kind.size()] + 1, end, index_);
    is_valid = error == std::errc() && stop == end;
  }
  if (!is_valid)
    fail<ArgumentError>(R"(Device: expected the device "cpu", "opencl", "cuda" or such as "cuda:1", got "{}")", text);
  target_ = static_cast<Target>(found - target_names.begin());
}

std::string Device::name() const { return backend_of(*this, "Device").name(); }

std::string_view to_string(Target target) { return target_names[index_of(target)]; }

std::string to_string(Device device) {
  return device == Device() ? "cpu" : text("{}:{}", to_string(device.target()), device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

std::vector<Device> devices() {
  for (std::size_t target = 0; target < target_count; ++target) open_driver(static_cast<Target>(target));
  return added_devices();
}

void synchronize(std::optional<Device> device) {
  for (const Device each : device ? std::vector{*device} : added_devices()) {
    Backend& backend = backend_of(each, "synchronize");
    run_as_long_kernel([&] { backend.synchronize(); });
  }
}

void allow_tf32(bool is_allowed) { tf32_is_allowed = is_allowed; }

bool is_tf32_allowed() { return tf32_is_allowed; }

Device default_device() { return scoped_device; }

DeviceScope::DeviceScope(std::optional<Device> device) : outer_(scoped_device) {
  if (device) scoped_device = *device;
}

DeviceScope::~DeviceScope() { scoped_device = outer_; }

Device detail::add_backend(Target target, Backend& backend) {
  std::uint8_t index = 0;
  for (std::atomic<Backend*>& slot : backends[index_of(target)]) {
    if (Backend* none = nullptr; slot.compare_exchange_strong(none, &backend)) {
      if (target != Target::cpu) offer_new_ops();
      return {target, index};
    }
    ++index;
  }
  fail<ArgumentError>("add_backend: expected at most {} devices of a kind", most_devices_per_target);
}

Backend& detail::backend_of(Device device, std::string_view op) {
  if (Backend* const backend = find_backend(device)) return *backend;
  const std::string& failure = open_driver(device.target());
  if (Backend* const backend = find_backend(device)) return *backend;
  std::string names;
  for (const Device each : devices()) names += (names.empty() ? "" : " or ") + to_string(each);
  fail<ArgumentError>("{}: expected the device {}, got {}, which is not available{}", op, names, to_string(device),
                      failure.empty() ? "" : ": " + failure);
}

void detail::offer_new_ops() {
  for (const Target target : {Target::opencl, Target::cuda}) {
    Backend* const backend = find_backend(target);
    if (backend == nullptr) continue;
    KernelRegistry& registry = KernelRegistry::global();
    with_families_locked([&] {
      for (const std::string& name : registry.ops()) {
        const OpDef& op = registry.op(name);
        if (!op.flags.view && !std::exchange(OpEntry::of(op).was_offered[index_of(target)], true))
          backend->register_kernels(registry, op);
      }
    });
  }
}

}  // namespace tenslet
