#pragma once

#include <algorithm>

#include "ops/op_table.h"

// How a row of the op table is tried, on any device.

namespace tenslet::testing {

/// Rank 0, empty, lengths around every vector width, and matrices that are thin either way.
inline const std::vector<Shape> awkward_shapes{{},     {0},    {1},      {3},     {7},     {8},       {9},       {15},
                                               {17},   {31},   {33},     {63},    {64},    {65},      {129},     {3, 0},
                                               {0, 3}, {1, 1}, {17, 19}, {70, 3}, {4, 70}, {2, 3, 4}, {5, 1, 34}};

inline bool is_taken(const OpRow& row, DType dtype) {
  if (is_complex(dtype) && !row.takes_complex) return false;
  switch (row.takes) {
    case Takes::numeric: return dtype != DType::boolean;
    case Takes::floating: return is_inexact(dtype);
    case Takes::bits: return !is_inexact(dtype);
    case Takes::integer: return is_integer(dtype);
    default: return true;
  }
}

inline bool fits(const OpRow& row, const Shape& shape) {
  return shape.size() >= row.least_rank && !(row.needs_elements && TensorSpec{.shape = shape}.size() == 0);
}

/// The first input has the given layout, and the others take turns.
inline TensorList inputs_for(const OpRow& row, const Shape& shape, DType dtype, Layout layout,
                             std::mt19937_64& random) {
  TensorList inputs{random_tensor(shape, dtype, layout, row.domain, random)};
  while (inputs.size() < row.arity) {
    const Layout other = layout == Layout::contiguous ? layout : all_layouts[random() % all_layouts.size()];
    inputs.push_back(random_tensor(shape, dtype, other, row.domain, random));
  }
  return inputs;
}

/// Seeded by the row's name, so that a new row changes no other's inputs.
inline std::mt19937_64 generator_for(const OpRow& row) {
  std::seed_seq seeds(row.name.begin(), row.name.end());
  return std::mt19937_64(seeds);
}

/// 16-bit floats are computed in float32, so only their last rounding may differ.
inline double tolerance(const OpRow& row, DType result) {
  return (itemsize(result) == 2 ? std::min(row.ulps, 1.0) : row.ulps) * epsilon(result);
}

/// Whether its float64 result is floating or complex, and depends on the inputs' values.
inline bool is_differentiable(const OpRow& row) {
  if (!row.differentiable || !is_taken(row, DType::float64)) return false;
  TensorList inputs;
  inputs.resize(row.arity, ones({2, 2, 2}, DType::float64));
  return is_inexact(row.function(inputs)[0].dtype());
}

inline std::string label_of(const OpRow& row) {
  std::string label = row.name;
  std::ranges::replace(label, ' ', '_');
  return label;
}

}  // namespace tenslet::testing
