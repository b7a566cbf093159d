// Feeds a reducer with tiles. How the work is cut depends on the layout alone, and partial results are merged in a
// fixed order, so the thread count changes no bit.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <span>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reduce/reducer.h"
#include "base/integer_math.h"
#include "base/tailoring.h"
#include "layout/loop.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// The operands of the loop. The third has no memory: it counts positions for argmax.
constexpr std::size_t input_operand = 0;
constexpr std::size_t output_operand = 1;
constexpr std::size_t index_operand = 2;

/// A staged tile stays in the level-1 cache.
constexpr std::int64_t tile_elements = 4096;
/// The most results in a tile, whose accumulators stay in the level-1 cache too.
constexpr std::int64_t widest_tile = 1024;
/// Going down columns reads one stream of memory for each row, and the prefetcher follows only so many.
constexpr std::int64_t wide_tile_rows = 16;
/// A column of a tile is summed in one float accumulator, so its height bounds the rounding error.
constexpr std::int64_t tallest_tile = 128;
/// The fewest elements that are worth handing to another thread.
constexpr std::int64_t grain_elements = 16384;
/// With fewer blocks of results than this, the reduced axes are split among threads too.
constexpr std::int64_t enough_tasks = 32;

LinePlan plan_reduction(const RawTensor& input, const RawTensor& output, const AxisMask& mask, bool counts_positions,
                        PerOperand& offset) {
  Loop reduced;
  Loop kept;
  const bool keepdims = output.shape.size() == input.shape.size();
  std::size_t output_axis = output.shape.size();
  std::int64_t index_stride = counts_positions ? 1 : 0;
  for (std::size_t axis = input.shape.size(); axis-- > 0;) {
    if (keepdims || !mask[axis]) --output_axis;
    if (input.shape[axis] == 1) continue;
    if (mask[axis]) {
      reduced.axes.push_back({input.shape[axis], {input.strides[axis], 0, index_stride}});
      index_stride *= input.shape[axis];
    } else {
      kept.axes.push_back({input.shape[axis], {input.strides[axis], output.strides[output_axis]}});
    }
  }
  // Within a tile the first of equal elements wins, so positions have to run forward.
  if (!counts_positions) run_forward(reduced);
  run_forward(kept);
  offset = {reduced.offset[input_operand] + kept.offset[input_operand], kept.offset[output_operand]};
  return plan_lines(std::move(reduced.axes), std::move(kept.axes));
}

class TiledReduction {
 public:
  TiledReduction(const RawTensor& input, const RawTensor& output, const AxisMask& mask, Reduction reduction,
                 double divisor)
      : input_(input),
        output_(output),
        reducer_(find_reducer(reduction, input_.dtype)),
        divisor_(divisor),
        plan_(plan_reduction(input_, output_, mask, reduction == Reduction::argmax || reduction == Reduction::argmin,
                             offset_)),
        kept_(plan_.across[0]),
        reduced_(plan_.along[0]),
        staged_(input_.dtype != reducer_.lane ||
                (plan_.columns().stride[input_operand] != 1 && plan_.columns().extent > 1)) {
    choose_tile();
    // From here on the plan's axes step over whole tiles. The blocked reduced axis is moved outward past any other
    // reduced axis with a smaller stride, so that tiles are visited in memory order.
    plan_.across[0] = blocked(kept_, kept_block_);
    plan_.along[0] = blocked(reduced_, reduced_block_);
    for (; reduced_place_ + 1 < plan_.along.size() && is_faster(plan_.along[reduced_place_ + 1], reduced_);
         ++reduced_place_) {
      std::swap(plan_.along[reduced_place_], plan_.along[reduced_place_ + 1]);
    }
  }

  void run(const KernelContext& context) const {
    const std::int64_t blocks = point_count(plan_.across);
    const std::int64_t tiles = point_count(plan_.along);
    const std::int64_t block_elements = tiles * kept_block_ * reduced_block_;
    if (blocks < enough_tasks && tiles > 1 && block_elements >= 2 * grain_elements) {
      return run_in_segments(context, blocks, tiles,
                             std::min({tiles, divide_up(enough_tasks, blocks), block_elements / grain_elements}));
    }
    context.parallel_for(blocks, block_elements >= grain_elements ? 1 : grain_elements / block_elements,
                         [&](std::int64_t begin, std::int64_t end) {
                           const Scratch scratch = context.scratch(partials_bytes() + work_bytes());
                           const Partials totals = partials_at(scratch.data());
                           for (Odometer block(plan_.across, begin); begin < end; ++begin, block.advance()) {
                             reduce_tiles(block, 0, tiles, totals, scratch.data() + partials_bytes());
                             write(block, totals);
                           }
                         });
  }

