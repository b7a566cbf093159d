#include "backends/cpu/index/positions.h"

#include <atomic>

#include "backends/cpu/copy/copy.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The least that is worth handing to another thread.
constexpr std::int64_t grain_elements = 32768;

/// An index tensor with the selection's rank, and with extent 1 along the axes where it only repeats.
RawTensor aligned(const RawTensor& indices, const Selection& selection) {
  RawTensor result{{indices.dtype}, indices.data};
  for (std::size_t axis = 0; axis < selection.shape.size(); ++axis) {
    const bool is_own = axis < selection.index_rank && axis + indices.shape.size() >= selection.index_rank;
    const std::int64_t stride = is_own ? broadcast_stride(indices, axis, selection.index_rank) : 0;
    result.shape.push_back(stride != 0 || (is_own && selection.shape[axis] == 0) ? selection.shape[axis] : 1);
    result.strides.push_back(stride);
  }
  return result;
}

RawTensor combined_layout(const KernelCall& call, std::size_t first_index, const Selection& selection) {
  RawTensor first = aligned(call.input(first_index), selection);
  if (first_index + 1 == call.input_count() && first.dtype == DType::int64 && is_row_major(first.shape, first.strides))
    return first;
  for (std::size_t input = first_index + 1; input < call.input_count(); ++input) {
    broadcast_with(first.shape, aligned(call.input(input), selection).shape);
  }
  return {{DType::int64, first.shape, row_major_strides(first.shape)}};
}

void check_range(const KernelCall& call, std::size_t which, DType dtype, std::span<const std::int64_t> indices,
                 std::int64_t extent) {
  // An unsigned index that looks negative is past every extent.
  const auto reach_back = static_cast<std::uint64_t>(dtype == DType::uint64 ? 0 : extent);
  const auto last = static_cast<std::uint64_t>(extent - 1);
  const auto misses = [=](std::int64_t index) {
    return ((static_cast<std::uint64_t>(index) + reach_back) | (last - static_cast<std::uint64_t>(index))) >> 63U;
  };
  std::atomic<bool> failed = false;
  call.context().parallel_for(std::ssize(indices), grain_elements, [&](std::int64_t begin, std::int64_t end) {
    std::uint64_t any = 0;
    for (const std::int64_t* index = indices.data() + begin; index != indices.data() + end; ++index)
      any |= misses(*index);
    if (any != 0) failed = true;
  });
  if (!failed) return;
  for (const std::int64_t index : indices) {
    if (misses(index) == 0) continue;
    throw_bad_selection(call.attributes<IndexAttributes>(), which,
                        dtype == DType::uint64 ? Scalar(static_cast<std::uint64_t>(index)) : Scalar(index), extent);
  }
}

}  // namespace

CheckedPositions::CheckedPositions(const KernelCall& call, const RawTensor& source, std::size_t first_index,
                                   const Selection& selection)
    : raw_(combined_layout(call, first_index, selection)),
      memory_(call.context().scratch(raw_.data == nullptr ? 8 * raw_.size() : 0)) {
  const KernelContext& context = call.context();
  const Axes& axes = call.attributes<IndexAttributes>().axes;
  const bool in_place = raw_.data != nullptr;
  if (!in_place) raw_.data = memory_.data();
  const std::int64_t count = raw_.size();
  const auto read = [&](std::size_t which, void* memory) {
    const RawTensor& indices = call.input(first_index + which);
    const std::size_t axis = normalize_axis("index", axes[which], source.shape.size());
    if (!in_place) copy_tensor({raw_, memory}, aligned(indices, selection), context);
    check_range(call, which, indices.dtype, {static_cast<const std::int64_t*>(memory), static_cast<std::size_t>(count)},
                source.shape[axis]);
    return PositionScale{source.shape[axis], source.strides[axis]};
  };
  if (axes.size() == 1) {
    scale_ = read(0, raw_.data);
    return;
  }

  // Distances count from the lowest address that the indices can reach, so that none is negative.
  auto* const distances = static_cast<std::int64_t*>(raw_.data);
  const Scratch part = context.scratch(8 * count);
  const auto* const indices = reinterpret_cast<const std::int64_t*>(part.data());
  for (std::size_t which = 0; which < axes.size(); ++which) {
    const PositionScale axis = read(which, part.data());
    const std::int64_t reach = (axis.extent - 1) * axis.stride;
    const std::int64_t lowest = std::min<std::int64_t>(reach, 0);
    context.parallel_for(count, grain_elements, [=](std::int64_t begin, std::int64_t end) {
      for (std::int64_t index = begin; index < end; ++index) {
        distances[index] = (which == 0 ? 0 : distances[index]) + axis.normalized(indices[index]) * axis.stride - lowest;
      }
    });
    origin_ += lowest;
    scale_.extent += std::abs(reach);
  }
}

}  // namespace tenslet::detail
