#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "tenslet/attributes.h"
#include "tenslet/kernel_call.h"
#include "tenslet/tensor.h"

// The definition of an op. Built-in ops and yours are defined alike; docs/extending.md shows how.

namespace tenslet {

struct OpDef;

namespace detail {
struct GradientAccess;
struct Node;
struct OpEntry;
struct ShapeAccess;
}  // namespace detail

/// What a shape rule reads and writes: it checks the inputs, and declares the outputs.
class ShapeContext {
 public:
  ShapeContext(const OpDef& op, const Attributes& attributes, std::span<const RawTensor* const> inputs)
      : op_(&op), attributes_(&attributes), inputs_(inputs) {}

  /// The op's name, to open error messages with.
  std::string_view op() const;
  std::size_t input_count() const { return inputs_.size(); }
  const TensorSpec& input(std::size_t index = 0) const { return *inputs_[index]; }

  template <AttributeStruct T>
  const T& attributes() const {
    return attributes_->as<T>();
  }

  /// Declares a row-major output.
  void add_output(DType dtype, const Shape& shape);
  /// Declares an output with no gaps, whose axes lie in memory in the order of `order`'s magnitudes.
  void add_output(DType dtype, const Shape& shape, const Strides& order);
  /// Declares an output with the shape that all inputs broadcast to, in their memory order.
  void add_elementwise_output(DType dtype);
  /// For a view op: declares an output in the storage of the first input, `offset` elements from that input's origin.
  void add_view(const Shape& shape, const Strides& strides, std::int64_t offset);

  /// The same with another dtype, no wider than the input's, whose elements the strides and the offset count.
  void add_view(DType dtype, const Shape& shape, const Strides& strides, std::int64_t offset);

  /// Looks the kernel up under `dtype`, and has every input but `except` converted to it. Without this call, the
  /// kernel is looked up under the dtype of the first input, or of the first output if there is no input.
  void promote_inputs(DType dtype, std::optional<std::size_t> except = std::nullopt) {
    promoted_ = dtype;
    unpromoted_input_ = except;
  }

 private:
  friend struct detail::ShapeAccess;

  struct Output {
    Output(DType dtype, const Shape& shape, const Strides& strides, std::int64_t view_offset)
        : spec{dtype, shape, strides}, offset(view_offset) {}

    TensorSpec spec;
    std::int64_t offset;
  };

  const OpDef* op_;
  const Attributes* attributes_;
  std::span<const RawTensor* const> inputs_;
  detail::SmallVector<Output, 1> outputs_;
  std::optional<DType> promoted_;
  std::optional<std::size_t> unpromoted_input_;
};

/// What a gradient rule reads and writes. Written in public ops, a rule is itself differentiable.
class GradientContext {
 public:
  /// The gradient that arrived at an output; zeros if none did.
  const Tensor& grad(std::size_t output = 0) const { return output_grads_[output]; }
  /// A value that the op keeps. Throws AutogradError if it has been written or freed since.
  Tensor input(std::size_t index = 0) const;
  Tensor output(std::size_t index = 0) const;
  /// An input's dtype and layout, which are known whether or not its value is kept.
  const TensorSpec& input_spec(std::size_t index = 0) const;
  std::size_t input_count() const { return needed_.size(); }
  std::size_t output_count() const { return output_grads_.size(); }

  template <AttributeStruct T>
  const T& attributes() const {
    return all_attributes().as<T>();
  }

  /// Whether the gradient of an input is wanted.
  bool needs(std::size_t input) const { return needed_[input]; }
  /// Sets the gradient of an input; one that is not set counts as zeros. It is summed over the axes along which the
  /// input was broadcast, and converted to the input's dtype; a real input takes the real part.
  void set(std::size_t input, Tensor gradient) { input_grads_[input] = std::move(gradient); }

 private:
  friend struct detail::GradientAccess;

  GradientContext(const std::shared_ptr<detail::Node>& node, std::span<const Tensor> output_grads,
                  std::span<const bool> needed, std::span<Tensor> input_grads)
      : node_(&node), output_grads_(output_grads), needed_(needed), input_grads_(input_grads) {}

  const Attributes& all_attributes() const;

  const std::shared_ptr<detail::Node>* node_;
  std::span<const Tensor> output_grads_;
  std::span<const bool> needed_;
  std::span<Tensor> input_grads_;
};

/// The values that a gradient rule reads, which are kept from the forward pass.
enum class Keep : std::uint8_t {
  nothing,
  inputs,
  outputs,
  inputs_and_outputs,
  /// The gradient of each input reads only the others, as in a product.
  other_inputs,
  /// Only the inputs that are bools or integers, such as indices or a mask.
  discrete_inputs,
};

struct OpFlags {
  /// The outputs share the first input's storage, and there is no kernel.
  bool view = false;
  /// There is one output, and each of its elements depends only on the inputs' elements at the same position. The
  /// kernel must allow the output to be one of the inputs: that is how `+=` runs, and how temporaries are reused.
  bool elementwise = false;
  /// The attributes hold a generator's state, so `compile` runs a new draw at once, outside its plans.
  bool random = false;
  /// The output is the first input with some elements changed. The kernel must allow it to be that input itself,
  /// whatever its strides, and must not write to it before it has checked the other inputs: that is how `x[i] = v`
  /// runs.
  bool updates_input = false;
  /// The attributes hold an extent that was counted from the inputs' values, such as the size of a mask's selection.
  /// `compile` runs it at once, and keeps no plan for each count.
  bool data_dependent_shape = false;
  /// The kernel throws for some values, such as a singular matrix. `compile` runs it at once, so that the error arises
  /// where the function can handle it.
  bool checks_values = false;
};

/// An op. Define it as a constant that lives as long as the program, and add it to the KernelRegistry.
struct OpDef {
  /// An `input_count` for an op that takes one input or more.
  static constexpr int variadic = -1;

  std::string_view name;
  int input_count = 1;
  /// Needs no data, and throws for inputs that the op does not take.
  void (*shape_rule)(ShapeContext& context) = nullptr;
  /// Without one, `backward` through a floating or complex output is an AutogradError.
  void (*gradient)(GradientContext& context) = nullptr;
  Keep keep = Keep::nothing;
  OpFlags flags = {};

  /// The registry's cache of where this op's kernels are. Leave it out.
  mutable std::atomic<const detail::OpEntry*> entry = nullptr;
};

/// Runs an op: applies its shape rule, allocates the outputs, runs the kernel, and records the call for gradients.
TensorList apply(const OpDef& op, const Attributes& attributes, TensorList inputs);

}  // namespace tenslet
