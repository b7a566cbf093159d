#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tenslet/nn/convolution.h"
#include "tenslet/nn/extents.h"
#include "tenslet/nn/module.h"

// Weights have PyTorch's shapes, and lie in memory in the order that convolves fastest. They and the biases start
// uniform within `1 / sqrt(fan)` of zero, where the fan is the product of the weight's extents but the first.

namespace tenslet::nn {

/// What a convolution finds outside its input: zeros, its mirror image, its edge, or its other end.
enum class PaddingMode : std::uint8_t { zeros, reflect, replicate, circular };

/// The first four are those of ConvOptions.
struct ConvLayerOptions {
  Extents stride = 1;
  ConvPadding padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  PaddingMode padding_mode = PaddingMode::zeros;
  DType dtype = DType::float32;
};

/// All but `bias` and `dtype` are those of ConvTransposeOptions.
struct ConvTransposeLayerOptions {
  Extents stride = 1;
  Extents padding = 0;
  Extents output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Extents dilation = 1;
  DType dtype = DType::float32;
};

}  // namespace tenslet::nn

namespace tenslet::detail {

/// What the convolutions and their transposes have in common.
class FilterLayer : public nn::Module {
 public:
  Tensor& weight = register_parameter("weight", {});
  Tensor& bias = register_parameter("bias", {});
  /// These, and the padding, may be set between calls.
  nn::Extents stride = 1;
  nn::Extents dilation = 1;

 protected:
  FilterLayer(const char* family, std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
              const nn::Extents& kernel_size, const nn::Extents& steps, const nn::Extents& spacing,
              std::int64_t groups);

  void make_parameters(bool transposed, bool has_bias, DType dtype);
  /// The description, around the text for the padding.
  std::string describe(const std::string& padding) const;

  std::string name_;
  std::int64_t in_channels_;
  std::int64_t out_channels_;
  Shape kernel_size_;
  std::int64_t groups_;
};

class ConvLayer : public FilterLayer {
 public:
  ConvLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels, const nn::Extents& kernel_size,
            const nn::ConvLayerOptions& options);

  Tensor forward(const Tensor& input) override;
  std::string extra_repr() const override;

  nn::ConvPadding padding;
  nn::PaddingMode padding_mode;
};

class ConvTransposeLayer : public FilterLayer {
 public:
  ConvTransposeLayer(std::size_t rank, std::int64_t in_channels, std::int64_t out_channels,
                     const nn::Extents& kernel_size, const nn::ConvTransposeLayerOptions& options);

  Tensor forward(const Tensor& input) override { return convolve(input, output_padding); }
  /// With the output padding that gives `output_size`, which is the result's spatial extents or its whole shape. Throws
  /// ShapeError if there is none.
  Tensor operator()(const Tensor& input, const Shape& output_size) const;
  using Module::operator();
  std::string extra_repr() const override;

  nn::Extents padding;
  nn::Extents output_padding;

 private:
  Tensor convolve(const Tensor& input, const nn::Extents& extra) const;
};

}  // namespace tenslet::detail

namespace tenslet::nn {

/// A learned convolution of [N, C, L] or [C, L]: `Conv1d(16, 32, 3, {.stride = 2, .padding = 1})`.
class Conv1d : public detail::ConvLayer {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
         const ConvLayerOptions& options = {})
      : ConvLayer(1, in_channels, out_channels, kernel_size, options) {}
};

/// The same with two spatial axes.
class Conv2d : public detail::ConvLayer {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
         const ConvLayerOptions& options = {})
      : ConvLayer(2, in_channels, out_channels, kernel_size, options) {}
};

/// The same with three.
class Conv3d : public detail::ConvLayer {
 public:
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
         const ConvLayerOptions& options = {})
      : ConvLayer(3, in_channels, out_channels, kernel_size, options) {}
};

/// A learned transposed convolution of [N, C, L] or [C, L].
class ConvTranspose1d : public detail::ConvTransposeLayer {
 public:
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
                  const ConvTransposeLayerOptions& options = {})
      : ConvTransposeLayer(1, in_channels, out_channels, kernel_size, options) {}
};

/// The same with two spatial axes.
class ConvTranspose2d : public detail::ConvTransposeLayer {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
                  const ConvTransposeLayerOptions& options = {})
      : ConvTransposeLayer(2, in_channels, out_channels, kernel_size, options) {}
};

/// The same with three.
class ConvTranspose3d : public detail::ConvTransposeLayer {
 public:
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, const Extents& kernel_size,
                  const ConvTransposeLayerOptions& options = {})
      : ConvTransposeLayer(3, in_channels, out_channels, kernel_size, options) {}
};

}  // namespace tenslet::nn
