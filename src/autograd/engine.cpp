// The backward pass of reverse-mode automatic differentiation. It takes output tensors, walks the tape that `apply`
// recorded in reverse topological order, and calls each op's gradient rule (its vector-Jacobian product). `backward`
// adds the results to the tensors' gradients, and `grad` returns them. The rules are written in public ops, so the pass
// can itself be recorded, which gives higher derivatives.
//
// In this folder, function.cpp adds user-defined functions, and inspection.cpp reads and draws the tape.

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/interruption.h"
#include "core/tape.h"
#include "core/transfer.h"
#include "layout/shape.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/reduction.h"
#include "tenslet/unary.h"

namespace tenslet::detail {
namespace {

/// Sums a gradient over the axes along which its input was broadcast, and gives it the input's dtype and device.
Tensor fit_gradient(const Node& node, std::size_t input, Tensor gradient) {
  const TensorSpec& spec = node.inputs[input].spec;
  const Device device = node.inputs[input].device;
  if (!gradient.defined()) return zeros(spec.shape, spec.dtype, device);
  if (is_complex(gradient.dtype()) && !is_complex(spec.dtype)) gradient = real(gradient);
  if (gradient.shape() != spec.shape) {
    if (!broadcasts_to(spec.shape, gradient.shape())) {
      fail<AutogradError>("{}: expected a gradient of shape {} for input {}, got {}", node.name(), spec.shape, input,
                          gradient.shape());
    }
    const std::size_t missing = gradient.shape().size() - spec.shape.size();
    Axes axes;
    for (std::size_t axis = 0; axis < gradient.shape().size(); ++axis) {
      if (axis < missing || spec.shape[axis - missing] == 1) axes.push_back(static_cast<std::int64_t>(axis));
    }
    gradient = sum(gradient, axes).reshape(spec.shape);
  }
  if (device_of(gradient) != device) return converted(gradient, spec.dtype, device);
  return gradient.dtype() == spec.dtype ? std::move(gradient) : gradient.astype(spec.dtype);
}

void accumulate(Tensor& total, Tensor gradient) {
  total = total.defined() ? add(std::move(total), std::move(gradient)) : std::move(gradient);
}

/// Returns a gradient that the user can safely write to, copying it if it is broadcast or shares its storage.
Tensor owned(Tensor gradient) {
  const bool is_own =
      is_exclusive(gradient) && dense_strides(gradient.shape(), gradient.strides()) == gradient.strides();
  return is_own ? std::move(gradient) : gradient.copy();
}

/// Links a constant gradient to the inputs on the tape, so that differentiating it gives zeros and not an error.
constinit const OpDef constant_op{
    .name = "constant", .input_count = OpDef::variadic, .gradient = [](GradientContext& /*context*/) {}};

/// One run over the part of the graph that leads to some outputs.
class BackwardPass final : GradientSums {
 public:
  BackwardPass(std::string_view op, const TensorList& outputs, const GradOptions& options)
      : op_(op), retain_graph_(options.retain_graph || options.create_graph), allow_unused_(options.allow_unused) {
    const TensorList& seeds = options.grad_outputs;
    if (!seeds.empty() && seeds.size() != outputs.size()) {
      fail<ArgumentError>("{}: expected {} starting gradients, got {}", op, outputs.size(), seeds.size());
    }
    find_tasks(outputs);
    set_grad_enabled(options.create_graph);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (!outputs[index].requires_grad()) continue;
      accumulate(sum_at(grad_state(outputs[index])->edge),
                 seed(outputs[index], seeds.empty() ? nullptr : &seeds[index]));
    }
  }

  /// Adds to the gradient of every tensor that the program still references. If anything throws, none is changed.
  void accumulate_into_holders() {
    fills_holders_ = true;
    for (Task& task : tasks_) task.runs = true;
    std::vector<std::pair<std::shared_ptr<GradState>, Tensor>> results;
    run([&](const Task& task, std::size_t output) {
      if (auto holder = task.node->outputs[output].holder.lock())
        results.emplace_back(std::move(holder), task.gradients[output]);
    });
    for (auto& [holder, gradient] : results) add_to(*holder, std::move(gradient));
  }

