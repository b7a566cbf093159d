#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Where tensors live and ops run; docs/devices.md gives the rules.

namespace tenslet {

/// The kind of a device. Kernels are registered for one.
enum class Target : std::uint8_t { cpu, opencl, cuda };

/// One device of a kind. It only names the device: using one that the machine lacks throws ArgumentError.
class Device {
 public:
  /// The CPU.
  constexpr Device() = default;
  constexpr Device(Target target, std::uint8_t index = 0) : target_(target), index_(index) {}
  /// From a text such as "cpu", "cuda" or "opencl:1". Throws ArgumentError for any other form.
  Device(std::string_view text);
  Device(const std::string& text) : Device(std::string_view(text)) {}
  Device(const char* text) : Device(std::string_view(text)) {}

  constexpr Target target() const { return target_; }
  constexpr operator Target() const { return target_; }
  /// Its position among the devices of its kind.
  constexpr int index() const { return index_; }
  /// What its driver calls it.
  std::string name() const;

  constexpr bool operator==(const Device& other) const = default;
  /// Whether it is of that kind.
  constexpr bool operator==(Target target) const { return target_ == target; }

 private:
  Target target_ = Target::cpu;
  std::uint8_t index_ = 0;
};

/// "cpu", "opencl" or "cuda".
std::string_view to_string(Target target);
/// "cpu", or the kind and the index, as in "cuda:0".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& stream, Device device);

/// The devices of this machine, the CPU first. It opens the GPU drivers, which nothing does until a GPU is asked for.
std::vector<Device> devices();

/// Waits until a device, or every device, has done all its queued work. Throws any fault that the work met.
void synchronize(std::optional<Device> device = std::nullopt);

/// By op: how many calls on another device have run on the CPU for want of a kernel, since the process began.
std::map<std::string, std::int64_t> cpu_fallbacks();

/// Lets float32 products, convolutions and attention on NVIDIA's tensor cores round their operands to TF32, which has
/// 10 bits of fraction. It is off by default, and holds for every thread.
void allow_tf32(bool is_allowed = true);
bool is_tf32_allowed();

/// Where this thread makes the tensors for which no device is given: the CPU, unless a DeviceScope says otherwise.
Device default_device();

/// Sets `default_device()` while it lives; `std::nullopt` changes nothing. Gradient rules run inside one for their op's
/// device, and a function that combines its inputs with tensors of its own making opens one for theirs.
class DeviceScope {
 public:
  explicit DeviceScope(std::optional<Device> device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  Device outer_;
};

}  // namespace tenslet
