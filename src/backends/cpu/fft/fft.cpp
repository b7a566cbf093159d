// The tuned kernel: it finds the plan for a call, and arranges the lines as that plan needs them.

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/fft/fft_kernels.h"
#include "backends/cpu/fft/job.h"
#include "base/dtype_dispatch.h"
#include "layout/shape.h"
#include "tenslet/fft_attributes.h"

namespace tenslet::detail {
namespace {

using namespace fourier;

/// The axes over the lines. The first is the input's fastest that can fill a vector, or else the longest.
LoopAxes axes_across(const RawTensor& input, const RawTensor& output, std::size_t axis, std::int64_t lanes) {
  LoopAxes across;
  for (std::size_t other = input.shape.size(); other-- > 0;) {
    if (other != axis && input.shape[other] > 1)
      across.push_back({input.shape[other], {input.strides[other], output.strides[other]}});
  }
  sort_and_merge(across);
  if (across.empty()) across.emplace_back();
  auto* const widest =
      std::ranges::max_element(across, {}, [&](const LoopAxis& at) { return std::min(at.extent, lanes); });
  std::rotate(across.begin(), widest, widest + 1);
  return across;
}

bool has_rows(const RawTensor& tensor, std::size_t axis) {
  return tensor.strides[axis] == 1 || tensor.shape[axis] == 1;
}

/// A tensor whose lines are contiguous: the given one if they are, and otherwise uninitialised memory of its shape.
class Rows {
 public:
  Rows(const RawTensor& tensor, std::size_t axis, const KernelContext& context)
      : is_copy_(!has_rows(tensor, axis)),
        memory_(context.scratch(is_copy_ ? tensor.size() * itemsize(tensor.dtype) : 0)),
        raw_(tensor) {
    if (!is_copy_) return;
    raw_.data = memory_.data();
    raw_.strides[axis] = 1;
    std::int64_t stride = tensor.shape[axis];
    for (std::size_t other = tensor.shape.size(); other-- > 0;) {
      if (other != axis) raw_.strides[other] = std::exchange(stride, stride * tensor.shape[other]);
    }
  }

  bool is_copy() const { return is_copy_; }
  const RawTensor& raw() const { return raw_; }

 private:
  bool is_copy_;
  Scratch memory_;
  RawTensor raw_;
};

Kind kind_between(DType from, DType to) {
  if (from == to) return Kind::complex;
  return is_complex(to) ? Kind::from_real : Kind::to_real;
}

template <class T>
void transform(const KernelCall& call) {
  const auto& attributes = call.attributes<FftAttributes>();
  const KernelContext& context = call.context();
  const VectorKernels<T>& kernels = vector_kernels<T>();
  RawTensor input = call.input();
  const RawTensor& output = call.output();
  const std::size_t axis = normalize_axis("fft", attributes.axis, input.shape.size());
  if (input.shape[axis] == 0) return fill_tensor(output, 0, context);

  Problem problem{attributes.n, kind_between(input.dtype, output.dtype), attributes.inverse,
                  has_rows(input, axis) && has_rows(output, axis) ? Batch::rows : Batch::strided, kernels.lanes};
  input.shape[axis] = std::min(input.shape[axis], problem.input_length());
  if (2 * axes_across(input, output, axis, kernels.lanes)[0].extent <= kernels.lanes) problem.batch = Batch::few;
  const std::shared_ptr<const Plan<T>> plan = find_plan<T>(problem);

  const auto job_between = [&](const RawTensor& from, const RawTensor& to) {
    return Job<T>{.plan = *plan,
                  .kernels = kernels,
                  .context = context,
                  .input = static_cast<const T*>(from.data),
                  .output = static_cast<T*>(to.data),
                  .along = {from.shape[axis],
                            {has_rows(from, axis) ? 1 : from.strides[axis], has_rows(to, axis) ? 1 : to.strides[axis]}},
                  .across = axes_across(from, to, axis, kernels.lanes),
                  .scale = static_cast<T>(attributes.scale)};
  };
  if (std::holds_alternative<PanelPlan<T>>(plan->method)) return transform_panels(job_between(input, output));

  const Rows from(input, axis, context);
  const Rows to(output, axis, context);
  if (from.is_copy()) copy_tensor(from.raw(), input, context);
  transform_lines(job_between(from.raw(), to.raw()));
  if (to.is_copy()) copy_tensor(output, to.raw(), context);
}

void fft_kernel(const KernelCall& call) {
  return real_dtype(call.dtype()) == DType::float64 ? transform<double>(call) : transform<float>(call);
}

}  // namespace

void list_simd_fft(KernelList& list) { add_fft_kernels(list, fft_kernel); }

}  // namespace tenslet::detail
