// The gradient of a strided view: each element is added back to the storage position that the view read it from.

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/kernel_list.h"
#include "base/dtype_dispatch.h"
#include "layout/loop.h"
#include "layout/overlap.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// Adds `source` into `target`, whose elements overlap. The longest axes along which they stay distinct are added as
/// whole tensors, once for each position on the other axes.
void add_overlapping(const RawTensor& target, const RawTensor& source, const KernelContext& context) {
  SmallVector<std::size_t, 6> order;
  order.resize(source.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t axis) { return std::pair(-source.shape[axis], axis); });

  RawTensor to = target;
  std::ranges::fill(to.shape, 1);
  LoopAxes repeats;
  for (const std::size_t axis : order) {
    to.shape[axis] = source.shape[axis];
    if (is_clearly_distinct(to.shape, to.strides)) continue;
    to.shape[axis] = 1;
    repeats.push_back({source.shape[axis], {target.strides[axis], source.strides[axis]}});
  }

  RawTensor from{{source.dtype, to.shape, source.strides}};
  const RowKernel& add = find_row_kernel("add", target.dtype);
  Odometer position(repeats);
  do {
    to.data = element_at(target, position.offset(0));
    from.data = element_at(source, position.offset(1));
    map_rows(add, 0, to, std::array<const RawTensor*, 2>{&to, &from}, context);
  } while (position.advance());
}

void scatter_strided_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ScatterStridedAttributes>();
  const RawTensor& source = call.input();
  const bool distinct = is_clearly_distinct(source.shape, attributes.strides);
  // Overlapping 16-bit floats are summed in float32.
  const RowMajor totals(call.output(), distinct ? source.dtype : computed_dtype(source.dtype), call.context(), false);
  if (!distinct || source.size() < attributes.size) fill_tensor(totals.raw(), 0, call.context());
  if (source.size() == 0) return;

  const RawTensor target{{totals.raw().dtype, source.shape, attributes.strides},
                         element_at(totals.raw(), attributes.offset)};
  (distinct ? copy_tensor : add_overlapping)(target, source, call.context());
  totals.store(call.context());
}

}  // namespace

void list_simd_scatter(KernelList& list) { add_kernels(list, "scatter_strided", all_dtypes, scatter_strided_kernel); }

}  // namespace tenslet::detail
