// The gradient of a convolution's weights as an implicit GEMM: the input's transposed patches times the packed gradient
// of the output. Its rows are the filter's elements, and its depth is the pixels.

#include <numeric>
#include <optional>
#include <utility>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/products/conv/merged_groups.h"
#include "backends/cpu/products/conv/operands.h"
#include "backends/cpu/products/conv/patches.h"
#include "backends/cpu/products/conv/sums.h"
#include "backends/cpu/products/conv/winograd.h"

namespace tenslet::detail {
namespace {

/// A chunk's pixels are the depth of its product.
constexpr std::int64_t chunk_pixels = 512;
constexpr std::int64_t block_bytes = 256 << 10;
/// The pixels are split among several partial sums (split-K). Each share is long enough to make adding them up cheap,
/// and all the partial sums together stay small.
constexpr std::int64_t least_share_pixels = 1024;
constexpr std::int64_t most_share_elements = 1 << 19;
/// Each part of the rows packs the gradient anew, which takes about as long as multiplying ten of them.
constexpr std::int64_t least_part_rows = 64;

/// A task is a share of the pixels, a block of one group's columns, and a part of the rows. The shares and their chunks
/// decide the order of a sum, and depend on the shapes alone.
class WeightGradient {
 public:
  WeightGradient(const ConvKernels& kernels, const ConvAttributes& attributes, const RawTensor& input,
                 const RawTensor& grad, const RawTensor& weight, const RawTensor* bias, const KernelContext& context)
      : kernels_(kernels),
        input_(input),
        grad_(grad),
        weight_(weight),
        groups_(attributes.groups),
        patches_(attributes, input, weight.shape, grad, false),
        chunks_(patches_.cut(divide_up(patches_.pixel_count(), chunk_pixels))),
        shares_(count_shares()),
        patch_offsets_(patches_.element_offsets(weight.shape[1])),
        weight_offsets_(weight_offsets(weight, 1, weight.shape[1])),
        weight_sums_(weight, shares_, context) {
    if (bias == nullptr) return;
    bias_sums_.emplace(*bias, shares_, context);
    for (std::int64_t share = 0; share < shares_; ++share) bias_sums_->clear(share);
  }

  void run(const KernelContext& context) const {
    is_depthwise(weight_.shape, groups_) ? run_depthwise(context) : run_dense(context);
    weight_sums_.add_up(kernels_, context);
    if (bias_sums_) bias_sums_->add_up(kernels_, context);
  }

 private:
  struct Task {
    std::int64_t share;
    std::int64_t group;
    Span columns;
    Span rows;
  };

  std::int64_t count_shares() const {
    const std::int64_t least_pixels = is_depthwise(weight_.shape, groups_) ? chunk_pixels / 2 : least_share_pixels;
    return Sums::count_shares(
        std::min({chunks_, patches_.pixel_count() / least_pixels, most_share_elements / weight_.size()}));
  }

  void run_dense(const KernelContext& context) const {
    const std::int64_t threads = context.thread_count();
    const std::int64_t rows = std::ssize(patch_offsets_);
    const ColumnBlocks blocks(kernels_, weight_.shape[0] / groups_, divide_up(patches_.pixel_count(), chunks_),
                              block_bytes, 1);
    const std::int64_t whole_tasks = shares_ * groups_ * blocks.count;
    const std::int64_t wanted_parts = whole_tasks >= 8 * threads ? 1 : threads / std::gcd(threads, whole_tasks);
    const std::int64_t parts = std::min(wanted_parts, divide_up(rows, least_part_rows));
    const std::int64_t products = divide_up(patches_.pixel_count(), shares_) * divide_up(rows, parts) * blocks.width;
    context.parallel_for(
        whole_tasks * parts, divide_up(grain_products, products), [&](std::int64_t begin, std::int64_t end) {
          Chunk chunk;
          CachedVector<Span> spans;
          for (std::int64_t index = begin; index < end; ++index) {
            const std::int64_t whole = index / parts;
            const Task task{whole / blocks.count / groups_, whole / blocks.count % groups_,
                            blocks[whole % blocks.count], share_of(rows, parts, index % parts)};
            const Span chunks = share_of(chunks_, shares_, task.share);
            for (std::int64_t number = chunks.begin; number < chunks.end; ++number) {
              patches_.list(number, chunk);
              const Scratch panels = context.scratch(chunk.size() * blocks.width * itemsize(kernels_.lane));
              multiply(task, chunk, {panels.data(), chunk.size(), blocks.panel_width}, number > chunks.begin, spans);
            }
          }
        });
  }

