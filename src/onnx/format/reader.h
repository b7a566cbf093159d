#pragma once

#include <optional>

#include "io/source.h"
#include "onnx/format/source.h"

namespace tenslet::detail::onnx {

/// How deep subgraphs and calls of functions may nest.
inline constexpr int deepest_nesting = 64;

struct ReadOptions {
  /// The model's file, beside which its external data lies. A model without one can have no such data.
  std::optional<Path> path = std::nullopt;
  /// Whether files of external data may be mapped.
  bool may_map = false;
};

/// Reads a `ModelProto`. Weights may borrow the source's mapping, which they keep alive. Throws FormatError for a file
/// that is damaged; what is sound but unsupported is listed in the result.
SourceModel read_onnx(Source& source, const ReadOptions& options = {});

/// The value of a key in a node's `metadata_props`; empty if it has none.
std::string metadata_of(const Node& node, std::string_view key);

}  // namespace tenslet::detail::onnx
