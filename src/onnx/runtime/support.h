#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "onnx/format/source.h"

// Finds and describes the operators, opsets and types that Tenslet does not support, for one error that lists them all.

namespace tenslet::detail::onnx {

inline constexpr std::int64_t oldest_opset = 7;
inline constexpr std::int64_t newest_opset = 27;

/// Such as "the operator com.example.Fused".
std::string describe_missing_operator(const Node& node);

/// Adds the opset of a standard node, and the types that its attributes name, if they are unsupported.
void note_unsupported(const Node& node, std::int64_t opset, std::set<std::string>& missing);

/// Whether an integer in this attribute is a `TensorProto.DataType`.
bool names_type(const Attribute& attribute);

}  // namespace tenslet::detail::onnx
