// The losses. Cross-entropy over integer classes is a fused op with a backward op; the rest are composed of plain ops.
// None reads a value on the host: kernels check the classes and the probabilities.

#include "tenslet/nn/losses.h"

#include <memory>
#include <string>

#include "base/fail.h"
#include "core/call.h"
#include "layout/shape.h"
#include "ops/check_range.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/nn/dense.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/nn/dense_attributes.h"
#include "tenslet/reduction.h"

namespace tenslet::nn::functional {
namespace {

using namespace detail;

void check_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail<DTypeError>("{}: expected a floating input, got {}", op, dtype);
}

/// Checks the matrix and its classes, and returns the shape and dtype of the rows' losses.
TensorSpec row_losses(const ShapeContext& context) {
  const TensorSpec& logits = context.input(0);
  const TensorSpec& classes = context.input(1);
  check_floating(context.op(), logits.dtype);
  if (classes.dtype != DType::int64)
    fail<DTypeError>("{}: the kernel expects int64 classes, got {}", context.op(), classes.dtype);
  if (logits.shape.size() != 2 || classes.shape != Shape{logits.shape[0]}) {
    fail<ShapeError>("{}: the kernel expects a matrix and a class for each row, got shapes {} and {}", context.op(),
                     logits.shape, classes.shape);
  }
  return {computed_dtype(logits.dtype), classes.shape};
}

void cross_entropy_rule(ShapeContext& context) {
  const TensorSpec losses = row_losses(context);
  context.add_output(losses.dtype, losses.shape);
}

void cross_entropy_backward_rule(ShapeContext& context) {
  const TensorSpec losses = row_losses(context);
  const TensorSpec& gradient = context.input(2);
  if (gradient.shape != losses.shape)
    fail<ShapeError>("{}: expected a gradient of shape {}, got {}", context.op(), losses.shape, gradient.shape);
  if (gradient.dtype != losses.dtype)
    fail<DTypeError>("{}: expected a gradient of {}, got {}", context.op(), losses.dtype, gradient.dtype);
  context.add_output(context.input().dtype, context.input().shape);
}

constinit const OpDef cross_entropy_backward_op{"cross_entropy_backward", 3, cross_entropy_backward_rule};

void cross_entropy_gradient(GradientContext& context) {
  const auto& attributes = context.attributes<CrossEntropyAttributes>();
  const Tensor logits = context.input(0);
  if (!is_grad_enabled())
    return context.set(
        0, apply_one(cross_entropy_backward_op, attributes, list_of(logits, context.input(1), context.grad())));
  const Tensor classes = context.input(1).unsqueeze(1);
  // Both factors are cleared, since NaN in either would reach the other's gradient.
  const Tensor ignored = classes == attributes.ignore_index;
  const Tensor errors = softmax(where(ignored, 0, widened(logits))) - (classes == arange(logits.size(1)));
  context.set(0, errors * where(ignored, 0, context.grad().unsqueeze(1)));
}

constinit const OpDef cross_entropy_op{
    "cross_entropy", 2, cross_entropy_rule, cross_entropy_gradient, Keep::inputs, {.checks_values = true}};

/// Reduces the losses, with `divisor` for their count if it is given, and rounds them to the input's dtype.
Tensor reduced(Tensor losses, Reduction reduction, DType dtype, const std::optional<Tensor>& divisor = std::nullopt) {
  if (reduction == Reduction::sum) losses = sum(losses);
  if (reduction == Reduction::mean) losses = divisor ? sum(losses) / *divisor : mean(losses);
  return losses.astype(dtype);
}

/// An input and a target of one shape, in the dtype of the arithmetic.
struct Pair {
  Pair(std::string_view name, const Tensor& given_input, const Tensor& given_target)
      : op(name), dtype(promote(name, given_input.dtype(), given_target.dtype())) {
    check_floating(op, given_input.dtype());
    check_real(op, dtype);
    if (given_target.shape() != given_input.shape())
      fail<ShapeError>("{}: expected a target of the input's shape, {}, got {}", op, given_input.shape(),
                       given_target.shape());
    input = given_input.astype(computed_dtype(dtype));
    target = given_target.astype(computed_dtype(dtype));
  }

