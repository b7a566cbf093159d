// The fused, multi-tensor kernels of SGD and Adam, and that of gradient clipping. A step takes all of a group's
// parameters, gradients and state, cuts them into tiles and updates those in place in one parallel region, so that
// many small parameters cost one fork and join. step_rows.h has the vector loops.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/optim/optim_kernels.h"
#include "backends/cpu/optim/step_inputs.h"
#include "backends/cpu/optim/step_rows.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "base/platform/float_mode.h"
#include "layout/loop.h"
#include "layout/overlap.h"
#include "layout/shape.h"
#include "tenslet/optim_attributes.h"

namespace tenslet::detail {
namespace {

/// About 10 µs of work, which is the least that is worth handing to another thread.
constexpr std::int64_t grain_elements = 16384;

/// The operands of a parameter's loop. The state leads, since it has no gaps and runs forward.
constexpr std::size_t state_operand = 0;
constexpr std::size_t parameter_operand = 1;
constexpr std::size_t gradient_operand = 2;

/// One parameter's part of a call.
struct Update {
  const RawTensor* parameter;
  const RawTensor* gradient;
  std::array<std::byte*, 3> state{};
  Tiling tiling = {};
  /// Where its tiles lie in the range that threads share, in which each counts for `tile_size`.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t tile_size = 0;
};

/// Outputs that are not their inputs get a copy of them, so that every update is in place.
std::vector<Update> plan_updates(const KernelCall& call, std::size_t state_count) {
  std::vector<Update> updates;
  updates.reserve(call.input_count() / (2 + state_count));
  for (std::size_t in = 0, out = 0; out < call.output_count(); in += 2 + state_count, out += 1 + state_count) {
    const RawTensor& parameter = call.output(out);
    if (parameter.size() == 0) continue;
    const std::int64_t begin = updates.empty() ? 0 : updates.back().end;
    Update& update = updates.emplace_back(Update{&parameter, &call.input(in + 1)});
    for (std::size_t slot = 0; slot <= state_count; ++slot) {
      const RawTensor& from = call.input(slot == 0 ? in : in + 1 + slot);
      const RawTensor& to = call.output(out + slot);
      if (&to != &from && !same_elements(to, from)) copy_tensor(to, from, call.context());
      if (slot > 0) update.state[slot - 1] = static_cast<std::byte*>(to.data);
    }

    const DType lane = computed_dtype(parameter.dtype);
    const RawTensor state{{lane, parameter.shape, dense_strides(parameter.shape, parameter.strides)}};
    Loop loop = broadcast_loop(parameter.shape, std::array{&state, &parameter, update.gradient});
    sort_and_merge(loop.axes);
    update.tiling = plan_tiles(loop.axes, 3, itemsize(lane));
    update.tile_size = point_count(update.tiling.box);
    update.begin = begin;
    update.end = begin + point_count(update.tiling.grid) * update.tile_size;
  }
  return updates;
}

/// A tile of the parameter or of the gradient, as rows that line up with the state's.
class TileOperand {
 public:
  /// A row covers the first `row_axes` of the tile. If the tensor has no such rows, they are staged in `buffer`.
  TileOperand(const RawTensor& tensor, std::size_t operand, const Odometer& position, const LoopAxes& tile,
              std::size_t row_axes, std::byte* buffer)
      : origin_(element_at(tensor, position.offset(operand))),
        dtype_(tensor.dtype),
        lane_(computed_dtype(tensor.dtype)),
        operand_(operand),
        buffer_(buffer) {
    const auto lines_up = [&](const LoopAxis& axis) { return axis.stride[operand] == axis.stride[state_operand]; };
    if (dtype_ == lane_ && std::all_of(tile.begin(), tile.begin() + row_axes, lines_up)) return;
    std::int64_t stride = 1;
    for (const LoopAxis& axis : tile) {
      staging_.push_back({axis.extent, {stride, axis.stride[operand]}});
      stride *= axis.extent;
    }
    copy_box(buffer_, lane_, origin_, dtype_, staging_);
  }

  /// The row that `rows` has reached, after `done` elements.
  std::byte* row(const Odometer& rows, std::int64_t done) const {
    return staging_.empty() ? origin_ + rows.offset(operand_) * itemsize(lane_) : buffer_ + done * itemsize(lane_);
  }

  void write_back() {
    for (LoopAxis& axis : staging_) std::swap(axis.stride[0], axis.stride[1]);
    if (!staging_.empty()) copy_box(origin_, dtype_, buffer_, lane_, staging_);
  }

