#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenslet/tensor.h"

namespace tenslet {

namespace detail {
struct Node;
struct FunctionAccess;
struct GraphAccess;
}  // namespace detail

/// Whether this thread records ops for gradients. Each thread starts with it on.
bool is_grad_enabled();

/// Turns recording on or off in this thread, and returns the previous setting.
bool set_grad_enabled(bool enabled);

/// Turns off gradient recording in this thread for its scope: `tl::NoGrad no_grad;`.
class [[nodiscard]] NoGrad {
 public:
  NoGrad() : previous_(set_grad_enabled(false)) {}
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

struct GradOptions {
  /// One starting gradient for each output; ones by default.
  TensorList grad_outputs = {};
  /// As in BackwardOptions.
  bool retain_graph = false;
  bool create_graph = false;
  /// Gives zeros for an input that the outputs do not depend on, and skips an output that has no gradient. Each is
  /// otherwise an AutogradError.
  bool allow_unused = false;
};

/// The gradient of the outputs' sum with respect to each input. Unlike `backward`, it changes no tensor's `grad()`.
TensorList grad(const TensorList& outputs, const TensorList& inputs, const GradOptions& options = {});
template <std::same_as<Tensor> T>
TensorList grad(const T& output, const TensorList& inputs, const GradOptions& options = {}) {
  return grad(TensorList{output}, inputs, options);
}

/// What a Function's forward pass hands to its backward pass.
class FunctionContext {
 public:
  /// Saves tensors for `backward`. Later writes to them are detected, and inputs and outputs stay differentiable.
  void save_for_backward(TensorList tensors) { saved_ = std::move(tensors); }
  const TensorList& saved_tensors() const { return saved_; }
  /// Whether the gradient of an input is wanted.
  bool needs_input_grad(std::size_t input) const { return input < needed_.size() && needed_[input]; }

 private:
  friend struct detail::FunctionAccess;

  TensorList saved_;
  detail::SmallVector<bool, 8> needed_;
};

/// A function with a hand-written gradient. Derive from it, and call it with `apply_function`.
class Function {
 public:
  virtual ~Function() = default;

  /// The name in errors and in the recorded graph.
  virtual std::string name() const = 0;
  /// Computes the outputs. Nothing is recorded meanwhile, and the inputs must not be written.
  virtual TensorList forward(FunctionContext& context, const TensorList& inputs) = 0;
  /// Returns a gradient for each input, given one for each output; `Tensor()` stands for zeros. If it is written in
  /// Tenslet's ops, it has higher-order gradients too.
  virtual TensorList backward(const FunctionContext& context, const TensorList& grad_outputs) = 0;
};

/// Runs a Function and records it. The graph holds on to `function` until it is freed.
TensorList apply_function(const std::shared_ptr<Function>& function, const TensorList& inputs);

struct GraphValue;

/// One op on the autograd tape. It keeps the graph that leads to it alive.
class GraphNode {
 public:
  /// The op's name.
  std::string op() const;
  /// The op's attributes as text; empty if it has none.
  std::string attributes() const;
  std::vector<GraphValue> inputs() const;
  std::vector<GraphValue> outputs() const;

  friend bool operator==(const GraphNode&, const GraphNode&) = default;

 private:
  friend struct detail::GraphAccess;

  explicit GraphNode(std::shared_ptr<detail::Node> node) : node_(std::move(node)) {}

  std::shared_ptr<detail::Node> node_;
};

/// What the tape records about a tensor.
struct GraphValue {
  /// The tensor's `id()`.
  std::uint64_t id;
  Shape shape;
  DType dtype;
  bool requires_grad;
  /// The op that made it; nothing for a leaf or a constant.
  std::optional<GraphNode> grad_fn;
};

/// The recorded op that made a tensor; nothing for a leaf.
std::optional<GraphNode> grad_fn(const Tensor& tensor);

/// The graph that leads to a tensor, in Graphviz's DOT language.
std::string to_dot(const Tensor& tensor);

}  // namespace tenslet
