#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tenslet/tensor.h"

// What layers share: checking options, making parameters, and describing themselves. Python's layers call the checks
// and the initialisation rules too. `layer` is the name that prefixes an error's message.

namespace tenslet::detail {

/// Returns the value. Throws ShapeError if it is below `least`, or so large that multiples of it could overflow.
std::int64_t checked_count(std::string_view layer, std::string_view argument, std::int64_t value, std::int64_t least);
/// Returns the value. Throws ArgumentError unless it is from 0 to 1.
double checked_probability(std::string_view layer, std::string_view argument, double value);
/// Returns the dtype. Throws DTypeError unless it is floating.
DType checked_floating(std::string_view layer, DType dtype);

/// Returns the value. Throws ArgumentError if it is negative.
double checked_eps(std::string_view layer, double eps);
/// Returns a `normalized_shape`. Throws ShapeError if it has no axis, or a negative extent.
Shape checked_normalized_shape(std::string_view layer, const Shape& shape);
/// Throws ShapeError unless the features divide into the heads.
void check_heads(std::int64_t embed_dim, std::int64_t num_heads);
/// Throws ArgumentError for a weight that is absent, and ShapeError for one that has not two axes.
void check_matrix(std::string_view layer, std::string_view what, const Tensor& weight);
/// Throws DTypeError unless a tensor has the dtype of the layer's weights.
void check_dtype(std::string_view layer, std::string_view what, const Tensor& tensor, const Tensor& weight);

/// Whether this thread's new layers draw their weights. A layer that is about to be given a copy of another's does not,
/// which leaves the generator alone. Returns the previous setting.
bool set_drawing_weights(bool drawing);

/// A leaf that is uniform within `bound` of zero, with these strides or else row-major.
Tensor uniform_parameter(const Shape& shape, double bound, DType dtype,
                         const std::optional<Strides>& strides = std::nullopt);
Tensor normal_parameter(const Shape& shape, double deviation, DType dtype);
Tensor constant_parameter(const Shape& shape, double value, DType dtype);

/// The bound of PyTorch's default uniform initialisation: `1 / sqrt(fan)`, and 0 for 0.
double fan_bound(std::int64_t fan);
/// The bound of Glorot's uniform initialisation.
double glorot_bound(std::int64_t rows, std::int64_t columns);
/// The memory order in which a convolution's weight runs fastest: axis 0 is contiguous, then axis 1, and then the
/// spatial axes in row-major order.
Strides filter_strides(const Shape& shape);

/// A tensor that may be absent, as the functions take it.
inline std::optional<Tensor> if_defined(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

// Values as Python writes them, so that a network prints the same in both languages.

inline const char* printed(bool value) { return value ? "True" : "False"; }
std::string printed(const Shape& values);
std::string printed(std::optional<double> value);

}  // namespace tenslet::detail
