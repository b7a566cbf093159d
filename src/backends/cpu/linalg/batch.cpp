#include "backends/cpu/linalg/batch.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// In multiplications: the least work that is worth handing to another thread, and the fixed cost of each matrix.
constexpr double grain_work = 16384;
constexpr double starting_work = 256;

}  // namespace

Batch::Batch(const KernelCall& call) : call_(call) {
  std::size_t rank = 0;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    const RawTensor& input = call.input(index);
    rank = std::max(rank, input.shape.size() - 2);
    origin_.inputs[index] = {element_at(input, 0), input.dtype, input.strides[input.strides.size() - 2],
                             input.strides.back()};
  }
  shape_ = Shape(call.output().shape.begin(), call.output().shape.begin() + rank);
  for (std::size_t axis = rank; axis-- > 0;) {
    LoopAxis& step = axes_.emplace_back(LoopAxis{shape_[axis]});
    for (std::size_t index = 0; index < call.input_count(); ++index)
      step.stride[index] = broadcast_stride(call.input(index), axis, rank + 2);
  }
  for (std::size_t index = 0; index < call.output_count(); ++index) {
    const RawTensor& output = call.output(index);
    origin_.outputs[index] = {element_at(output, 0), output.dtype,
                              output.shape.size() > rank ? output.shape.back() : 1};
    output_bytes_[index] = output.size() / point_count(axes_) * itemsize(output.dtype);
  }
}

Batch::Item Batch::item_at(const Odometer& inputs, std::int64_t position) const {
  Item item = origin_;
  for (std::size_t index = 0; index < call_.input_count(); ++index) {
    // An empty tensor has no memory to offset into.
    if (call_.input(index).size() > 0)
      item.inputs[index].data += inputs.offset(index) * itemsize(item.inputs[index].dtype);
  }
  for (std::size_t index = 0; index < call_.output_count(); ++index)
    item.outputs[index].data += position * output_bytes_[index];
  return item;
}

void Batch::run(std::string_view op, std::string_view expectation, FunctionRef<void(Share)> worker) const {
  const std::int64_t count = point_count(axes_);
  const double work = static_cast<double>(rows() * columns()) * static_cast<double>(std::min(rows(), columns()));
  const auto grain = static_cast<std::int64_t>(grain_work / (work + starting_work)) + 1;
  std::mutex mutex;
  std::int64_t first_failure = count;
  call_.context().parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    worker([&](ItemWork step) {
      for (Odometer inputs(axes_, begin); begin < end; ++begin, inputs.advance()) {
        if (step(item_at(inputs, begin))) continue;
        const std::lock_guard lock(mutex);
        first_failure = std::min(first_failure, begin);
        return;
      }
    });
  });
  if (first_failure < count) fail_at(op, expectation, first_failure);
}

void Batch::fail_at(std::string_view op, std::string_view expectation, std::int64_t position) const {
  const Odometer at(axes_, position);
  Shape index;
  for (std::size_t axis = call_.input().shape.size() - 2; axis-- > 0;) index.push_back(at.index(axis));
  if (index.empty()) fail<ArgumentError>("{}: expected {}, got one that is not", op, expectation);
  fail<ArgumentError>("{}: expected {}, got one that is not at batch index {}", op, expectation, index);
}

}  // namespace tenslet::detail
