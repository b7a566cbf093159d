#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "onnx/export/trace.h"
#include "onnx/format/builder.h"

// onnx/export/ turns a function into an ONNX graph. trace.h records the ops that the function runs, this file and ops/
// translate each op into nodes, dynamic_batch.h makes the batch size an input, and pruning.h tidies the result.
// `export_onnx`, in model/export.cpp, calls them in that order.
//
// A translator passes whatever may depend on the batch size as a constant input, never as an attribute, and its choice
// of nodes does not depend on that size. That lets dynamic_batch.h compare the graphs of several sizes node by node.

namespace tenslet::detail::exporting {

using onnx::axis_range;
using onnx::Builder;
using onnx::NodeAttributes;
using onnx::Term;
using onnx::Terms;

/// The version of the standard operators that are written.
inline constexpr std::int64_t opset = 18;

/// One traced op as its translator sees it: its inputs in the ONNX graph, their shapes, and its attributes.
class Site {
 public:
  Site(const Trace& trace, const TracedOp& step, Terms inputs, Builder& builder)
      : trace_(trace), step_(step), inputs_(std::move(inputs)), builder_(builder) {}

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return step_.outputs.size(); }
  const Term& input(std::size_t index = 0) const { return inputs_[index]; }
  /// An input, cast to `working_dtype` of the dtype that the op computes in.
  Term operand(std::size_t index = 0) const;
  DType dtype() const { return step_.dtype; }
  const Shape& shape(std::size_t index = 0) const { return trace_.values[step_.inputs[index]].shape; }
  std::int64_t rank(std::size_t index = 0) const { return std::ssize(shape(index)); }
  /// An axis of the first input, counted from the front.
  std::int64_t axis(std::int64_t listed) const { return listed < 0 ? listed + rank() : listed; }
  const TracedValue& output(std::size_t index = 0) const { return trace_.values[step_.outputs[index]]; }

  template <AttributeStruct T>
  const T& attributes() const {
    return step_.attributes.as<T>();
  }

  /// Gives up on this form of the op. `form` follows the op's name in the error, as in "of integers".
  [[noreturn]] void refuse(std::string_view form) const;

 private:
  const Trace& trace_;
  const TracedOp& step_;
  Terms inputs_;
  Builder& builder_;
};

/// The dtype that stands in for one that few operators take: bool, a narrow integer or bfloat16.
DType working_dtype(DType dtype);

/// A term for each output, which is cast to that output's dtype afterwards.
struct Results {
  Results(Term term) : terms{std::move(term)} {}
  Results(Terms several) : terms(std::move(several)) {}

  Terms terms;
};

/// By the name of the op.
using Translators = std::map<std::string_view, std::function<Results(Builder&, const Site&)>>;

void add_elementwise_translators(Translators& translators);
void add_view_translators(Translators& translators);
void add_indexing_translators(Translators& translators);
void add_reduction_translators(Translators& translators);
void add_product_translators(Translators& translators);
void add_normalization_translators(Translators& translators);
void add_resampling_translators(Translators& translators);

/// Gives the builder's graph the nodes that the trace's outputs need, and its inputs and outputs, with the trace's
/// extents. Throws ArgumentError, which lists every op that cannot be exported.
void translate(const Trace& trace, const std::vector<std::string>& input_names,
               const std::vector<std::string>& output_names, Builder& builder);

}  // namespace tenslet::detail::exporting
