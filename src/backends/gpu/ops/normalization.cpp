// Channel and layer normalisation.

#include "backends/gpu/ops/folds.h"
#include "backends/gpu/ops/kernel_table.h"
#include "backends/gpu/ops/map.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "tenslet/nn/normalization_attributes.h"

namespace tenslet::detail::gpu {
namespace {

using Role = LineOperand::Role;
using Split = LineOptions::Split;

constexpr double zero = 0;
constexpr double one = 1;

DeviceOperand weight_or_one(const GpuCall& call, bool has_weight, std::size_t index) {
  return has_weight ? call.input(index) : number_operand(one);
}

DeviceOperand bias_or_zero(const GpuCall& call, bool has_bias) {
  return has_bias ? call.input(call.input_count() - 1) : number_operand(zero);
}

/// For the backward ops: an empty input leaves the parameters' gradients zero.
bool clears_for_empty_input(const GpuCall& call) {
  if (call.input().size() > 0) return false;
  fill(call.output(1), 0);
  fill(call.output(2), 0);
  return true;
}

/// Views the operands of a channel op with the axes [sample, group, channel of the group, ...].
class Channels {
 public:
  static constexpr std::size_t sample_axis = 0;
  static constexpr std::size_t member_axis = 2;

  Channels(const GpuCall& call, const TensorSpec& moments)
      : rank_(call.input().shape.size() + 1),
        groups_(moments.shape.back()),
        members_(call.input().shape[1] / groups_),
        is_per_sample_(moments.shape.size() == 2) {
    if (rank_ > max_rank)
      fail<ShapeError>("{}: expected fewer than {} axes on a GPU, got shape {}", call.op(), max_rank,
                       call.input().shape);
  }

  bool is_per_sample() const { return is_per_sample_; }
  std::int64_t members() const { return members_; }

  /// The axes of one channel, and of one set of moments.
  AxisMask line_axes() const { return AxisMask().set().set(sample_axis, !is_per_sample_).reset(1).reset(member_axis); }
  AxisMask set_axes() const { return line_axes().set(member_axis); }

  /// For a tensor whose second axis is the channels.
  DeviceOperand of_elements(DeviceOperand operand) const {
    operand.shape[1] = members_;
    operand.shape.insert(operand.shape.begin() + 1, groups_);
    operand.strides.insert(operand.strides.begin() + 1, operand.strides[1] * members_);
    return padded(std::move(operand));
  }

  DeviceOperand of_channels(const DeviceOperand& operand) const {
    return operand.shape.empty() ? operand : of_elements(with_samples(operand));
  }

  DeviceOperand of_sets(const DeviceOperand& operand) const { return padded(with_samples(operand)); }

 private:
  static DeviceOperand with_samples(const DeviceOperand& operand) {
    return with_axes_restored(operand, AxisMask().set(sample_axis), 2);
  }

  DeviceOperand padded(DeviceOperand operand) const {
    while (operand.shape.size() < rank_) {
      operand.shape.push_back(1);
      operand.strides.push_back(0);
    }
    return operand;
  }

  std::size_t rank_;
  std::int64_t groups_;
  std::int64_t members_;
  bool is_per_sample_;
};

void channel_moments(const GpuCall& call) {
  const Channels channels(call, call.output());
  const DeviceOperand x = channels.of_elements(call.input());
  const auto count = static_cast<double>(masked_size(x.shape, channels.set_axes()));
  fold(
      x, channels.set_axes(), {Fold::moments, call.output().dtype, count},
      std::array{channels.of_sets(call.output(0)), channels.of_sets(call.output(1)), channels.of_sets(call.output(2))});
}

/// One call of "channel_norm" or of its backward op.
class ChannelNorm {
 public:
  explicit ChannelNorm(const GpuCall& call)
      : call_(call),
        attributes_(call.attributes<ChannelNormAttributes>()),
        channels_(call, call.input(1)),
        folding_{Fold::pair_of_sums, computed_dtype(call.input().dtype)},
        weight_(channels_.of_channels(weight_or_one(call, attributes_.has_weight, attributes_.first_parameter()))) {}