  Tensor weighted(Tensor losses, const std::optional<Tensor>& weight) const {
    if (!weight) return losses;
    if (!broadcasts_to(weight->shape(), input.shape()))
      fail<ShapeError>("{}: cannot broadcast weights of shape {} to {}", op, weight->shape(), input.shape());
    return std::move(losses) * *weight;
  }

  std::string_view op;
  DType dtype;
  Tensor input;
  Tensor target;
};

/// `losses * shares`, except that an infinite loss with a weight of zero gives 0, not NaN.
Tensor shared_out(const Tensor& losses, const Tensor& shares) {
  return where(isinf(losses) & (shares == 0), 0, losses) * shares;
}

/// An input as a matrix with a row for each position and a column for each class.
struct ClassRows {
  ClassRows(std::string_view name, const Tensor& input, const std::optional<Tensor>& class_weights)
      : op(name), positions(input.shape()) {
    check_floating(op, input.dtype());
    if (input.ndim() == 0) fail<ShapeError>("{}: expected an axis of classes, got none", op);
    const std::int64_t axis = std::min<std::int64_t>(input.ndim() - 1, 1);
    positions.erase(positions.begin() + axis);
    rows = arranged(input);
    if (!class_weights) return;
    if (class_weights->shape() != Shape{rows.size(1)})
      fail<ShapeError>("{}: expected a weight for each of {} classes, got shape {}", op, rows.size(1),
                       class_weights->shape());
    weights = class_weights->astype(computed_dtype(input.dtype()));
  }

  static Tensor arranged(const Tensor& x) {
    return x.ndim() == 2 ? x : stacked(x.ndim() == 1 ? x : moveaxis(x, 1, -1));
  }

  Tensor classes_of(const Tensor& target) const {
    if (!is_integer(target.dtype())) fail<DTypeError>("{}: expected integer classes, got {}", op, target.dtype());
    if (target.shape() != positions)
      fail<ShapeError>("{}: expected classes of shape {}, got {}", op, positions, target.shape());
    const Tensor classes = target.ndim() == 0 && target.device() == Device() ? target.to(rows.device()) : target;
    // Without the bound, a huge class could wrap round to the ignored one.
    return (classes.dtype() == DType::uint64 ? minimum(classes, INT64_MAX) : classes).astype(DType::int64).flatten();
  }

  /// The negative log-probability of every class in each row, times the class's weight.
  Tensor class_losses(const Tensor& logits) const {
    const Tensor losses = -log_softmax(widened(logits));
    return weights ? shared_out(losses, *weights) : losses;
  }

  /// Weights each row's loss by its class, adds the label smoothing term `spread` to the rows that are not ignored,
  /// and reduces.
  Tensor finish(Tensor losses, const Tensor& classes, const Tensor& counts, Reduction reduction,
                const std::optional<Tensor>& spread = std::nullopt) const {
    const Tensor shares = weights ? where(counts, take(*weights, where(counts, classes, 0)), 0) : counts;
    if (weights) losses = shared_out(losses, shares);
    if (spread) losses = std::move(losses) + where(counts, *spread, 0);
    return reduced(losses.view(positions), reduction, rows.dtype(), sum(shares));
  }

  std::string_view op;
  Shape positions;
  Tensor rows;
  std::optional<Tensor> weights;
};

/// Binary cross-entropy, with its logarithms clamped at -100. The gradient is PyTorch's `(x - target) / (x (1 - x))`,
/// with a floor under the divisor. Differentiating the clamped logarithms instead would overflow for a subnormal
/// probability, and give 0 for a prediction that is certain and wrong.
class BinaryLosses : public Function {
 public:
  /// The gradient has to be finite in the dtype of the probabilities.
  explicit BinaryLosses(DType dtype) : least_variance_(dtype == DType::float16 ? 0x1p-14F : 1e-12F) {}

  std::string name() const override { return "binary_cross_entropy"; }

  TensorList forward(FunctionContext& context, const TensorList& inputs) override {
    context.save_for_backward(inputs);
    const Tensor& x = inputs[0];
    const Tensor& target = inputs[1];
    return {(target - 1) * log_no(x) - target * log_yes(x)};
  }

