// scatter, scatter_add and scatter_strided. kernels/scatter.cl has the method.

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/gpu/ops/gather.h"
#include "backends/gpu/ops/map.h"
#include "backends/gpu/ops/points.h"
#include "backends/gpu/ops/sort.h"
#include "base/dtype_dispatch.h"
#include "layout/overlap.h"
#include "layout/shape.h"

namespace tenslet::detail::gpu {
namespace {

/// The operands of a write's walk.
enum Operand : std::uint8_t { y_operand, values_operand, row_operand, rank_operand, partial_operand, operand_count };

/// A run of up to this many values is always added in order, as on the CPU.
constexpr int least_chunk_shift = 6;

/// Writes values to `y`, at each of a matrix's positions times `step`.
class IndexedWrite {
 public:
  /// `sources` gives the offset of the value for each column of the matrix. `others` has the remaining axes, with
  /// strides for `y`, the values and the matrix.
  IndexedWrite(const GpuCall& call, DeviceOperand y, const DeviceOperand& values, const DeviceOperand& positions,
               std::int64_t step, Walk sources, Walk others)
      : call_(call),
        y_(std::move(y)),
        values_(values),
        positions_(positions),
        step_(step),
        length_(positions.shape[1]),
        sources_(std::move(sources)),
        points_(std::move(others)) {
    points_.operand_count = operand_count;
    for (WalkAxis& axis : points_.axes) axis.strides.resize(operand_count);
    if (length_ > 1) points_.axes.push_back({length_, {step, 0, 0, 1, 0}});
    points_.sort_by(y_operand);
    if (length_ > 1) rank_axis().strides[y_operand] = 0;

    std::int64_t most = std::gcd(16 / itemsize(y_.dtype), step);
    for (const WalkAxis& axis : sources_.merge().pad_to(1).axes) most = std::gcd(most, axis.strides[0]);
    pack_ = take_packs(points_.merge(), 2, {&y_, &values_}, most);
  }

  void store() {
    // Equal values may arrive in any order.
    if (std::ranges::any_of(sources_.axes, [](const WalkAxis& axis) { return axis.strides[0] != 0; })) sort();
    Launch launch(call_.gpu(), "scatter.cl", "scatter");
    launch.input("values", as_bits(values_)).output("y", as_bits(y_)).fault({});
    run(launch);
  }

  /// `obeys_faults` says that it does nothing after a fault.
  void add(bool obeys_faults) {
    if (length_ > 1) sort();
    Launch launch(call_.gpu(), "scatter.cl", "scatter_add");
    // Chunks of about the root of the length share a long run evenly between the two kernels.
    const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length_)));
    const int shift = std::max(least_chunk_shift, bits / 2 - 1);
    const bool has_chunks = length_ > std::int64_t{1} << shift;
    if (has_chunks) {
      sum_chunks(shift);
      launch.input("partials", *partials_).index("chunk_step", points_.count() / length_).index("shift", shift);
    }
    launch.input("values", values_).output("y", y_).type("T", y_.dtype).constant("HAS_CHUNKS", has_chunks);
    run(launch.constant("OBEYS_FAULTS", obeys_faults).fault({}));
  }

 private:
  WalkAxis& rank_axis() {
    return *std::ranges::find_if(points_.axes, [](const WalkAxis& axis) { return axis.strides[rank_operand] != 0; });
  }

  void sort() { sorted_.emplace(call_.op(), positions_); }

  void sum_chunks(int shift) {
    std::int64_t chunk_step = 1;
    for (WalkAxis& axis : points_.axes) {
      if (&axis != &rank_axis()) axis.strides[partial_operand] = std::exchange(chunk_step, chunk_step * axis.extent);
    }
    rank_axis().extent = length_ >> shift;
    partials_.emplace(call_.gpu(), computed_dtype(y_.dtype), Shape{points_.count() * pack_});
    Launch launch(call_.gpu(), "scatter.cl", "sum_chunks");
    launch.input("values", values_).output("partials", *partials_).type("T", y_.dtype);
    run(launch.index("chunk_step", chunk_step).index("shift", shift));
    rank_axis().extent = length_;
  }

  void run(Launch& launch) const {
    launch.input("keys", sorted_ ? sorted_->keys : positions_).constant("IS_SORTED", sorted_.has_value());
    if (sorted_) launch.input("sources", sorted_->positions);
    launch.index("length", length_).index("step", step_).walk("columns", sources_, {"source_at"});
    launch.walk("points", points_, {"y_at", "values_at", "row_at", "rank_of", "partial_at"});
    launch.constant("PACK", pack_).run_threads(points_.count());
  }

  const GpuCall& call_;
  DeviceOperand y_;
  const DeviceOperand& values_;
  const DeviceOperand& positions_;
  std::int64_t step_;
  std::int64_t length_;
  Walk sources_;
  Walk points_;
  std::int64_t pack_ = 1;
  std::optional<SortedRows> sorted_;
  std::optional<Temporary> partials_;
};