 private:
  static bool is_faster(const LoopAxis& axis, const LoopAxis& other) {
    return std::abs(axis.stride[input_operand]) < std::abs(other.stride[input_operand]);
  }

  void choose_tile() {
    const LoopAxis& rows = plan_.rows();
    std::int64_t height = 0;
    std::int64_t width = 0;
    if (plan_.vectors_along) {
      // If the rows are interleaved in memory, several are read at once, to use whole cache lines.
      const std::int64_t together = is_faster(rows, reduced_) ? std::min(rows.extent, wide_tile_rows) : 1;
      std::int64_t widest = staged_ ? tile_elements / together : 2 * tile_elements;
      // Loads stall between tiles, so a long row is cut only as finely as the threads need.
      if (!staged_ && together == 1 && reducer_.takes_long_rows)
        widest = std::max(widest, reduced_.extent / enough_tasks);
      width = balanced_part(reduced_.extent, widest, 64);
      height = std::clamp(tile_elements / width, together, widest_tile);
    } else {
      const std::int64_t least_rows =
          std::min(rows.extent, is_faster(rows, kept_) ? 2 * wide_tile_rows : wide_tile_rows);
      width =
          balanced_part(kept_.extent, staged_ ? std::min(tile_elements / least_rows, widest_tile) : widest_tile, 64);
      height = std::clamp(tile_elements / width, least_rows, tallest_tile);
    }
    width = std::min(width, plan_.columns().extent);
    height = std::min(height, rows.extent);
    kept_block_ = plan_.vectors_along ? height : width;
    reduced_block_ = plan_.vectors_along ? width : height;
  }

  std::int64_t partials_bytes() const {
    return 2 * round_up(std::max<std::int64_t>(8, itemsize(reducer_.result)) * kept_block_, 64);
  }
  std::int64_t work_bytes() const {
    return partials_bytes() + (staged_ ? kept_block_ * reduced_block_ * itemsize(reducer_.lane) : 0);
  }
  Partials partials_at(std::byte* memory) const { return {memory, memory + partials_bytes() / 2}; }
  std::int64_t kept_count(const Odometer& block) const {
    return std::min(kept_block_, kept_.extent - block.index(0) * kept_block_);
  }

  /// Reduces a range of tiles into `totals`, and returns how many elements went into each.
  std::int64_t reduce_tiles(const Odometer& block, std::int64_t begin, std::int64_t end, Partials totals,
                            std::byte* work) const {
    const std::int64_t kept = kept_count(block);
    std::int64_t seen = 0;
    for (Odometer position(plan_.along, begin); begin < end; ++begin, position.advance()) {
      const std::int64_t reduced =
          std::min(reduced_block_, reduced_.extent - position.index(reduced_place_) * reduced_block_);
      Plane plane{
          element_at(input_, offset_[input_operand] + block.offset(input_operand) + position.offset(input_operand)),
          input_.dtype, kept_.stride[input_operand], reduced_.stride[input_operand]};
      if (!plan_.vectors_along) plane = plane.transposed();
      const std::int64_t rows = plan_.vectors_along ? kept : reduced;
      const std::int64_t columns = plan_.vectors_along ? reduced : kept;
      if (staged_) {
        const Plane stage{work + partials_bytes(), reducer_.lane, columns};
        copy_plane(stage, plane, rows, columns);
        plane = stage;
      }
      const ReduceTile tile{
          plane.data, plane.row_stride, rows, columns, position.offset(index_operand), reduced_.stride[index_operand]};
      (plan_.vectors_along ? reducer_.rows : reducer_.columns)(tile, seen == 0 ? totals : partials_at(work));
      if (seen > 0) reducer_.merge(totals, partials_at(work), kept, seen, reduced);
      seen += reduced;
    }
    return seen;
  }

  void write(const Odometer& block, Partials totals) const {
    if (reducer_.finish != nullptr) reducer_.finish(totals, kept_count(block), divisor_);
    copy_plane({element_at(output_, offset_[output_operand] + block.offset(output_operand)), output_.dtype, 0,
                kept_.stride[output_operand]},
               {totals.first, reducer_.result, 0}, 1, kept_count(block));
  }