  void forward() const {
    const Lines lines =
        lines_with({input(named<"weight">, weight_),
                    input(named<"bias">, channels_.of_channels(bias_or_zero(call_, attributes_.has_bias))),
                    output(named<"y">, channels_.of_elements(call_.output()))},
                   Split::nothing);
    Launch launch = launch_of(lines, "normalize.cl", "channel_norm");
    lines.run(launch);
  }

  void backward() const {
    const Sums parameters{channels_.of_channels(call_.output(1)), channels_.of_channels(call_.output(2))};
    if (!channels_.is_per_sample()) {
      sum_lines(parameters);
      return propagate_lines(parameters);
    }
    const Shape shape{call_.input().shape[0], call_.input().shape[1]};
    const Temporary products(call_.gpu(), folding_.dtype, shape);
    const Temporary totals(call_.gpu(), folding_.dtype, shape);
    const Sums lines{channels_.of_elements(products), channels_.of_elements(totals)};
    sum_lines(lines);
    sum_over(Channels::sample_axis, lines, number_operand(one), parameters);
    propagate_lines(lines);
  }

 private:
  /// Of the gradient times the standardised input, and of the gradient.
  struct Sums {
    DeviceOperand products;
    DeviceOperand totals;
  };

  LineOperand input(const LineNames& names, const DeviceOperand& tensor) const {
    return {&names, tensor, folding_.dtype};
  }

  LineOperand output(const LineNames& names, const DeviceOperand& tensor) const {
    return {&names, tensor, folding_.dtype, Role::output};
  }

  LineOperand gradient() const {
    return input(named<"gradient">, channels_.of_elements(call_.input(call_.input_count() - 1)));
  }

  /// The input's channels, with its moments and some more operands.
  Lines lines_with(std::initializer_list<LineOperand> more, Split split) const {
    LineOperands operands{input(named<"x">, channels_.of_elements(call_.input())),
                          input(named<"means">, channels_.of_sets(call_.input(1))),
                          input(named<"spreads">, channels_.of_sets(call_.input(2)))};
    if (attributes_.own_moments) operands.push_back(input(named<"residuals">, channels_.of_sets(call_.input(3))));
    for (const LineOperand& operand : more) operands.push_back(operand);
    return {call_.gpu(), std::move(operands), channels_.line_axes(), {.split = split, .packs_lines = true}};
  }

  Launch launch_of(const Lines& lines, Name file, Name kernel) const {
    Launch launch = launch_for(lines, folding_, file, kernel);
    launch.constant("OWN_MOMENTS", attributes_.own_moments).number("eps", attributes_.eps, folding_.dtype);
    return launch;
  }

  void sum_lines(const Sums& sums) const {
    const Lines lines = lines_with(
        {gradient(), output(named<"result0">, sums.products), output(named<"result1">, sums.totals)}, Split::a_launch);
    Launch launch = launch_of(lines, "gradient_sums.cl", "channel_gradient_sums");
    run_fold(call_.gpu(), lines, folding_, launch);
  }

  void sum_over(std::size_t axis, const Sums& terms, const DeviceOperand& weight, const Sums& sums) const {
    const Lines lines(
        call_.gpu(),
        {input(named<"products">, terms.products), input(named<"totals">, terms.totals), input(named<"weight">, weight),
         output(named<"result0">, sums.products), output(named<"result1">, sums.totals)},
        AxisMask().set(axis), {.batch_values = 4});
    Launch launch = launch_for(lines, folding_, "gradient_sums.cl", "sum_channel_sums");
    run_fold(call_.gpu(), lines, folding_, launch);
  }

  /// Finds the input's gradient from the sums over each line.
  void propagate_lines(const Sums& lines) const {
    if (channels_.members() == 1 || !attributes_.own_moments) return propagate_sets(lines, false);
    const Temporary products(call_.gpu(), folding_.dtype, call_.input(1).shape);
    const Temporary totals(call_.gpu(), folding_.dtype, call_.input(1).shape);
    const Sums sets{channels_.of_sets(products), channels_.of_sets(totals)};
    sum_over(Channels::member_axis, lines, weight_, sets);
    propagate_sets(sets, true);
  }

  void propagate_sets(const Sums& sets, bool are_weighted) const {
    const Lines lines =
        lines_with({gradient(), input(named<"weight">, weight_), input(named<"products">, sets.products),
                    input(named<"totals">, sets.totals), output(named<"y">, channels_.of_elements(call_.output()))},
                   Split::nothing);
    Launch launch = launch_of(lines, "normalize.cl", "channel_norm_backward");
    launch.number("set_size", call_.input().size() / call_.input(1).size(), folding_.dtype);
    lines.run(launch.index("are_weighted", are_weighted));
  }

