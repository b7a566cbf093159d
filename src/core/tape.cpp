#include "core/tape.h"

#include <algorithm>

#include "base/fail.h"
#include "tenslet/autograd.h"

namespace tenslet::detail {
namespace {

/// While one node is being destroyed, the nodes that it leads to wait here, so that a long chain does not recurse.
/// The list runs through the nodes, since memory may have run out.
thread_local constinit std::shared_ptr<Node>* doomed_nodes = nullptr;

bool keeps_input(const Node& node, std::size_t index) {
  switch (node.op->keep) {
    case Keep::inputs:
    case Keep::inputs_and_outputs: return true;
    case Keep::discrete_inputs: return !is_inexact(node.inputs[index].spec.dtype);
    case Keep::other_inputs:
      return std::ranges::any_of(
          node.inputs, [&](const Node::Input& other) { return &other != &node.inputs[index] && other.edge.node; });
    default: return false;
  }
}

void add_output(const std::shared_ptr<Node>& node, const Tensor& tensor) {
  Node::Output& output = node->outputs.emplace_back(tensor);
  if (!is_inexact(tensor.dtype())) return;
  TensorImpl& impl = impl_of(tensor);
  impl.grad = std::make_shared<GradState>(Edge{node, node->outputs.size() - 1});
  impl.is_cut_off = false;
  output.holder = impl.grad;
}

bool is_due_for_renewal(const TensorImpl& impl) {
  return is_stale(impl) && is_inexact(impl.raw.dtype) && !impl.is_cut_off;
}

/// Using a view only reads it, so several threads may be here at once.
void renew(const Tensor& view) {
  const Untraced untraced;
  const NoGrad restores_mode;
  grad_enabled = true;
  const Tensor fresh = taken_again(view);
  std::shared_ptr<GradState>& state = impl_of(fresh).grad;
  state->edge.node->outputs[0].id = view.id();
  TensorImpl& impl = impl_of(view);
  const std::lock_guard lock(impl.storage->lock);
  if (!is_stale(impl)) return;
  std::swap(impl.grad, state);
  impl.epoch.store(impl_of(impl.base).epoch, std::memory_order_release);
}

}  // namespace

thread_local constinit bool grad_enabled = true;

Node::Node(const OpDef* definition, const Attributes& settings) : op(definition), attributes(settings) {
  static std::atomic<std::uint64_t> last_sequence = 0;
  sequence = last_sequence.fetch_add(1, std::memory_order_relaxed);
}

Node::~Node() {
  std::shared_ptr<Node> first;
  const bool outermost = doomed_nodes == nullptr;
  if (outermost) doomed_nodes = &first;
  for (Input& input : inputs) {
    std::shared_ptr<Node> source = std::move(input.edge.node);
    if (source.use_count() != 1) continue;
    source->next_doomed = std::move(*doomed_nodes);
    *doomed_nodes = std::move(source);
  }
  if (!outermost) return;
  while (first) {
    const std::shared_ptr<Node> next = std::move(first);
    first = std::move(next->next_doomed);
  }
  doomed_nodes = nullptr;
}

void Node::release() {
  for (Input& input : inputs) input.saved.release();
  for (Output& output : outputs) output.saved.release();
  if (extension) extension->release();
  released = true;
}

const std::shared_ptr<GradState>& grad_state(const Tensor& tensor) {
  if (is_due_for_renewal(impl_of(tensor))) renew(tensor);
  return impl_of(tensor).grad;
}

bool must_record(std::string_view op, std::span<const Tensor> inputs) {
  if (!grad_enabled) return false;
  bool needed = false;
  for (const Tensor& input : inputs) {
    const TensorImpl& impl = impl_of(input);
    if (is_stale(impl) && is_inexact(impl.raw.dtype)) {
      if (impl.is_cut_off) {
        fail<AutogradError>(
            "{}: a view of shape {} was taken under no_grad, and its base has had a recorded write since; take the "
            "view again, or detach it",
            op, impl.raw.shape);
      }
      renew(input);
    }
    needed = needed || impl.grad;
  }
  return needed;
}

std::shared_ptr<Node> record(const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs,
                             std::span<const Tensor> outputs) {
  if (active_tracer != nullptr) active_tracer->abandon("records gradients");
  auto node = std::make_shared<Node>(&op, attributes);
  for (const Tensor& tensor : inputs) {
    Node::Input& input = node->inputs.emplace_back(tensor);
    if (const auto& state = grad_state(tensor)) input.edge = state->edge;
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (keeps_input(*node, index)) node->inputs[index].saved.keep(inputs[index]);
  }
  for (const Tensor& tensor : outputs) {
    add_output(node, tensor);
    if (op.keep == Keep::outputs || op.keep == Keep::inputs_and_outputs) node->outputs.back().saved.keep(tensor);
  }
  return node;
}

Tensor restore(const Node& node, const Saved& saved, const Edge& edge, std::string_view what, std::size_t index) {
  if (!saved.original().defined()) {
    if (node.released) {
      fail<AutogradError>("{}: its saved values were freed by an earlier backward pass; pass retain_graph to that one",
                          node.name());
    }
    fail<AutogradError>("{}: the gradient reads {} {}, which the op does not keep", node.name(), what, index);
  }
  Tensor value = saved.value();
  if (!value.defined()) {
    fail<AutogradError>(
        "{}: {} {} (shape {}) was changed after it was saved for the gradient; it was at version {} and is at {}",
        node.name(), what, index, saved.original().shape(), saved.version(), saved.original().version());
  }
  if (!grad_enabled || !edge.node || !is_inexact(value.dtype())) return value;
  value = value.detach();
  impl_of(value).grad = std::make_shared<GradState>(edge);
  impl_of(value).id = edge.node->outputs[edge.output].id;
  return value;
}

}  // namespace tenslet::detail

