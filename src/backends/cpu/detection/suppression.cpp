// Greedy non-maximum suppression. Each picture and class is a task of its own.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/detection/detection_kernels.h"
#include "backends/cpu/detection/geometry.h"
#include "base/integer_math.h"
#include "tenslet/detection_attributes.h"

namespace tenslet::detail::detection {
namespace {

/// The least that is worth handing to another thread.
constexpr std::int64_t grain_scores = 4096;

struct Candidate {
  float score;
  std::int32_t box;
};

/// One thread's memory.
class Suppressor {
 public:
  explicit Suppressor(const NonMaxSuppressionAttributes& attributes) : attributes_(attributes) {}

  /// Fills `kept` with the numbers of the boxes that are kept, and then with -1. Returns how many are kept.
  std::int32_t run(const float* boxes, std::span<const float> scores, std::span<std::int32_t> kept) {
    candidates_.clear();
    kept_boxes_.clear();
    const bool has_threshold = attributes_.score_threshold.has_value();
    const float threshold = attributes_.score_threshold.value_or(0);
    for (std::size_t box = 0; box < scores.size(); ++box) {
      if (has_threshold ? scores[box] > threshold : !std::isnan(scores[box]))
        candidates_.push_back({scores[box], static_cast<std::int32_t>(box)});
    }
    // Usually few candidates are looked at, so a heap is cheaper than a sort.
    const auto is_worse = [](const Candidate& left, const Candidate& right) {
      return left.score != right.score ? left.score < right.score : left.box > right.box;
    };
    std::ranges::make_heap(candidates_, is_worse);
    std::ranges::fill(kept, -1);
    for (; !candidates_.empty() && kept_boxes_.size() < kept.size(); candidates_.pop_back()) {
      std::ranges::pop_heap(candidates_, is_worse);
      const Box box(boxes + std::int64_t{4} * candidates_.back().box, attributes_.centered);
      const auto suppresses = [&](const Box& other) {
        return box.intersection_over_union(other) > attributes_.iou_threshold;
      };
      if (std::ranges::any_of(kept_boxes_, suppresses)) continue;
      kept[kept_boxes_.size()] = candidates_.back().box;
      kept_boxes_.push_back(box);
    }
    return static_cast<std::int32_t>(kept_boxes_.size());
  }

 private:
  NonMaxSuppressionAttributes attributes_;
  std::vector<Candidate> candidates_;
  std::vector<Box> kept_boxes_;
};

void suppression_kernel(const KernelCall& call) {
  const KernelContext& context = call.context();
  const std::int64_t most = call.output(0).shape[2];
  if (most == 0) return fill_tensor(call.output(1), 0, context);
  const RowMajor boxes(call.input(0), DType::float32, context);
  const RowMajor scores(call.input(1), DType::float32, context);
  const std::int64_t classes = call.input(1).shape[1];
  const std::int64_t count = call.input(1).shape[2];
  context.parallel_for(
      call.output(1).size(), divide_up(grain_scores, count), [&](std::int64_t begin, std::int64_t end) {
        Suppressor suppressor(call.attributes<NonMaxSuppressionAttributes>());
        for (std::int64_t row = begin; row < end; ++row) {
          static_cast<std::int32_t*>(call.output(1).data)[row] = suppressor.run(
              static_cast<const float*>(boxes.raw().data) + row / classes * count * 4,
              {static_cast<const float*>(scores.raw().data) + row * count, static_cast<std::size_t>(count)},
              {static_cast<std::int32_t*>(call.output(0).data) + row * most, static_cast<std::size_t>(most)});
        }
      });
}

}  // namespace
}  // namespace tenslet::detail::detection

void tenslet::detail::list_simd_suppression(KernelList& list) {
  add_kernels(list, "non_max_suppression", floating_dtypes, detection::suppression_kernel);
}
