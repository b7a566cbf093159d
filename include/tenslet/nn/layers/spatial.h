#pragma once

#include <string>
#include <utility>

#include "tenslet/nn/extents.h"
#include "tenslet/nn/module.h"
#include "tenslet/nn/pooling.h"
#include "tenslet/nn/resampling.h"

// Pooling and resizing. For the positions of maxima, call `functional::max_pool2d_with_indices` and its like.

namespace tenslet::detail {

std::string describe_pool(const nn::Extents& kernel_size, const nn::functional::MaxPoolOptions& options);
std::string describe_pool(const nn::Extents& kernel_size, const nn::functional::AvgPoolOptions& options);
std::string describe_pool(const nn::Extents& output_size);

template <class Options, Tensor (*pool)(const Tensor&, const nn::Extents&, const Options&)>
class PoolLayer : public nn::Module {
 public:
  explicit PoolLayer(nn::Extents kernel_size, Options options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override { return pool(input, kernel_size_, options_); }
  std::string extra_repr() const override { return describe_pool(kernel_size_, options_); }

 private:
  nn::Extents kernel_size_;
  Options options_;
};

template <Tensor (*pool)(const Tensor&, const nn::Extents&)>
class AdaptivePoolLayer : public nn::Module {
 public:
  explicit AdaptivePoolLayer(nn::Extents output_size) : output_size_(std::move(output_size)) {}

  Tensor forward(const Tensor& input) override { return pool(input, output_size_); }
  std::string extra_repr() const override { return describe_pool(output_size_); }

 private:
  nn::Extents output_size_;
};

}  // namespace tenslet::detail

namespace tenslet::nn {

// The greatest element of each window: `MaxPool2d(3, {.stride = 2})`.

struct MaxPool1d : detail::PoolLayer<functional::MaxPoolOptions, functional::max_pool1d> {
  using PoolLayer::PoolLayer;
};
struct MaxPool2d : detail::PoolLayer<functional::MaxPoolOptions, functional::max_pool2d> {
  using PoolLayer::PoolLayer;
};
struct MaxPool3d : detail::PoolLayer<functional::MaxPoolOptions, functional::max_pool3d> {
  using PoolLayer::PoolLayer;
};

// The mean of each window.

struct AvgPool1d : detail::PoolLayer<functional::AvgPoolOptions, functional::avg_pool1d> {
  using PoolLayer::PoolLayer;
};
struct AvgPool2d : detail::PoolLayer<functional::AvgPoolOptions, functional::avg_pool2d> {
  using PoolLayer::PoolLayer;
};
struct AvgPool3d : detail::PoolLayer<functional::AvgPoolOptions, functional::avg_pool3d> {
  using PoolLayer::PoolLayer;
};

// The greatest elements of as many windows as `output_size` asks for: `AdaptiveMaxPool2d({7, 5})`.

struct AdaptiveMaxPool1d : detail::AdaptivePoolLayer<functional::adaptive_max_pool1d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};
struct AdaptiveMaxPool2d : detail::AdaptivePoolLayer<functional::adaptive_max_pool2d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};
struct AdaptiveMaxPool3d : detail::AdaptivePoolLayer<functional::adaptive_max_pool3d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};

// The means of the same windows.

struct AdaptiveAvgPool1d : detail::AdaptivePoolLayer<functional::adaptive_avg_pool1d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};
struct AdaptiveAvgPool2d : detail::AdaptivePoolLayer<functional::adaptive_avg_pool2d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};
struct AdaptiveAvgPool3d : detail::AdaptivePoolLayer<functional::adaptive_avg_pool3d> {
  using AdaptivePoolLayer::AdaptivePoolLayer;
};

/// Resizes the axes after the channels: `Upsample({.scale_factor = 2})`.
class Upsample : public Module {
 public:
  explicit Upsample(functional::InterpolateOptions options) : options_(std::move(options)) {}

  Tensor forward(const Tensor& input) override { return functional::interpolate(input, options_); }
  std::string extra_repr() const override;

 private:
  functional::InterpolateOptions options_;
};

}  // namespace tenslet::nn