namespace tenslet {

using detail::fail;
using detail::impl_of;

bool is_grad_enabled() { return detail::grad_enabled; }
bool set_grad_enabled(bool enabled) { return std::exchange(detail::grad_enabled, enabled); }

Tensor GradientContext::input(std::size_t index) const {
  const detail::Node::Input& input = (*node_)->inputs[index];
  return detail::restore(**node_, input.saved, input.edge, "input", index);
}

Tensor GradientContext::output(std::size_t index) const {
  return detail::restore(**node_, (*node_)->outputs[index].saved, {*node_, index}, "output", index);
}

const TensorSpec& GradientContext::input_spec(std::size_t index) const { return (*node_)->inputs[index].spec; }
const Attributes& GradientContext::all_attributes() const { return (*node_)->attributes; }

bool Tensor::requires_grad() const { return detail::is_due_for_renewal(impl_of(*this)) || impl_->grad != nullptr; }

bool Tensor::is_leaf() const {
  return !detail::is_due_for_renewal(impl_of(*this)) && (!impl_->grad || impl_->grad->edge.node->op == nullptr);
}

Tensor& Tensor::set_requires_grad(bool requires_grad) {
  if (requires_grad == this->requires_grad()) return *this;
  if (!requires_grad) {
    if (!is_leaf()) fail<AutogradError>("requires_grad: cannot switch it off for the result of an op; use detach");
    impl_->grad = nullptr;
    return *this;
  }
  if (!is_inexact(dtype())) fail<DTypeError>("requires_grad: expected a floating or complex dtype, got {}", dtype());
  // A leaf starts a history of its own, so a view becomes a root.
  if (impl_->base.defined()) {
    impl_->owned_storage = detail::StorageRef(*impl_->storage);
    impl_->base = Tensor();
  }
  detail::add_output(std::make_shared<detail::Node>(nullptr, Attributes()), *this);
  return *this;
}

std::optional<Tensor> Tensor::grad() const {
  if (detail::active_tracer != nullptr) detail::active_tracer->abandon("reads a gradient");
  if (!requires_grad()) return std::nullopt;
  detail::GradState& state = *detail::grad_state(*this);
  const std::lock_guard lock(state.mutex);
  return state.accumulated.defined() ? std::optional(state.accumulated) : std::nullopt;
}

void Tensor::set_grad(std::optional<Tensor> grad) {
  if (detail::active_tracer != nullptr) detail::active_tracer->abandon("sets a gradient");
  if (!requires_grad()) {
    if (grad) fail<AutogradError>("grad: cannot set the gradient of a tensor that does not require one");
    return;
  }
  if (grad && grad->shape() != shape()) fail<ShapeError>("grad: expected shape {}, got {}", shape(), grad->shape());
  if (grad && grad->dtype() != dtype()) fail<DTypeError>("grad: expected {}, got {}", dtype(), grad->dtype());
  if (grad && grad->device() != device())
    fail<ArgumentError>("grad: expected the device {}, got {}", to_string(device()), to_string(grad->device()));
  if (grad && detail::same_tensor(detail::root_of(*grad), *this))
    fail<AutogradError>("grad: a tensor cannot be its own gradient");
  // The old gradient is dropped after the lock is: freeing borrowed memory can run the user's code.
  Tensor other = std::move(grad).value_or(Tensor());
  detail::GradState& state = *detail::grad_state(*this);
  const std::lock_guard lock(state.mutex);
  std::swap(state.accumulated, other);
}

}  // namespace tenslet