  TensorList backward(const FunctionContext& context, const TensorList& grad_outputs) override {
    const Tensor& x = context.saved_tensors()[0];
    const Tensor& target = context.saved_tensors()[1];
    const Tensor& grad = grad_outputs[0];
    return {context.needs_input_grad(0) ? grad * (x - target) / maximum(x * (1 - x), least_variance_) : Tensor(),
            context.needs_input_grad(1) ? grad * (log_no(x) - log_yes(x)) : Tensor()};
  }

 private:
  static constexpr double least_log = -100;

  // The logarithm never sees 0, where its gradient would be infinite and turn that of the bound into NaN.
  static Tensor log_yes(const Tensor& x) {
    return where(x == 0, least_log, maximum(log(where(x == 0, 1, x)), least_log));
  }
  static Tensor log_no(const Tensor& x) { return where(x == 1, least_log, log1p(-where(x == 1, 0, x))); }

  float least_variance_;
};

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const Pair pair("mse_loss", input, target);
  return reduced(square(pair.input - pair.target), options.reduction, pair.dtype);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const Pair pair("l1_loss", input, target);
  return reduced(abs(pair.input - pair.target), options.reduction, pair.dtype);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  if (!(options.delta > 0)) fail<ArgumentError>("huber_loss: expected a positive delta, got {}", options.delta);
  const Pair pair("huber_loss", input, target);
  const Tensor difference = pair.input - pair.target;
  const Tensor near = clip(difference, -options.delta, options.delta);
  return reduced((difference - near * 0.5) * near, options.reduction, pair.dtype);
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    fail<ArgumentError>("cross_entropy: expected a label_smoothing from 0 to 1, got {}", smoothing);
  const ClassRows logits("cross_entropy", input, options.weight);
  const double even_share = smoothing / static_cast<double>(logits.rows.size(1));
  if (is_floating(target.dtype())) {
    if (target.shape() != input.shape()) {
      fail<ShapeError>("cross_entropy: expected probabilities of shape {}, or integer classes, got {} of shape {}",
                       input.shape(), target.dtype(), target.shape());
    }
    const Tensor shares = widened(ClassRows::arranged(target)) * (1 - smoothing) + even_share;
    const Tensor losses = sum(shared_out(logits.class_losses(logits.rows), shares), 1);
    return reduced(losses.view(logits.positions), options.reduction, input.dtype());
  }
  register_dense();
  const Tensor classes = logits.classes_of(target);
  const Tensor counts = classes != options.ignore_index;
  Tensor losses =
      apply_one(cross_entropy_op, CrossEntropyAttributes{options.ignore_index}, list_of(logits.rows, classes));
  if (smoothing == 0) return logits.finish(std::move(losses), classes, counts, options.reduction);
  return logits.finish(std::move(losses) * (1 - smoothing), classes, counts, options.reduction,
                       sum(logits.class_losses(where(counts.unsqueeze(1), logits.rows, 0)), 1) * even_share);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  const ClassRows logs("nll_loss", input, options.weight);
  const Tensor classes = logs.classes_of(target);
  const Tensor counts = classes != options.ignore_index;
  const Tensor columns = checked_positions("nll_loss", where(counts, classes, 0).unsqueeze(1), logs.rows.size(1));
  const Tensor picked =
      Selector{{.axes = {1}, .position = std::nullopt, .caller = "nll_loss"}, {columns}}.read(logs.rows);
  return logs.finish(where(counts, -widened(picked.squeeze(1)), 0), classes, counts, options.reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options) {
  const Pair pair("binary_cross_entropy", input, target);
  const Tensor x = checked_range(
      pair.input,
      {.high = 1,
       .message = "binary_cross_entropy: expected probabilities from 0 to 1, got {}; there is a form for logits"});
  const Tensor losses = apply_function(std::make_shared<BinaryLosses>(input.dtype()), {x, pair.target})[0];
  return reduced(pair.weighted(losses, options.weight), options.reduction, pair.dtype);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  const Pair pair("binary_cross_entropy_with_logits", input, target);
  Tensor losses =
      pair.weighted(softplus(-pair.input) * pair.target, options.pos_weight) + softplus(pair.input) * (1 - pair.target);
  return reduced(pair.weighted(std::move(losses), options.weight), options.reduction, pair.dtype);
}

}  // namespace tenslet::nn::functional

void tenslet::detail::register_loss_ops(KernelRegistry& registry) {
  registry.add(nn::functional::cross_entropy_op);
  registry.add(nn::functional::cross_entropy_backward_op);
}