template <bool adds>
void scatter(const GpuCall& call) {
  const DeviceOperand& y = call.output();
  const DeviceOperand& values = call.input(1);
  const Selection selection = select_layout(call, y, 2);
  const Positions positions(call, y, 2, selection);
  if (!same_place(y, call.input())) copy(y, call.input());
  if (!positions.matrix || TensorSpec{.shape = selection.shape}.size() == 0) return;

  const std::size_t rank = selection.shape.size();
  Shape row = selection.shape;
  Shape others = selection.shape;
  for (std::size_t axis = 0; axis < rank; ++axis)
    (axis >= positions.first_row_axis && axis < positions.past_row_axis ? others : row)[axis] = 1;
  const Strides value_strides = leading_strides(values, rank, rank);
  IndexedWrite write(call, advanced(y, positions.origin), values, *positions.matrix, positions.step,
                     Walk(row, {value_strides}),
                     Walk(others, {selection.source_strides, value_strides, positions.strides}));
  adds ? write.add(true) : write.store();
}

/// Removes from a walk, and returns, the axes along which operand 0 cannot meet itself: the outer ones that step over
/// all the rest, and the inner ones that fit between the steps of the rest.
Walk take_distinct_axes(Walk& walk) {
  Walk distinct(walk.operand_count);
  const auto reach = [](const WalkAxis& axis) { return (axis.extent - 1) * std::abs(axis.strides[0]); };
  for (std::size_t axis = 0; axis < walk.axes.size();) {
    std::int64_t span = 0;
    std::int64_t spacing = 0;
    for (const WalkAxis& other : walk.axes) {
      if (&other == &walk.axes[axis]) continue;
      span += reach(other);
      spacing = std::gcd(spacing, other.strides[0]);
    }
    const std::int64_t stride = std::abs(walk.axes[axis].strides[0]);
    if (stride > span || (stride != 0 && reach(walk.axes[axis]) < spacing)) {
      distinct.axes.push_back(walk.axes[axis]);
      walk.axes.erase(walk.axes.begin() + axis);
      axis = 0;
    } else {
      ++axis;
    }
  }
  return distinct;
}

void scatter_strided(const GpuCall& call) {
  const auto& [strides, offset, size] = call.attributes<ScatterStridedAttributes>();
  const DeviceOperand& x = call.input();
  const bool is_distinct = is_clearly_distinct(x.shape, strides);
  if (!is_distinct || x.size() < size) fill(call.output(), 0);
  if (x.size() == 0) return;
  if (is_distinct) {
    DeviceOperand view = advanced(call.output(), offset);
    view.shape = x.shape;
    view.strides = strides;
    return copy(view, x);
  }

  // The axes that overlap become one row of positions.
  Walk row(x.shape, {strides, x.strides});
  Walk others = take_distinct_axes(row);
  std::int64_t step = 0;
  for (const WalkAxis& axis : row.axes) step = std::gcd(step, axis.strides[0]);
  Walk sources(1);
  std::int64_t lowest = 0;
  for (WalkAxis& axis : row.axes) {
    axis.strides[0] /= std::max<std::int64_t>(step, 1);
    lowest += std::min<std::int64_t>((axis.extent - 1) * axis.strides[0], 0);
    sources.axes.push_back({axis.extent, {axis.strides[1]}});
  }
  const Temporary positions(call.gpu(), position_dtype(size), {1, row.count()});
  Launch launch(call.gpu(), "scatter.cl", "strided_positions");
  // The count is passed only to make `index_t` wide enough.
  launch.output("y", positions).index("lowest", lowest).index("position_count", size);
  launch.walk("points", share_rank(row), {"position_of"}).run_threads(row.count());
  IndexedWrite(call, advanced(call.output(), offset + lowest * step), x, positions, step, std::move(sources),
               std::move(others))
      .add(false);
}

}  // namespace

KernelRows scattering_kernels() {
  static constexpr std::array rows{KernelRow{"scatter", scatter<false>}, KernelRow{"scatter_add", scatter<true>},
                                   KernelRow{"scatter_strided", scatter_strided}};
  return rows;
}

}  // namespace tenslet::detail::gpu
