#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "onnx/format/source.h"

// How If, Loop and Scan run their bodies. The runtime implements this, so the operators need not know the runtime.

namespace tenslet::detail::onnx {

/// A branch or a loop body, ready to run. It is valid while its node runs.
struct Subgraph {
  const std::vector<Declaration>& inputs;
  const std::vector<Declaration>& outputs;
  /// As inferred from the nodes, since a file need not declare them.
  std::span<const DType> output_dtypes;
  std::size_t node_count;
  /// Takes the inputs and gives the outputs. Throws FormatError for the wrong number of inputs.
  std::function<TensorList(TensorList)> run;
};

/// The subgraphs of a running node.
class Subgraphs {
 public:
  virtual ~Subgraphs() = default;

  /// Throws FormatError unless the attribute holds a graph.
  virtual Subgraph at(std::string_view attribute) const = 0;
};

}  // namespace tenslet::detail::onnx
