#pragma once

#include <functional>
#include <random>

#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {

using TensorFunction = std::function<TensorList(const TensorList&)>;

/// One number that depends on every output, and not linearly, so that even a view has a second derivative to check.
inline Tensor projected(const TensorList& outputs) {
  std::mt19937_64 random(7);
  Tensor total = zeros({}, DType::float64);
  for (const Tensor& given : outputs) {
    const Tensor output = is_complex(given.dtype()) ? stack({real(given), imag(given)}) : given;
    const Tensor weights = random_contiguous(output.shape(), DType::float64, {0.5, 1.5}, random);
    total = total + sum((output + 0.25 * sin(output)) * weights);
  }
  return total;
}

inline TensorList gradients_of(const TensorFunction& function, const TensorList& leaves, bool create_graph) {
  return grad(projected(function(leaves)), leaves, {.create_graph = create_graph, .allow_unused = true});
}

/// Compares the gradients with respect to contiguous float64 or complex128 leaves with central differences. The
/// gradient of a complex number holds the derivatives by its two parts.
inline AssertionResult matches_differences(const TensorFunction& function, const TensorList& leaves) {
  constexpr double step = 1e-6;
  const TensorList gradients = gradients_of(function, leaves, false);
  for (std::size_t input = 0; input < leaves.size(); ++input) {
    auto* const values = static_cast<double*>(leaves[input].data());
    Values estimates;
    for (std::int64_t index = 0; index < leaves[input].size() * itemsize(leaves[input].dtype()) / 8; ++index) {
      const double centre = values[index];
      const auto at = [&](double value) {
        values[index] = value;
        return projected(function(leaves)).item<double>();
      };
      estimates.push_back((at(centre + step) - at(centre - step)) / (2 * step));
      values[index] = centre;
    }
    AssertionResult result =
        agrees(gradients[input], borrow(estimates.data(), leaves[input].dtype(), leaves[input].shape()), 2e-5);
    if (!result) return result << " in the gradient of input " << input;
  }
  return AssertionSuccess();
}

/// The same for the gradients, and then for the gradients of the gradients.
inline AssertionResult matches_differences_twice(const TensorFunction& function, const TensorList& leaves) {
  const AssertionResult first = matches_differences(function, leaves);
  if (!first) return first;
  return matches_differences([&](const TensorList& inputs) { return gradients_of(function, inputs, true); }, leaves)
         << " at the second order";
}

}  // namespace tenslet::testing