  void multiply(const Task& task, const Chunk& chunk, const Panels& panels, bool accumulate,
                CachedVector<Span>& spans) const {
    const std::int64_t channels = weight_.shape[1];
    const std::int64_t first_column = task.group * (weight_.shape[0] / groups_) + task.columns.begin;
    const std::int64_t column_bytes = first_column * itemsize(kernels_.lane);
    const Rows grad{as_offset(element_at(grad_, first_column)), chunk.results.data()};
    kernels_.pack(panels, grad, task.columns.size());
    if (bias_sums_ && task.rows.begin == 0)
      kernels_.add_rows(bias_sums_->of(task.share) + column_bytes, grad, chunk.size(), task.columns.size());

    const std::byte* const input = element_at(input_, task.group * channels * input_.strides[1]);
    Lookahead none;
    for (std::int64_t row = task.rows.begin, end = 0; row < task.rows.end; row = end) {
      const std::int64_t tap = row / channels;
      end = patches_.is_whole() ? task.rows.end : std::min(task.rows.end, (tap + 1) * channels);
      spans.clear();
      for (const Region& region : chunk.regions) {
        if (patches_.reaches(tap, region)) add_span(spans, region.pixels);
      }
      if (spans.empty() && accumulate) continue;
      kernels_.multiply({.a = {as_offset(input), patch_offsets_.data() + row},
                         .a_depth = chunk.sources.data(),
                         .spans = spans,
                         .c = {as_offset(weight_sums_.of(task.share) + column_bytes), weight_offsets_.data() + row},
                         .rows = end - row,
                         .columns = task.columns.size(),
                         .accumulate = accumulate,
                         .bias = nullptr},
                        panels, none);
    }
  }

  void run_depthwise(const KernelContext& context) const {
    const std::int64_t products = divide_up(grad_.size(), shares_) * patches_.tap_count();
    context.parallel_for(shares_, divide_up(grain_products / 4, products), [&](std::int64_t begin, std::int64_t end) {
      Chunk chunk;
      for (std::int64_t share = begin; share < end; ++share) {
        weight_sums_.clear(share);
        const Span chunks = share_of(chunks_, shares_, share);
        for (std::int64_t number = chunks.begin; number < chunks.end; ++number) {
          patches_.list(number, chunk);
          multiply_depthwise(share, chunk);
        }
      }
    });
  }

  void multiply_depthwise(std::int64_t share, const Chunk& chunk) const {
    const Rows grad{as_offset(grad_.data), chunk.results.data()};
    SmallVector<Offset, 32> sources;
    SmallVector<Offset, 32> sums;
    for (const Region& region : chunk.regions) {
      sources.clear();
      sums.clear();
      for (std::size_t tap = 0; tap < patch_offsets_.size(); ++tap) {
        if (!patches_.reaches(static_cast<std::int64_t>(tap), region)) continue;
        sources.push_back(patch_offsets_[tap]);
        sums.push_back(weight_offsets_[tap]);
      }
      kernels_.multiply_by_channel({.a = {as_offset(input_.data), sources.data()},
                                    .a_depth = chunk.sources.data(),
                                    .spans = {&region.pixels, 1},
                                    .c = {as_offset(weight_sums_.of(share)), sums.data()},
                                    .rows = std::ssize(sources),
                                    .columns = groups_,
                                    .accumulate = true,
                                    .bias = nullptr},
                                   grad);
    }
    if (bias_sums_) kernels_.add_rows(bias_sums_->of(share), grad, chunk.size(), groups_);
  }

