#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/detection/detection_kernels.h"
#include "backends/cpu/detection/geometry.h"
#include "backends/cpu/reference/elements.h"
#include "tenslet/detection_attributes.h"

namespace tenslet::detail {
namespace {

using namespace detection;

void non_max_suppression_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<NonMaxSuppressionAttributes>();
  for_each_index(call.output(1).shape, [&](const Shape& row) {
    const auto score = [&](std::int64_t box) { return read(call.input(1), {row[0], row[1], box}).as<float>(); };
    const auto box_at = [&](std::int64_t box) {
      const auto number = [&](std::int64_t column) { return read(call.input(0), {row[0], box, column}).as<float>(); };
      return Box(std::array{number(0), number(1), number(2), number(3)}.data(), attributes.centered);
    };
    std::vector<std::int64_t> order;
    for (std::int64_t box = 0; box < call.input(1).shape[2]; ++box) {
      if (attributes.score_threshold ? score(box) > *attributes.score_threshold : !std::isnan(score(box)))
        order.push_back(box);
    }
    std::stable_sort(order.begin(), order.end(),
                     [&](std::int64_t left, std::int64_t right) { return score(left) > score(right); });
    std::vector<std::int64_t> kept;
    for (const std::int64_t box : order) {
      const auto suppresses = [&](std::int64_t other) {
        return box_at(box).intersection_over_union(box_at(other)) > attributes.iou_threshold;
      };
      if (std::ssize(kept) < attributes.most_boxes && std::ranges::none_of(kept, suppresses)) kept.push_back(box);
    }
    write(call.output(1), row, std::ssize(kept));
    kept.resize(static_cast<std::size_t>(call.output(0).shape[2]), -1);
    std::int64_t place = 0;
    for (const std::int64_t box : kept) write(call.output(0), {row[0], row[1], place++}, box);
  });
}

/// Calls `add(bin, pixel, weight)` for each term of each bin.
template <class Add>
void for_each_term(const KernelCall& call, const Shape& bins, Add add) {
  const bool takes_maxima = call.attributes<RoiAlignAttributes>().takes_maxima;
  const RawTensor& choosers = call.input(call.input_count() == 4 ? 3 : 0);
  const std::vector<Region> regions = checked_regions(call);
  for_each_index(bins, [&](const Shape& bin) {
    const Region& region = regions[static_cast<std::size_t>(bin[0])];
    Maximum best;
    for_each_index({region.rows.samples, region.columns.samples, 2, 2}, [&](const Shape& term) {
      const Neighbour row = region.rows.neighbours(bin[2], term[0]).at(static_cast<std::size_t>(term[2]));
      const Neighbour column = region.columns.neighbours(bin[3], term[1]).at(static_cast<std::size_t>(term[3]));
      const Shape pixel{region.picture, bin[1], row.pixel, column.pixel};
      const double weight = row.weight * column.weight;
      if (takes_maxima) {
        best.offer(row.pixel, column.pixel, weight, read(choosers, pixel).as<double>());
      } else if (weight != 0) {
        add(bin, pixel, weight / static_cast<double>(region.rows.samples * region.columns.samples));
      }
    });
    if (best.row >= 0) add(bin, Shape{region.picture, bin[1], best.row, best.column}, best.weight);
  });
}

template <bool adjoint>
void roi_align_kernel(const KernelCall& call) {
  const RawTensor& output = call.output();
  std::vector<double> memory(static_cast<std::size_t>(output.size()));
  const RawTensor totals{{DType::float64, output.shape, output.strides}, memory.data()};
  for_each_term(call, adjoint ? call.input().shape : output.shape,
                [&](const Shape& bin, const Shape& pixel, double weight) {
                  *static_cast<double*>(address_of(totals, adjoint ? pixel : bin)) +=
                      weight * read(call.input(), adjoint ? bin : pixel).as<double>();
                });
  for_each_index(output.shape, [&](const Shape& index) { write(output, index, read(totals, index)); });
}

}  // namespace

void list_reference_detection(KernelList& list) {
  add_kernels(list, "non_max_suppression", floating_dtypes, non_max_suppression_kernel);
  add_kernels(list, "roi_align", floating_dtypes, roi_align_kernel<false>);
  add_kernels(list, "roi_align_backward", floating_dtypes, roi_align_kernel<true>);
}

}  // namespace tenslet::detail
