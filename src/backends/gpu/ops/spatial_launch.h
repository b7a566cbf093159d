#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/gpu/runtime/launch.h"
#include "tenslet/nn/spatial_attributes.h"

// The host's side of kernels/spatial.cl.

namespace tenslet::detail::gpu {

/// What a kernel calls a tensor, whether its channels move in packs, and its strides.
struct SpatialNames {
  Name tensor, is_packed, sample_step, channel_step, step;
};

inline constexpr SpatialNames x_names{"x", "x_is_packed", "x_sample_step", "x_channel_step", "x_step"};
inline constexpr SpatialNames y_names{"y", "y_is_packed", "y_sample_step", "y_channel_step", "y_step"};

/// The channels that a thread takes at once. They share the work of finding a window, and in float32 make one access.
inline constexpr std::int64_t channel_pack = 4;

/// Whether the channels of a tensor of shape (batch, channels, ...) are adjacent, in aligned packs.
bool has_packed_channels(const DeviceOperand& operand);

/// A launch on tensors of shape (batch, channels, ...), which makes `y`.
class SpatialLaunch : public Launch {
 public:
  struct Options {
    /// Whether PACK is `channel_pack`, and not 1.
    bool packs = false;
    /// What `T` is the value type of, if not of the dtype of `y`.
    std::optional<DType> arithmetic = std::nullopt;
  };

  /// Whether a result is large enough to gain from packs, and has whole ones.
  static bool suits_packs(const DeviceOperand& y);

  SpatialLaunch(Name file, Name kernel, const DeviceOperand& y, const Options& options);
  SpatialLaunch(Name file, Name kernel, const DeviceOperand& y) : SpatialLaunch(file, kernel, y, {suits_packs(y)}) {}

  /// These declare a tensor for AT, LOAD_CHANNELS and STORE_CHANNELS.
  SpatialLaunch& read(const SpatialNames& names, const DeviceOperand& operand, std::optional<DType> as = std::nullopt);
  SpatialLaunch& write(const SpatialNames& names, const DeviceOperand& operand,
                       std::optional<DType> from = std::nullopt);

  /// Queues `sharers` threads, a power of two, for each pack of `y`.
  void run_points(std::int64_t sharers = 1);

 private:
  SpatialLaunch& add_steps(const SpatialNames& names, const DeviceOperand& operand);

  const DeviceOperand& y_;
  std::int64_t pack_;
};

/// Dense working memory of shape (batch, channels, ...), whose channels are innermost.
class ChannelsLastTemporary : public Temporary {
 public:
  ChannelsLastTemporary(GpuBackend& gpu, DType element, const Shape& extents);
};

/// For DECLARE_WINDOWS(number).
void add_windows(Launch& launch, std::size_t number, const PoolAxis& axis);

}  // namespace tenslet::detail::gpu
