#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/format/source.h"
#include "onnx/paddle/program.h"

// What the translation of one Paddle operation into ONNX nodes works with.

namespace tenslet::detail::paddle {

/// The version of the ONNX operators that are emitted: the first with LayerNormalization.
inline constexpr std::int64_t emitted_opset = 17;

/// A value of the ONNX graph. Its rank and dtype are inferred, since a variable that is reused declares only one of
/// each. No translation depends on extents. A value without a name stands for an optional input that is left out.
struct PaddleValue {
  std::string name = {};
  std::int64_t rank = 0;
  DType dtype = DType::float32;

  PaddleValue with_rank(std::int64_t other) const { return {name, other, dtype}; }
  PaddleValue with_dtype(DType other) const { return {name, rank, other}; }
};

/// The graph so far.
struct Draft {
  onnx::Graph graph;
  /// What each variable holds now. A value without a name is an output that no translation computes.
  ByName<PaddleValue> values;
  /// The names in use, and the last number that was appended to each.
  ByName<std::int64_t> names;

  /// A name that no other value has: `wanted`, or that with a number.
  std::string unique_name(const std::string& wanted);
};

/// Thrown for a use of an operator that has no translation. The message completes "the Paddle operator X with ...".
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One operation. It notes which inputs and attributes are read, so that none is ignored by accident.
class Translation {
 public:
  Translation(std::string_view origin, const Program& program, const Operation& operation, Draft& draft);

  const std::string& type() const { return operation_->type; }

  bool has_input(std::string_view slot) const { return operation_->inputs.contains(slot); }
  PaddleValue input(std::string_view slot);
  std::vector<PaddleValue> inputs(std::string_view slot);
  void output(std::string_view slot, const PaddleValue& value) { outputs(slot, {value}); }
  void outputs(std::string_view slot, const std::vector<PaddleValue>& values);
  std::int64_t output_count(std::string_view slot) const;
  /// The rank that the program declares for an output, for when it cannot be inferred.
  std::int64_t declared_rank(std::string_view slot) const;

  // Attributes. One that is absent and has no fallback is a FormatError; a list is empty.

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);
  Shape integers(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::string word(std::string_view name, std::string_view fallback = "");
  DType dtype(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  /// Accepts attributes that do not change this operation's result.
  void ignore(std::initializer_list<std::string_view> names);
  /// An axis counted from the first. Throws FormatError if there is none such.
  std::int64_t axis(std::int64_t number, std::int64_t rank) const;

  /// Adds a node with one output, which has the rank and the dtype of the first input.
  PaddleValue emit(std::string op_type, const std::vector<PaddleValue>& inputs,
                   std::vector<onnx::Attribute> attributes = {});
  std::vector<PaddleValue> emit_many(std::string op_type, const std::vector<PaddleValue>& inputs, std::int64_t count,
                                     std::vector<onnx::Attribute> attributes);
  PaddleValue constant(Tensor tensor);
  PaddleValue scalar(double number, DType dtype);
  /// An int64 vector.
  PaddleValue list(const Shape& numbers);
  PaddleValue cast(const PaddleValue& x, DType dtype);
  PaddleValue transpose(const PaddleValue& x, const Axes& axes);
  /// The extents from axis `start` up to `stop`, as an int64 vector.
  PaddleValue extents(const PaddleValue& x, std::int64_t start, std::int64_t stop);
  /// `x`, or for rank 0 a vector of one element if the output is declared so, as it is before Paddle 2.5.
  PaddleValue at_declared_least_rank(std::string_view slot, const PaddleValue& x);
  /// The tensors of a slot, each with one element, as one int64 vector.
  PaddleValue joined_input(std::string_view slot);

  [[noreturn]] void damaged(std::string_view problem) const;
  /// Throws Refusal for an input, or an attribute that is switched on, that the translation has not read.
  void check_all_read() const;

 private:
  const AttributeValue* find_attribute(std::string_view name);

  std::string_view origin_;
  const Program* program_;
  const Operation* operation_;
  Draft* draft_;
  /// What the values that are emitted are named after.
  std::string stem_;
  std::set<std::string, std::less<>> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

struct Translator {
  std::string_view type;
  void (*translate)(Translation&);
};

std::span<const Translator> arithmetic_translators();
std::span<const Translator> layer_translators();
std::span<const Translator> shape_translators();
std::span<const Translator> spatial_translators();

}  // namespace tenslet::detail::paddle
