#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tenslet/dtype.h"

namespace tenslet {

/// One axis of a model's input or output.
struct Dimension {
  /// Absent if the axis is dynamic.
  std::optional<std::int64_t> extent = std::nullopt;
  /// What the model calls a dynamic axis, such as "batch"; it may be empty.
  std::string name = {};
};

/// What a model declares about an input or an output. A dtype that it leaves out is inferred from its nodes.
struct ModelValue {
  std::string name;
  DType dtype = DType::float32;
  /// Absent if even the rank is unknown.
  std::optional<std::vector<Dimension>> shape = std::nullopt;
};

/// Such as "x: float32 [batch, 3, ?, ?]".
std::string to_string(const ModelValue& value);

}  // namespace tenslet