  /// Returns the gradients at `inputs`, running only the nodes between them and the outputs.
  TensorList collect(const TensorList& inputs) {
    std::vector<Edge> edges;
    for (const Tensor& input : inputs) {
      if (!input.requires_grad()) fail<AutogradError>("{}: input {} does not require gradients", op_, edges.size());
      const Edge& edge = edges.emplace_back(grad_state(input)->edge);
      if (Task* const task = find(edge.node.get())) {
        task->wanted = true;
      } else if (!allow_unused_) {
        fail<AutogradError>("{}: the outputs do not depend on input {}; set allow_unused to get zeros", op_,
                            edges.size() - 1);
      }
    }
    for (Task& task : tasks_) {
      task.runs = std::ranges::any_of(task.node->inputs, [&](const Node::Input& input) { return needs(input.edge); });
    }
    run([](const Task& /*task*/, std::size_t /*output*/) {});

    TensorList results;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const bool reached = find(edges[index].node.get()) != nullptr && sum_at(edges[index]).defined();
      results.push_back(reached ? sum_at(edges[index]) : zeros_like(inputs[index]));
    }
    tasks_.clear();
    for (Tensor& result : results) {
      result = owned(std::move(result));
      if (grad_enabled && !result.requires_grad()) record(constant_op, {}, inputs, {&result, 1});
    }
    return results;
  }

 private:
  struct Task {
    std::shared_ptr<Node> node;
    /// The gradient accumulated so far for each output.
    SmallVector<Tensor, 1> gradients = {};
    /// The caller asked for a gradient at one of the outputs.
    bool wanted = false;
    /// The gradient of one of the inputs is needed.
    bool runs = false;
  };

  /// Restores the thread's recording state when the pass ends.
  struct GradMode {
    ~GradMode() { set_grad_enabled(previous); }
    bool previous = is_grad_enabled();
  };

  /// Collects every node that the outputs depend on, in topological order, with a max-heap on the nodes' sequence
  /// numbers. A node is older than all its consumers, so its duplicates reach the top of the heap together.
  void find_tasks(const TensorList& outputs) {
    must_record(op_, outputs);
    SmallVector<const std::shared_ptr<Node>*, 16> frontier;
    for (const Tensor& output : outputs) {
      if (output.requires_grad()) {
        frontier.push_back(&grad_state(output)->edge.node);
      } else if (!allow_unused_) {
        fail<AutogradError>("{}: the output was not computed from a tensor that requires gradients", op_);
      }
    }
    tasks_.reserve(8);
    const auto older = [](const auto* left, const auto* right) { return (*left)->sequence < (*right)->sequence; };
    std::make_heap(frontier.begin(), frontier.end(), older);
    while (!frontier.empty()) {
      std::pop_heap(frontier.begin(), frontier.end(), older);
      const std::shared_ptr<Node>& node = *frontier.back();
      frontier.pop_back();
      if (!tasks_.empty() && tasks_.back().node == node) continue;
      tasks_.push_back({node});
      tasks_.back().gradients.resize(node->outputs.size());
      for (const Node::Input& input : node->inputs) {
        if (!input.edge.node) continue;
        frontier.push_back(&input.edge.node);
        std::push_heap(frontier.begin(), frontier.end(), older);
      }
    }
    std::ranges::reverse(tasks_);
  }

  Task* find(const Node* node) {
    const auto found =
        std::ranges::lower_bound(tasks_, node->sequence, {}, [](const Task& task) { return task.node->sequence; });
    return found != tasks_.end() && found->node.get() == node ? &*found : nullptr;
  }

  Tensor& sum_at(const Edge& edge) override { return find(edge.node.get())->gradients[edge.output]; }

