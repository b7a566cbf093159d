#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "core/saved.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "tenslet/op.h"

// The autograd tape: the graph of recorded ops that the backward pass walks. It holds storage and layouts, and refers
// to the user's handles only weakly, so a tensor that the program has dropped gets no gradient and makes no cycle.

namespace tenslet::detail {

/// Whether this thread records.
extern thread_local constinit bool grad_enabled;

/// Where a value came from: one output of a node.
struct Edge {
  std::shared_ptr<Node> node;
  std::size_t output = 0;
};

/// What a tensor that requires gradients has beyond its data.
struct GradState {
  explicit GradState(Edge source) : edge(std::move(source)) {}

  Edge edge;
  /// Guards `accumulated`, since backward passes in several threads may share a leaf.
  std::mutex mutex;
  Tensor accumulated;
};

/// What a user-defined Function adds to its node.
struct NodeExtension {
  virtual ~NodeExtension() = default;
  /// Frees what was kept for the backward pass.
  virtual void release() = 0;

  std::string name;
};

/// One recorded op, or a leaf, which has no op and no inputs.
struct Node {
  struct TapeValue {
    explicit TapeValue(const Tensor& tensor) : id(tensor.id()), spec(impl_of(tensor).raw), device(device_of(tensor)) {}

    std::uint64_t id;
    TensorSpec spec;
    Device device;
    Saved saved;
  };
  struct Input : TapeValue {
    using TapeValue::TapeValue;
    /// Null for a constant.
    Edge edge;
  };
  struct Output : TapeValue {
    using TapeValue::TapeValue;
    /// Alive while the program holds the tensor.
    std::weak_ptr<GradState> holder;
  };

  Node(const OpDef* definition, const Attributes& settings);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::string_view name() const { return extension ? extension->name : op->name; }
  /// Frees the saved values.
  void release();

  const OpDef* op;
  Attributes attributes;
  /// Greater than that of every node that this one depends on.
  std::uint64_t sequence;
  SmallVector<Input, 2> inputs;
  SmallVector<Output, 1> outputs;
  std::unique_ptr<NodeExtension> extension;
  bool released = false;
  /// Links the nodes that wait to be destroyed, so that freeing a long graph needs no recursion.
  std::shared_ptr<Node> next_doomed;
};

/// Whether this is a view whose place on the tape is out of date: its base was written in place, with the write
/// recorded, after the view was taken.
inline bool is_stale(const TensorImpl& impl) {
  return impl.base.defined() && impl.epoch.load(std::memory_order_acquire) != impl_of(impl.base).epoch;
}

/// Recreates a view from its base tensor, with the base's current history. It is defined beside `as_strided`.
Tensor taken_again(const Tensor& view);

/// Null unless the tensor requires gradients. A stale view is first renewed: recorded again, as a view of its base.
const std::shared_ptr<GradState>& grad_state(const Tensor& tensor);

/// Whether ops on this input are recorded, by the tape or by an observing tracer. If not, a view can skip `apply`.
inline bool is_recorded(const Tensor& input) {
  const TensorImpl& impl = impl_of(input);
  return ((is_stale(impl) || impl.grad) && grad_enabled) || is_traced_by(Tracer::Kind::observing);
}

struct GradientAccess {
  static GradientContext make(const std::shared_ptr<Node>& node, std::span<const Tensor> output_grads,
                              std::span<const bool> needed, std::span<Tensor> input_grads) {
    return {node, output_grads, needed, input_grads};
  }

  static const std::shared_ptr<Node>& node(const GradientContext& context) { return *context.node_; }
};

/// What a backward pass has added up so far.
class GradientSums {
 public:
  /// Undefined until a gradient arrives.
  virtual Tensor& sum_at(const Edge& edge) = 0;
  /// Whether the gradient at this edge is returned to the user or stored, and not only passed on.
  virtual bool is_observed(const Edge& edge) = 0;

 protected:
  ~GradientSums() = default;
};

/// The dynamic type of every GradientContext. It lets a built-in rule accumulate into the sums in place.
struct PassContext : GradientContext {
  PassContext(const GradientContext& context, GradientSums& pass) : GradientContext(context), sums(pass) {}

  static PassContext& of(GradientContext& context) { return static_cast<PassContext&>(context); }
  const std::shared_ptr<Node>& node() const { return GradientAccess::node(*this); }

  GradientSums& sums;
  /// Set by a rule that has accumulated its gradient into the sums itself, instead of returning one.
  bool has_added = false;
};

/// Whether a call on these inputs is to be recorded. Throws AutogradError for a stale view that cannot be renewed.
bool must_record(std::string_view op, std::span<const Tensor> inputs);

/// Records a call, and makes its floating outputs require gradients. An output may be one of the inputs: its history
/// then continues from this node.
std::shared_ptr<Node> record(const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs,
                             std::span<const Tensor> outputs);

/// Unpacks a saved tensor. With `create_graph`, its history continues from `edge`. Throws AutogradError if it has been
/// modified or freed; `what` and `index` name it in the message.
Tensor restore(const Node& node, const Saved& saved, const Edge& edge, std::string_view what, std::size_t index);

}  // namespace tenslet::detail