  const ConvKernels& kernels_;
  const RawTensor& input_;
  const RawTensor& grad_;
  const RawTensor& weight_;
  std::int64_t groups_;
  Patches patches_;
  std::int64_t chunks_;
  std::int64_t shares_;
  CachedVector<Offset> patch_offsets_;
  CachedVector<Offset> weight_offsets_;
  Sums weight_sums_;
  std::optional<Sums> bias_sums_;
};

/// The shape of an explicitly padded input, if that copy pays. With no padding to skip, a register tile's rows can span
/// several taps, which they must to fill the tile when there are few channels.
std::optional<Shape> padded_shape(const Shape& input, const Shape& weight, const ConvAttributes& attributes) {
  if (weight[1] >= few_channels || is_depthwise(weight, attributes.groups)) return std::nullopt;
  Shape shape = input;
  for (std::size_t axis = 0; axis < attributes.stride.size(); ++axis) {
    const std::int64_t padding =
        attributes.padding_before[axis] + std::max<std::int64_t>(attributes.padding_after[axis], 0);
    if (attributes.padding_before[axis] < 0 || padding > input[axis + 2]) return std::nullopt;
    shape[axis + 2] += padding;
  }
  return shape == input ? std::nullopt : std::optional(shape);
}

/// Runs on a padded copy of the input, and returns whether that gave the result. It does not if the copy would not pay,
/// or if the result is not finite, since the zeros would turn an infinite gradient into NaN.
bool compute_padded(const ConvKernels& kernels, ConvAttributes attributes, const RawTensor& input,
                    const RawTensor& grad, const RawTensor& weight, const RawTensor* bias,
                    const KernelContext& context) {
  const std::optional<Shape> shape = padded_shape(input.shape, weight.shape, attributes);
  if (!shape) return false;
  const Scratch memory = context.scratch(checked_size("conv_weight_gradient", *shape) * itemsize(kernels.lane));
  const bool is_planar = input.shape[1] < few_channels && !runs_along(input, input.dtype, 1);
  const Strides strides = is_planar ? row_major_strides(*shape) : strides_led_by(*shape, {1});
  const RawTensor padded{{kernels.lane, *shape, strides}, memory.data()};
  std::int64_t corner = 0;
  for (std::size_t axis = 0; axis < attributes.stride.size(); ++axis)
    corner += std::exchange(attributes.padding_before[axis], 0) * strides[axis + 2];
  fill_tensor(padded, 0, context);
  copy_tensor({{kernels.lane, input.shape, strides}, element_at(padded, corner)}, input, context);
  WeightGradient(kernels, attributes, padded, grad, weight, bias, context).run(context);
  return all_finite(weight, context);
}

/// Chooses among a padded copy, Winograd and the plain implicit GEMM. The input may have any strides.
void compute(const ConvKernels& kernels, const ConvAttributes& attributes, const RawTensor& given,
             const RawTensor& grad, const RawTensor& weight, const RawTensor* bias, const KernelContext& context) {
  if (compute_padded(kernels, attributes, given, grad, weight, bias, context)) return;
  const bool depthwise = is_depthwise(weight.shape, attributes.groups);
  const Arranged input(given, is_readable(given, kernels.lane, depthwise), kernels.lane, {1}, context);
  input.load(context);
  if (!suits_winograd(attributes, weight.shape, grad.shape, kernels.lane) ||
      !weight_gradient_by_winograd(attributes, input.raw(), grad, weight, bias, context)) {
    WeightGradient(kernels, attributes, input.raw(), grad, weight, bias, context).run(context);
  }
}

/// For an empty input: the weight's gradient is empty or zero, and only the bias's can have terms.
void compute_without_input(const KernelCall& call, const ConvKernels& kernels) {
  const KernelContext& context = call.context();
  fill_tensor(call.output(), 0, context);
  if (call.output_count() == 1) return;
  const RowMajor bias(call.output(1), kernels.lane, context, false);
  const Arranged grad(call.input(1), false, kernels.lane, {1}, context);
  fill_tensor(bias.raw(), 0, context);
  grad.load(context);
  const std::int64_t columns = bias.raw().size();
  const Offset none = 0;
  for (std::int64_t first = 0; first < grad.raw().size(); first += columns)
    kernels.add_rows(element_at(bias.raw(), 0), {as_offset(element_at(grad.raw(), first)), &none}, 1, columns);
  bias.store(context);
}

}  // namespace

void weight_gradient_kernel(const KernelCall& call) {
  const KernelContext& context = call.context();
  const ConvKernels kernels = find_conv_kernels(call.dtype());
  if (call.input(0).size() == 0) return compute_without_input(call, kernels);
  const DType lane = kernels.lane;
  ConvAttributes attributes = call.attributes<ConvWeightGradientAttributes>().convolution;
  const Arranged grad(call.input(1), runs_along(call.input(1), lane, 1), lane, {1}, context);
  std::optional<RowMajor> bias;
  if (call.output_count() == 2) bias.emplace(call.output(1), lane, context, false);
  grad.load(context);
  const auto compute_into = [&](const auto& weight) {
    compute(kernels, attributes, call.input(0), grad.raw(), weight.raw(), bias ? &bias->raw() : nullptr, context);
    weight.store(context);
  };

  const RawTensor& result = call.output();
  const std::int64_t groups = attributes.groups;
  const std::int64_t merged = groups_to_merge(kernels, result.shape, groups, result.shape[0] / groups);
  attributes.groups /= merged;
  if (merged == 1) {
    compute_into(Arranged(result, runs_along(result, lane, 0), lane, {0, 1}, context));
  } else {
    compute_into(MergedGroups(result, groups, merged, lane, {0, 1}, context));
  }
  if (bias) bias->store(context);
}

}  // namespace tenslet::detail
