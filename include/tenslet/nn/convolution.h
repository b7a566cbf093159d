#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "tenslet/nn/extents.h"
#include "tenslet/tensor.h"

// Convolutions. An input has the shape `[batch, channels, spatial...]`, or lacks the batch axis, and may have any
// strides. The result is a new tensor whose channels are its fastest axis in memory. Input, weight and bias share one
// real floating dtype, or it is a DTypeError; shapes and options that do not fit are a ShapeError.
//
// A weight may have any strides too, and its gradient has the same memory order. The fastest order has axis 0
// contiguous, then axis 1, and then the spatial axes, as `empty({height, width, in, out}).permute({3, 2, 0, 1})` has.

namespace tenslet::nn {

/// The zeros on both sides of each spatial axis: widths, as in `1` or `{2, 1}`; "valid" for none; or "same" for as many
/// as keep the extents at a stride of 1, of which an odd one goes at the end.
class ConvPadding {
 public:
  ConvPadding(std::integral auto width) : widths_(width) {}
  ConvPadding(std::initializer_list<std::int64_t> widths) : widths_(widths) {}
  ConvPadding(Shape widths) : widths_(std::move(widths)) {}
  ConvPadding(Extents widths) : widths_(std::move(widths)) {}
  /// Throws ArgumentError for a name other than "same" and "valid".
  ConvPadding(const std::string& name);
  ConvPadding(const char* name) : ConvPadding(std::string(name)) {}

  bool is_same() const { return is_same_; }
  /// 0 for a padding that was given by name.
  const Extents& widths() const { return widths_; }

 private:
  Extents widths_ = 0;
  bool is_same_ = false;
};

struct ConvOptions {
  Extents stride = 1;
  ConvPadding padding = 0;
  /// The distance between the kernel's elements.
  Extents dilation = 1;
  /// The channels form this many blocks, and each block of the output reads one block of the input.
  std::int64_t groups = 1;
};

struct ConvTransposeOptions {
  Extents stride = 1;
  /// What is cut from both ends of each spatial axis of the result.
  Extents padding = 0;
  /// What is added at the end of each, which is less than the stride or the dilation.
  Extents output_padding = 0;
  std::int64_t groups = 1;
  Extents dilation = 1;
};

namespace functional {

/// The cross-correlation with a weight of shape `[out_channels, in_channels / groups, kernel...]`, plus a bias of shape
/// `[out_channels]`. An extent `n` becomes `(n + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1`.
Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const ConvOptions& options = {});
Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const ConvOptions& options = {});
Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const ConvOptions& options = {});

/// The adjoint of a convolution, with a weight of shape `[in_channels, out_channels / groups, kernel...]`, plus a bias.
/// An extent `n` becomes `(n - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTransposeOptions& options = {});

}  // namespace functional
}  // namespace tenslet::nn
