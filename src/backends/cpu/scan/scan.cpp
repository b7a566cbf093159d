// Feeds a scanner with panels of lines.

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/copy/plane.h"
#include "backends/cpu/kernel_list.h"
#include "backends/cpu/scan/scanner.h"
#include "base/integer_math.h"
#include "base/tailoring.h"
#include "layout/loop.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

/// The size of a staged panel that stays in the level-1 cache, for scanners that take lines in pieces.
constexpr std::int64_t panel_elements = 2048;
/// Softmax needs whole lines and reads them three times, so its panel of columns is sized for the level-2 cache.
constexpr std::int64_t whole_panel_elements = 32768;
constexpr std::int64_t widest_panel = 1024;
/// The fewest elements that are worth handing to another thread.
constexpr std::int64_t grain_elements = 8192;

LinePlan plan_scan(const RawTensor& input, const RawTensor& output, std::size_t axis) {
  LoopAxes across;
  for (std::size_t other = input.shape.size(); other-- > 0;) {
    if (other != axis && input.shape[other] > 1)
      across.push_back({input.shape[other], {input.strides[other], output.strides[other]}});
  }
  return plan_lines({{input.shape[axis], {input.strides[axis], output.strides[axis]}}}, std::move(across));
}

class TiledScan {
 public:
  TiledScan(const KernelCall& call, Scan scan)
      : input_(call.input()),
        output_(call.output()),
        scanner_(find_scanner(scan, output_.dtype)),
        plan_(plan_scan(input_, output_,
                        normalize_axis("scan", call.attributes<AxisAttributes>().axis, input_.shape.size()))),
        line_(plan_.along[0]),
        across_(plan_.across[0]),
        stages_input_(!panel_of(input_, 0, 0).has_rows_of(scanner_.lane, plan_.columns().extent)),
        stages_output_(!panel_of(output_, 1, 0).has_rows_of(scanner_.lane, plan_.columns().extent)) {
    const bool interleaved = std::abs(across_.stride[0]) < std::abs(line_.stride[0]);
    if (plan_.vectors_along) {
      lines_ = std::clamp<std::int64_t>(panel_elements / line_.extent, interleaved ? 16 : 1, widest_panel);
    } else {
      const std::int64_t budget = interleaved ? whole_panel_elements : panel_elements;
      const std::int64_t widest = scanner_.takes_pieces && interleaved
                                      ? widest_panel
                                      : std::clamp<std::int64_t>(budget / line_.extent, 64, widest_panel);
      lines_ = balanced_part(across_.extent, widest, 16);
    }
    lines_ = std::min(lines_, across_.extent);
    piece_ = line_.extent;
    if (scanner_.takes_pieces && (stages_input_ || stages_output_))
      piece_ = std::min(piece_, round_up(divide_up(panel_elements, lines_), 16));
    plan_.across[0] = blocked(across_, lines_);
  }

  void run(const KernelContext& context) const {
    const std::int64_t stage_bytes = round_up(lines_ * piece_ * itemsize(scanner_.lane), 64);
    const std::int64_t input_bytes = stages_input_ ? stage_bytes : 0;
    const std::int64_t output_bytes = stages_output_ ? stage_bytes : 0;
    context.parallel_for(point_count(plan_.across), divide_up(grain_elements, lines_ * line_.extent),
                         [&](std::int64_t begin, std::int64_t end) {
                           const Scratch scratch =
                               context.scratch(input_bytes + output_bytes + lines_ * scan_state_bytes);
                           for (Odometer block(plan_.across, begin); begin < end; ++begin, block.advance()) {
                             scan_block(block, scratch.data(), scratch.data() + input_bytes,
                                        scratch.data() + input_bytes + output_bytes);
                           }
                         });
  }

 private:
  Plane panel_of(const RawTensor& tensor, std::size_t operand, std::int64_t offset) const {
    const Plane lines_as_rows{element_at(tensor, offset), tensor.dtype, across_.stride[operand], line_.stride[operand]};
    return plan_.vectors_along ? lines_as_rows : lines_as_rows.transposed();
  }

  void scan_block(const Odometer& block, std::byte* input_stage, std::byte* output_stage, std::byte* state) const {
    const std::int64_t lines = std::min(lines_, across_.extent - block.index(0) * lines_);
    for (std::int64_t start = 0; start < line_.extent; start += piece_) {
      const std::int64_t length = std::min(piece_, line_.extent - start);
      const std::int64_t rows = plan_.vectors_along ? lines : length;
      const std::int64_t columns = plan_.vectors_along ? length : lines;
      const Plane input = panel_of(input_, 0, block.offset(0) + start * line_.stride[0]);
      const Plane output = panel_of(output_, 1, block.offset(1) + start * line_.stride[1]);
      const Plane from = stages_input_ ? Plane{input_stage, scanner_.lane, columns} : input;
      const Plane to = stages_output_ ? Plane{output_stage, scanner_.lane, columns} : output;
      if (stages_input_) copy_plane(from, input, rows, columns);
      (plan_.vectors_along ? scanner_.rows : scanner_.columns)(
          {from.data, from.row_stride, to.data, to.row_stride, rows, columns, state, start == 0});
      if (stages_output_) copy_plane(output, to, rows, columns);
    }
  }

  const RawTensor& input_;
  const RawTensor& output_;
  Scanner scanner_;
  LinePlan plan_;
  LoopAxis line_;
  LoopAxis across_;
  bool stages_input_;
  bool stages_output_;
  /// A panel holds this many elements of this many lines.
  std::int64_t piece_ = 1;
  std::int64_t lines_ = 1;
};

template <Scan scan>
void scan_kernel(const KernelCall& call) {
  TiledScan(call, scan).run(call.context());
}

}  // namespace

void list_simd_scans(KernelList& list) {
  add_kernels(list, "cumulative_sum", all_dtypes, if_kept({"cumulative_sum"}, scan_kernel<Scan::cumulative_sum>));
  add_kernels(list, "cumulative_prod", all_dtypes, if_kept({"cumulative_prod"}, scan_kernel<Scan::cumulative_prod>));
  add_kernels(list, "softmax", floating_dtypes, if_kept({"softmax"}, scan_kernel<Scan::softmax>));
  add_kernels(list, "log_softmax", floating_dtypes, if_kept({"log_softmax"}, scan_kernel<Scan::log_softmax>));
}

}  // namespace tenslet::detail
