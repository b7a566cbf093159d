// Transforms of many lines at once, with one line in each SIMD lane.

#include <algorithm>

#include "backends/cpu/fft/four_step.h"
#include "backends/cpu/fft/job.h"

namespace tenslet::detail::fourier {
namespace {

template <class T>
class PanelTransform {
 public:
  explicit PanelTransform(const Job<T>& job)
      : job_(job),
        problem_(job.plan.problem),
        plan_(std::get<PanelPlan<T>>(job.plan.method)),
        kernels_(job.kernels),
        lanes_(job.kernels.lanes),
        panel_(job.context, (plan_.length + 1) * 2 * lanes_) {}

  void run(const T* from, T* to, std::int64_t count, Lookahead& ahead) const {
    const Form real_form = problem_.is_paired() ? Form::paired : Form::real;
    const Form input_form = problem_.kind == Kind::from_real ? real_form : Form::complex;
    const Form output_form = problem_.kind == Kind::to_real ? real_form : Form::complex;
    const LoopAxis& along = job_.along;
    const PerOperand& line_strides = job_.across[0].stride;

    clear_unloaded(input_form);
    kernels_.load(row(0), {from, input_form, count, line_strides[0], along.extent, along.stride[0]}, ahead);
    if (problem_.kind == Kind::to_real) complete_spectrum(ahead);
    kernels_.transform(row(0), plan_, problem_.inverse, ahead);
    if (problem_.kind == Kind::from_real) halve_spectrum(ahead);
    kernels_.store({to, output_form, count, line_strides[1], problem_.output_length(), along.stride[1]}, row(0),
                   plan_.order.data(), job_.scale, ahead);
  }

 private:
  T* row(std::int64_t index) const { return panel_.data() + index * 2 * lanes_; }

  /// Zeroes the padding, and the imaginary parts of real points.
  void clear_unloaded(Form form) const {
    const std::int64_t element = form == Form::paired ? lanes_ : 2 * lanes_;
    const std::int64_t loaded = form == Form::real ? 0 : job_.along.extent;
    std::fill(row(0) + loaded * element, row(0) + problem_.input_length() * element, T{0});
  }

  /// Turns half a spectrum into the input of the complex transform.
  void complete_spectrum(Lookahead& ahead) const {
    T* const first = row(0);
    if (problem_.is_paired()) {
      const T* const last = row(plan_.length);
      for (std::int64_t lane = 0; lane < lanes_; ++lane) first[lanes_ + lane] = first[lane] - last[lane];
      for (std::int64_t lane = 0; lane < lanes_; ++lane) first[lane] += last[lane];
      return kernels_.untangle_panel(first, nullptr, job_.plan.untangling, ahead);
    }
    std::fill_n(first + lanes_, lanes_, T{0});
    for (std::int64_t k = 1; 2 * k < plan_.length; ++k) {
      const T* const low = row(k);
      T* const high = row(plan_.length - k);
      for (std::int64_t lane = 0; lane < lanes_; ++lane) {
        high[lane] = low[lane];
        high[lanes_ + lane] = -low[lanes_ + lane];
      }
    }
  }

  /// Turns the output of the complex transform into half a spectrum.
  void halve_spectrum(Lookahead& ahead) const {
    T* const first = row(0);
    if (problem_.is_paired()) {
      T* const last = row(plan_.length);
      for (std::int64_t lane = 0; lane < lanes_; ++lane) last[lane] = first[lane] - first[lanes_ + lane];
      for (std::int64_t lane = 0; lane < lanes_; ++lane) first[lane] += first[lanes_ + lane];
      std::fill_n(last + lanes_, lanes_, T{0});
      kernels_.untangle_panel(first, plan_.order.data(), job_.plan.untangling, ahead);
    }
    std::fill_n(first + lanes_, lanes_, T{0});
  }

  const Job<T>& job_;
  const Problem& problem_;
  const PanelPlan<T>& plan_;
  const VectorKernels<T>& kernels_;
  std::int64_t lanes_;
  Buffer<T> panel_;
};

/// The bytes to prefetch for the next panel: none, unless its lines are contiguous and close together.
template <class T>
std::int64_t lookahead_bytes(const Job<T>& job) {
  const std::int64_t input_stride = job.across[0].stride[0];
  const std::int64_t output_length = job.plan.problem.output_length();
  const bool is_dense = job.along.stride[0] == 1 && job.along.stride[1] == 1 && input_stride >= 0 &&
                        input_stride <= 2 * job.along.extent && job.across[0].stride[1] == output_length;
  const std::int64_t values = std::max(input_stride * job.input_parts(), output_length * job.output_parts());
  return is_dense ? job.kernels.lanes * values * std::int64_t{sizeof(T)} : 0;
}

}  // namespace

template <class T>
void transform_panels(const Job<T>& job) {
  const std::int64_t lanes = job.kernels.lanes;
  const std::int64_t bytes = lookahead_bytes(job);
  LoopAxes panels = job.across;
  panels[0] = blocked(panels[0], lanes);
  const std::int64_t grain = divide_up(grain_points, lanes * job.plan.problem.points());
  job.context.parallel_for(point_count(panels), grain, [&](std::int64_t begin, std::int64_t end) {
    const PanelTransform<T> transform(job);
    for (Odometer position(panels, begin); begin < end; ++begin) {
      const T* const from = job.input_at(position);
      T* const to = job.output_at(position);
      const std::int64_t count = std::min(lanes, job.across[0].extent - position.index(0) * lanes);
      const bool has_next = position.advance();
      Lookahead ahead{job.input_at(position), job.output_at(position), has_next ? bytes : 0};
      transform.run(from, to, count, ahead);
    }
  });
}

template void transform_panels(const Job<float>&);
template void transform_panels(const Job<double>&);

}  // namespace tenslet::detail::fourier