  const GpuCall& call_;
  const ChannelNormAttributes& attributes_;
  Channels channels_;
  Folding folding_;
  DeviceOperand weight_;
};

void channel_norm(const GpuCall& call) { ChannelNorm(call).forward(); }

void channel_norm_backward(const GpuCall& call) {
  if (!clears_for_empty_input(call)) ChannelNorm(call).backward();
}

AxisMask layer_axes(const GpuCall& call) {
  const auto count = static_cast<std::size_t>(call.attributes<LayerNormAttributes>().axis_count);
  return AxisMask().set() << (call.input().shape.size() - count);
}

/// Runs a kernel that gives each layer to one team. It gets the input, the weight and the first output, and some more.
void run_layers(const GpuCall& call, Name kernel, std::initializer_list<LineOperand> more) {
  const auto& attributes = call.attributes<LayerNormAttributes>();
  const DType dtype = computed_dtype(call.input().dtype);
  LineOperands operands{{&named<"x">, call.input(), dtype},
                        {&named<"weight">, weight_or_one(call, attributes.has_weight, 1), dtype},
                        {&named<"y">, call.output(), dtype, Role::output}};
  for (const LineOperand& operand : more) operands.push_back(operand);
  const Lines lines(call.gpu(), std::move(operands), layer_axes(call), {.split = Split::impossible, .holds = true});
  const auto size = static_cast<double>(masked_size(call.input().shape, layer_axes(call)));
  Launch launch = launch_for(lines, {Fold::pair_of_sums, dtype}, "normalize.cl", kernel);
  launch.number("line_size", size, dtype).number("share", 1 / size, dtype).number("eps", attributes.eps, dtype);
  lines.run(launch.constant("IS_CENTERED", attributes.centered));
}

void layer_norm(const GpuCall& call) {
  const DeviceOperand bias = bias_or_zero(call, call.attributes<LayerNormAttributes>().has_bias);
  run_layers(call, "layer_norm", {{&named<"bias">, bias, computed_dtype(call.input().dtype)}});
}

void layer_norm_backward(const GpuCall& call) {
  if (clears_for_empty_input(call)) return;
  const DType dtype = computed_dtype(call.input().dtype);
  const AxisMask mask = layer_axes(call);
  Shape layers = call.input().shape;
  for (std::size_t axis = 0; axis < layers.size(); ++axis) layers[axis] = mask[axis] ? 1 : layers[axis];
  const Temporary means(call.gpu(), dtype, layers);
  const Temporary residuals(call.gpu(), dtype, layers);
  const Temporary factors(call.gpu(), dtype, layers);
  const LineOperand gradient{&named<"gradient">, call.input(call.input_count() - 1), dtype};
  run_layers(call, "layer_norm_backward",
             {gradient,
              {&named<"means">, means, dtype, Role::output},
              {&named<"residuals">, residuals, dtype, Role::output},
              {&named<"factors">, factors, dtype, Role::output}});

  const Folding folding{Fold::pair_of_sums, dtype};
  const Lines lines(call.gpu(),
                    {{&named<"x">, call.input(), dtype},
                     gradient,
                     {&named<"means">, means, dtype},
                     {&named<"residuals">, residuals, dtype},
                     {&named<"factors">, factors, dtype},
                     {&named<"result0">, call.output(1), dtype, Role::output},
                     {&named<"result1">, call.output(2), dtype, Role::output}},
                    ~mask, {.packs_lines = true});
  Launch launch = launch_for(lines, folding, "gradient_sums.cl", "layer_gradient_sums");
  run_fold(call.gpu(), lines, folding, launch);
}

}  // namespace

KernelRows normalization_kernels() {
  static constexpr std::array rows{
      KernelRow{"channel_moments", channel_moments}, KernelRow{"channel_norm", channel_norm},
      KernelRow{"channel_norm_backward", channel_norm_backward}, KernelRow{"layer_norm", layer_norm},
      KernelRow{"layer_norm_backward", layer_norm_backward}};
  return rows;
}

}  // namespace tenslet::detail::gpu