 private:
  std::byte* origin_;
  DType dtype_;
  DType lane_;
  std::size_t operand_;
  std::byte* buffer_;
  /// Empty if the tensor is used where it lies.
  LoopAxes staging_;
};

void update_tile(const Update& update, const Odometer& position, const LoopAxes& tile, std::byte* buffers,
                 StepRowFunction step, const StepFactors& factors) {
  std::size_t row_axes = 0;
  std::int64_t length = 1;
  while (row_axes < tile.size() && tile[row_axes].stride[state_operand] == length) length *= tile[row_axes++].extent;

  const std::int64_t lane_bytes = itemsize(computed_dtype(update.parameter->dtype));
  TileOperand parameter(*update.parameter, parameter_operand, position, tile, row_axes, buffers);
  const TileOperand gradient(*update.gradient, gradient_operand, position, tile, row_axes,
                             buffers + round_up(update.tile_size * lane_bytes, 64));
  Odometer rows(std::span(tile.begin() + row_axes, tile.end()));
  std::int64_t done = 0;
  do {
    StepRow row{parameter.row(rows, done), gradient.row(rows, done), update.state, length};
    for (std::byte*& state : row.state) {
      if (state != nullptr) state += (position.offset(state_operand) + rows.offset(state_operand)) * lane_bytes;
    }
    step(row, factors);
    done += length;
  } while (rows.advance());
  parameter.write_back();
}

void run_updates(const KernelCall& call, std::size_t state_count, StepRowFunction step, const StepFactors& factors) {
  const std::vector<Update> updates = plan_updates(call, state_count);
  const std::int64_t largest_tile = std::ranges::max_element(updates, {}, &Update::tile_size)->tile_size;
  const std::int64_t buffer_bytes = round_up(largest_tile * itemsize(computed_dtype(call.dtype())), 64);

  // A range takes the tiles that start in it.
  call.context().parallel_for(updates.back().end, grain_elements, [&](std::int64_t begin, std::int64_t end) {
    const Scratch buffers = call.context().scratch(2 * buffer_bytes);
    // The state of a weight whose gradient stays 0 decays into subnormal numbers and never leaves, and each costs the
    // CPU over a hundred cycles.
    const InFloatMode mode(float_mode() | subnormals_as_zero);
    auto update = std::ranges::upper_bound(updates, begin, {}, &Update::end);
    for (; update != updates.end() && update->begin < end; ++update) {
      std::int64_t first = divide_up(std::max<std::int64_t>(begin - update->begin, 0), update->tile_size);
      const std::int64_t last = divide_up(std::min(end, update->end) - update->begin, update->tile_size);
      if (first == last) continue;
      LoopAxes tile = update->tiling.box;
      for (Odometer position(update->tiling.grid, first); first < last; ++first, position.advance()) {
        update->tiling.clip(position, tile);
        update_tile(*update, position, tile, buffers.data(), step, factors);
      }
    }
  });
}

void sgd_step_kernel(const KernelCall& call) {
  const auto sgd = with_step_inputs<SgdStepAttributes>(call);
  run_updates(call, sgd.state_count(), find_step_rows(computed_dtype(call.dtype())).sgd,
              {.gradient_sign = sgd.maximize ? -1.0 : 1.0,
               .weight_decay = sgd.weight_decay,
               .step_size = sgd.lr,
               .momentum = sgd.momentum,
               .undamped = 1 - sgd.dampening,
               .nesterov = sgd.nesterov,
               .first = sgd.first});
}

void adam_step_kernel(const KernelCall& call) {
  const auto adam = with_step_inputs<AdamStepAttributes>(call);
  const auto step = static_cast<double>(adam.step);
  run_updates(call, adam.state_count(), find_step_rows(computed_dtype(call.dtype())).adam,
              {.gradient_sign = adam.maximize ? -1.0 : 1.0,
               .weight_decay = adam.decoupled_weight_decay ? 0 : adam.weight_decay,
               .step_size = adam.lr / (1 - std::pow(adam.beta1, step)),
               .shrinkage = adam.decoupled_weight_decay ? 1 - adam.lr * adam.weight_decay : 1,
               .beta1 = adam.beta1,
               .beta2 = adam.beta2,
               .root_correction = 1 / std::sqrt(1 - std::pow(adam.beta2, step)),
               .eps = adam.eps});
}

void clip_by_norm_kernel(const KernelCall& call) {
  const auto norm = Scalar::load(call.input(1).dtype, call.input(1).data).as<double>();
  const double factor = call.attributes<ClipByNormAttributes>().factor(norm);
  if (factor == 1 && same_elements(call.output(), call.input())) return;
  // The factor may be too small for a 16-bit dtype.
  std::complex<double> memory;
  const RawTensor scale{{computed_dtype(call.dtype())}, &memory};
  Scalar(factor).store(scale.dtype, scale.data);
  map_rows(find_row_kernel("multiply", scale.dtype), 0, call.output(), std::array{&call.input(), &scale},
           call.context());
}

}  // namespace

void list_simd_optim(KernelList& list) {
  add_kernels(list, "sgd_step", floating_dtypes, sgd_step_kernel);
  add_kernels(list, "adam_step", floating_dtypes, adam_step_kernel);
  add_kernels(list, "clip_by_norm", inexact_dtypes, clip_by_norm_kernel);
}

}  // namespace tenslet::detail
