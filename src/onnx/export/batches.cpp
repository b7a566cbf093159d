#include "onnx/export/batches.h"

#include "base/fail.h"
#include "layout/shape.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"

namespace tenslet::detail::exporting {

Batches::Batches(const TensorList& examples, const ExportOptions& options)
    : examples_(examples), axes_(options.batch_axes) {
  if (axes_.empty()) axes_.resize(examples.size(), 0);
  if (axes_.size() != examples.size())
    fail<ArgumentError>("export: expected a batch axis for each of {} examples, got {}", examples.size(), axes_.size());
  for (std::size_t index = 0; index < examples.size(); ++index) {
    std::optional<std::int64_t>& axis = axes_[index];
    if (!axis) continue;
    axis = normalize_axis("export", *axis, examples[index].shape().size());
    const std::int64_t extent = examples[index].size(*axis);
    if (extent == 0)
      fail<ShapeError>("export: expected a batch that is not empty, got shape {}", examples[index].shape());
    if (size_ != 0 && extent != size_) {
      fail<ShapeError>(
          "export: expected one batch size, got {} and, for example {}, {}; name each example's batch axis", size_,
          index, extent);
    }
    size_ = extent;
    input_ = index;
    axis_ = *axis;
  }
  if (size_ == 0) fail<ArgumentError>("export: expected an example with a batch axis, got none");
}

TensorList Batches::of_size(std::int64_t size) const {
  TensorList inputs = examples_;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (axes_[index]) inputs[index] = take(inputs[index], arange(size) % size_, axes_[index]);
  }
  return inputs;
}

}  // namespace tenslet::detail::exporting
