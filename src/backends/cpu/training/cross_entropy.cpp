// Cross-entropy and its gradient, on the softmax row kernels of scan/.

#include <algorithm>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/scan/scanner.h"
#include "backends/cpu/training/training_kernels.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "tenslet/nn/dense_attributes.h"

namespace tenslet::detail {
namespace {

/// Rows of about this many elements are worked on together, and stay in the level-1 cache from step to step.
constexpr std::int64_t panel_elements = 4096;

/// Checks the classes, and calls `finish(row, class, values)` with each row of logits after a scan, and with a class of
/// -1 for an ignored row. The values lie in `results` if that is given.
template <class T, class Finish>
void scan_rows(const KernelCall& call, Scan scan, T* results, Finish finish) {
  const KernelContext& context = call.context();
  const RawTensor& logits = call.input(0);
  const std::int64_t rows = logits.shape[0];
  const std::int64_t columns = logits.shape[1];
  const Scratch memory = context.scratch(8 * rows);
  auto* const classes = reinterpret_cast<std::int64_t*>(memory.data());
  copy_tensor({{DType::int64, {rows}, {1}}, classes}, call.input(1), context);
  for (std::int64_t& target : std::span(classes, classes + rows)) {
    if (target == call.attributes<CrossEntropyAttributes>().ignore_index) {
      target = -1;
    } else {
      check_class(target, columns);
    }
  }

  const Scanner scanner = find_scanner(scan, dtype_of<T>);
  const Plane matrix{element_at(logits, 0), logits.dtype, logits.strides[0], logits.strides[1]};
  const bool staged = !matrix.has_rows_of(scanner.lane, columns);
  const std::int64_t height =
      std::min(rows, std::max<std::int64_t>(panel_elements / std::max<std::int64_t>(columns, 1), staged ? 16 : 1));
  const std::int64_t bytes = round_up(height * columns * itemsize(scanner.lane), 64);
  context.parallel_for(divide_up(rows, height), 2, [&](std::int64_t begin, std::int64_t end) {
    const Scratch work = context.scratch(2 * bytes);
    for (std::int64_t first = begin * height; begin < end; ++begin, first += height) {
      const std::int64_t count = std::min(height, rows - first);
      const Plane from = staged ? Plane{work.data() + bytes, scanner.lane, columns} : matrix.at(first, 0);
      T* const to = results != nullptr ? results + first * columns : reinterpret_cast<T*>(work.data());
      if (columns > 0) {
        if (staged) copy_plane(from, matrix.at(first, 0), count, columns);
        scanner.rows(
            {from.data, from.row_stride, reinterpret_cast<std::byte*>(to), columns, count, columns, nullptr, true});
      }
      for (std::int64_t row = 0; row < count; ++row) finish(first + row, classes[first + row], to + row * columns);
    }
  });
}

template <class T>
void cross_entropy_kernel(const KernelCall& call) {
  T* const losses = static_cast<T*>(call.output().data);
  scan_rows<T>(call, Scan::log_softmax, nullptr, [=](std::int64_t row, std::int64_t target, const T* logs) {
    losses[row] = target < 0 ? 0 : 0 - logs[target];
  });
}

template <class T>
void cross_entropy_backward_kernel(const KernelCall& call) {
  const RowMajor output(call.output(), dtype_of<T>, call.context(), false);
  const RawTensor& gradient = call.input(2);
  const std::int64_t columns = call.output().shape[1];
  scan_rows<T>(call, Scan::softmax, static_cast<T*>(output.raw().data),
               [&](std::int64_t row, std::int64_t target, T* shares) {
                 if (target < 0) return void(std::fill_n(shares, columns, T{0}));
                 const T factor = static_cast<const T*>(gradient.data)[row * gradient.strides[0]];
                 shares[target] -= 1;
                 std::transform(shares, shares + columns, shares, [factor](T share) { return share * factor; });
               });
  output.store(call.context());
}

}  // namespace

void list_simd_cross_entropy(KernelList& list) {
  for (const DType dtype : floating_dtypes) {
    const bool wide = dtype == DType::float64;
    list.push_back({"cross_entropy", dtype, wide ? cross_entropy_kernel<double> : cross_entropy_kernel<float>});
    list.push_back({"cross_entropy_backward", dtype,
                    wide ? cross_entropy_backward_kernel<double> : cross_entropy_backward_kernel<float>});
  }
}

}  // namespace tenslet::detail