  bool is_observed(const Edge& edge) override {
    return fills_holders_ ? !edge.node->outputs[edge.output].holder.expired() : find(edge.node.get())->wanted;
  }

  bool needs(const Edge& edge) {
    if (!edge.node) return false;
    const Task& task = *find(edge.node.get());
    return task.wanted || task.runs;
  }

  Tensor seed(const Tensor& output, const Tensor* given) const {
    if (given == nullptr) return ones_like(output);
    if (given->shape() != output.shape()) {
      fail<ShapeError>("{}: expected a starting gradient of shape {}, got {}", op_, output.shape(), given->shape());
    }
    return converted(*given, output.dtype(), output.device());
  }

  /// Runs the tasks in reverse topological order, and calls `arrived` for each gradient once it is fully summed.
  template <class Callback>
  void run(Callback arrived) {
    for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
      check_interruption();
      bool reached = false;
      for (std::size_t output = 0; output < task->gradients.size(); ++output) {
        if (!task->gradients[output].defined()) continue;
        arrived(*task, output);
        reached = true;
      }
      if (reached && task->runs && task->node->op != nullptr) propagate(*task);
      if (!task->wanted) task->gradients.clear();
    }
  }

  void propagate(Task& task) {
    Node& node = *task.node;
    if (node.op->gradient == nullptr) fail<AutogradError>("{}: the op has no gradient", node.name());
    for (std::size_t output = 0; output < task.gradients.size(); ++output) {
      const TensorSpec& spec = node.outputs[output].spec;
      if (!task.gradients[output].defined())
        task.gradients[output] = zeros(spec.shape, spec.dtype, node.outputs[output].device);
    }
    SmallVector<bool, 8> needed;
    for (const Node::Input& input : node.inputs) needed.push_back(needs(input.edge));
    TensorList input_gradients;
    input_gradients.resize(node.inputs.size());

    PassContext context(GradientAccess::make(task.node, task.gradients, needed, input_gradients), *this);
    const DeviceScope scope(node.outputs[0].device);
    node.op->gradient(context);
    if (!retain_graph_) node.release();
    if (!task.wanted) task.gradients.clear();
    if (context.has_added) return;
    for (std::size_t input = 0; input < needed.size(); ++input) {
      if (needed[input])
        accumulate(sum_at(node.inputs[input].edge), fit_gradient(node, input, std::move(input_gradients[input])));
    }
  }

  /// Adds outside the lock, since a long kernel releases Python's GIL, which lets other threads reach this mutex.
  static void add_to(GradState& holder, Tensor gradient) {
    while (true) {
      Tensor earlier;
      gradient = owned(std::move(gradient));
      {
        const std::lock_guard lock(holder.mutex);
        if (!holder.accumulated.defined()) return std::swap(holder.accumulated, gradient);
        std::swap(holder.accumulated, earlier);
      }
      gradient = add(std::move(earlier), std::move(gradient));
    }
  }

  std::string_view op_;
  bool retain_graph_;
  bool allow_unused_;
  bool fills_holders_ = false;
  GradMode grad_mode_;
  /// From the oldest node to the newest.
  std::vector<Task> tasks_;
};

}  // namespace
}  // namespace tenslet::detail

namespace tenslet {

void Tensor::backward(const BackwardOptions& options) const {
  detail::BackwardPass("backward", {*this}, {{}, options.retain_graph, options.create_graph}).accumulate_into_holders();
}

void Tensor::backward_from(const Tensor& gradient, const BackwardOptions& options) const {
  detail::BackwardPass("backward", {*this}, {{gradient}, options.retain_graph, options.create_graph})
      .accumulate_into_holders();
}

TensorList grad(const TensorList& outputs, const TensorList& inputs, const GradOptions& options) {
  return detail::BackwardPass("grad", outputs, options).collect(inputs);
}

}  // namespace tenslet