  /// Cuts the reduced range into segments, reduces each on its own, and merges them in order.
  void run_in_segments(const KernelContext& context, std::int64_t blocks, std::int64_t tiles,
                       std::int64_t segments) const {
    const Scratch results = context.scratch(segments * blocks * partials_bytes());
    const auto result_of = [&](std::int64_t task) { return partials_at(results.data() + task * partials_bytes()); };
    std::array<std::int64_t, 2 * enough_tasks> counts{};
    context.parallel_for(segments * blocks, 1, [&](std::int64_t begin, std::int64_t end) {
      const Scratch work = context.scratch(work_bytes());
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t segment = task / blocks;
        counts[static_cast<std::size_t>(task)] =
            reduce_tiles(Odometer(plan_.across, task % blocks), tiles * segment / segments,
                         tiles * (segment + 1) / segments, result_of(task), work.data());
      }
    });
    Odometer block(plan_.across);
    for (std::int64_t first = 0; first < blocks; ++first, block.advance()) {
      std::int64_t seen = counts[static_cast<std::size_t>(first)];
      for (std::int64_t task = first + blocks; task < segments * blocks; task += blocks) {
        reducer_.merge(result_of(first), result_of(task), kept_count(block), seen,
                       counts[static_cast<std::size_t>(task)]);
        seen += counts[static_cast<std::size_t>(task)];
      }
      write(block, result_of(first));
    }
  }

  const RawTensor& input_;
  const RawTensor& output_;
  Reducer reducer_;
  double divisor_;
  PerOperand offset_{};
  LinePlan plan_;
  /// The two axes of a tile, and its extents along them.
  LoopAxis kept_;
  LoopAxis reduced_;
  bool staged_;
  std::int64_t kept_block_ = 1;
  std::int64_t reduced_block_ = 1;
  /// Which of the plan's reduced axes steps along `reduced_`.
  std::size_t reduced_place_ = 0;
};

Scalar result_of_nothing(Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::prod:
    case Reduction::all: return 1;
    case Reduction::mean:
    case Reduction::var:
    case Reduction::std: return is_complex(dtype) ? Scalar(std::complex<float>(NAN, NAN)) : Scalar(NAN);
    default: return 0;
  }
}

/// Recomputes, from scaled elements, the float64 norms whose squares overflowed or may have underflowed.
template <bool is_large>
void rescale_norms(const KernelCall& call, const AxisMask& mask) {
  const auto is_affected = [](double norm) { return is_large ? std::isinf(norm) : norm < 0x1p-480; };
  const std::span norms(static_cast<double*>(call.output().data), static_cast<std::size_t>(call.output().size()));
  if (std::ranges::none_of(norms, is_affected)) return;
  const Scratch memory = call.context().scratch(static_cast<std::int64_t>(norms.size_bytes()));
  RawTensor scaled = call.output();
  scaled.data = memory.data();
  TiledReduction(call.input(), scaled, mask, is_large ? Reduction::large_norm : Reduction::small_norm, 1)
      .run(call.context());
  for (std::size_t index = 0; index < norms.size(); ++index) {
    if (is_affected(norms[index]))
      norms[index] = static_cast<const double*>(scaled.data)[index] * (is_large ? norm_scale : 1 / norm_scale);
  }
}

template <Reduction reduction>
void reduce_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ReduceAttributes>();
  const AxisMask mask = axis_mask("reduce", attributes.axes, call.input().shape.size());
  const std::int64_t count = masked_size(call.input().shape, mask);
  const bool corrected = reduction == Reduction::var || reduction == Reduction::std;
  const double divisor = static_cast<double>(count) - (corrected ? attributes.correction : 0);
  if (count == 0 || divisor <= 0)
    return fill_tensor(call.output(), result_of_nothing(reduction, call.dtype()), call.context());
  TiledReduction(call.input(), call.output(), mask, reduction, divisor).run(call.context());
  if (reduction == Reduction::norm && call.dtype() == DType::float64) {
    rescale_norms<true>(call, mask);
    rescale_norms<false>(call, mask);
  }
}

}  // namespace

void list_simd_reductions(KernelList& list) {
  using enum Reduction;
  add_kernels(list, "sum", all_dtypes, if_kept({"sum"}, reduce_kernel<sum>));
  add_kernels(list, "prod", all_dtypes, if_kept({"prod"}, reduce_kernel<prod>));
  add_kernels(list, "mean", all_dtypes, if_kept({"mean"}, reduce_kernel<mean>));
  add_kernels(list, "var", real_dtypes, if_kept({"var"}, reduce_kernel<var>));
  add_kernels(list, "std", real_dtypes, if_kept({"std"}, reduce_kernel<Reduction::std>));
  add_kernels(list, "vector_norm", real_dtypes, if_kept({"vector_norm"}, reduce_kernel<norm>));
  add_kernels(list, "max", real_dtypes, if_kept({"max"}, reduce_kernel<max>));
  add_kernels(list, "min", real_dtypes, if_kept({"min"}, reduce_kernel<min>));
  add_kernels(list, "argmax", real_dtypes, if_kept({"argmax"}, reduce_kernel<argmax>));
  add_kernels(list, "argmin", real_dtypes, if_kept({"argmin"}, reduce_kernel<argmin>));
  add_kernels(list, "any", all_dtypes, if_kept({"any"}, reduce_kernel<any>));
  add_kernels(list, "all", all_dtypes, if_kept({"all"}, reduce_kernel<all>));
}

}  // namespace tenslet::detail
