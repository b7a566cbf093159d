// Transforms of one line at a time, by the four-step FFT or Bluestein's algorithm.

#include <algorithm>

#include "backends/cpu/fft/four_step.h"
#include "backends/cpu/fft/job.h"

namespace tenslet::detail::fourier {
namespace {

/// Prefetching a longer line would evict the current one from the level-2 cache.
constexpr std::int64_t longest_lookahead_bytes = 262144;
/// Threads share a pointwise step in pieces of this many points, which is a multiple of any vector's lanes.
constexpr std::int64_t piece_points = 1024;

template <class T>
class LineTransform {
 public:
  /// If `shared` is set, the threads share the work of each line.
  LineTransform(const Job<T>& job, bool shared)
      : job_(job),
        problem_(job.plan.problem),
        points_(problem_.points()),
        shared_(shared),
        chirp_(std::get_if<ChirpPlan<T>>(&job.plan.method)),
        four_step_(chirp_ != nullptr ? chirp_->convolution : std::get<FourStepPlan<T>>(job.plan.method), job.kernels,
                   job.context, shared),
        line_(job.context, is_padded() || is_odd_real() ? 2 * (points_ + 1) : 0),
        convolved_(job.context, chirp_ != nullptr ? 2 * chirp_->convolution.length() : 0) {}

  void run(const T* from, T* to, Lookahead& ahead) const {
    const bool from_real = problem_.kind == Kind::from_real;
    if (is_odd_real()) return from_real ? odd_from_real(from, to, ahead) : odd_to_real(from, to, ahead);
    if (is_padded()) {
      T* const padding = std::copy_n(from, job_.along.extent * job_.input_parts(), line_.data());
      std::fill(padding, line_.data() + problem_.input_length() * job_.input_parts(), T{0});
      from = line_.data();
    }
    if (problem_.kind == Kind::complex) return transform(to, from, ahead);
    return from_real ? paired_from_real(from, to, ahead) : paired_to_real(from, to, ahead);
  }

 private:
  bool is_padded() const { return job_.along.extent < problem_.input_length(); }
  bool is_odd_real() const { return problem_.kind != Kind::complex && !problem_.is_paired(); }

  template <class Body>
  void for_pieces(std::int64_t count, Lookahead& ahead, const Body& body) const {
    if (!shared_) return body(0, count, ahead);
    job_.context.parallel_for(divide_up(count, piece_points), grain_points / piece_points,
                              [&](std::int64_t begin, std::int64_t end) {
                                Lookahead none;
                                body(begin * piece_points, std::min(end * piece_points, count), none);
                              });
  }

  void multiply(T* to, const T* from, const Table<T>& factors, std::int64_t count, Lookahead& ahead) const {
    for_pieces(count, ahead, [&](std::int64_t begin, std::int64_t end, Lookahead& /*next*/) {
      job_.kernels.multiply(to + 2 * begin, from + 2 * begin, factors.data() + 2 * begin, end - begin);
    });
  }

  void untangle(T* to, const T* from, Lookahead& ahead) const {
    for_pieces(points_ / 2, ahead, [&](std::int64_t begin, std::int64_t end, Lookahead& next) {
      job_.kernels.untangle_line(to, from, job_.plan.untangling, begin, end, next);
    });
  }

  /// The complex transform, with its scale. `to` may be `from`.
  void transform(T* to, const T* from, Lookahead& ahead) const {
    if (chirp_ == nullptr) return four_step_.run(to, from, problem_.inverse, job_.scale, ahead);
    const std::int64_t length = chirp_->convolution.length();
    T* const values = convolved_.data();
    multiply(values, from, chirp_->chirp, problem_.points_in(), ahead);
    std::fill(values + 2 * problem_.points_in(), values + 2 * length, T{0});
    four_step_.run(values, values, false, 1, ahead);
    multiply(values, values, chirp_->filter_spectrum, length, ahead);
    four_step_.run(values, values, true, job_.scale, ahead);
    multiply(to, values, chirp_->chirp, problem_.points_out(), ahead);
  }

  void paired_from_real(const T* from, T* to, Lookahead& ahead) const {
    transform(to, from, ahead);
    untangle(to, to, ahead);
    to[2 * points_] = to[0] - to[1];
    to[0] += to[1];
    to[1] = to[2 * points_ + 1] = 0;
  }

  void paired_to_real(const T* from, T* to, Lookahead& ahead) const {
    to[0] = from[0] + from[2 * points_];
    to[1] = from[0] - from[2 * points_];
    untangle(to, from, ahead);
    transform(to, to, ahead);
  }

  void odd_from_real(const T* from, T* to, Lookahead& ahead) const {
    T* const line = line_.data();
    const std::int64_t given = job_.along.extent;
    for (std::int64_t j = 0; j < given; ++j) {
      line[2 * j] = from[j];
      line[2 * j + 1] = 0;
    }
    std::fill(line + 2 * given, line + 2 * points_, T{0});
    transform(line, line, ahead);
    std::copy_n(line, 2 * problem_.output_length(), to);
    to[1] = 0;
  }

  /// By Hermitian symmetry, a frequency and its negative together give twice the real part of the first one's term.
  void odd_to_real(const T* from, T* to, Lookahead& ahead) const {
    T* const line = line_.data();
    const std::int64_t given = job_.along.extent;
    line[0] = from[0];
    line[1] = 0;
    for (std::int64_t part = 2; part < 2 * given; ++part) line[part] = 2 * from[part];
    std::fill(line + 2 * given, line + 2 * points_, T{0});
    transform(line, line, ahead);
    for (std::int64_t j = 0; j < points_; ++j) to[j] = line[2 * j];
  }

  const Job<T>& job_;
  const Problem& problem_;
  std::int64_t points_;
  bool shared_;
  const ChirpPlan<T>* chirp_;
  FourStep<T> four_step_;
  Buffer<T> line_;
  Buffer<T> convolved_;
};

}  // namespace

template <class T>
void transform_lines(const Job<T>& job) {
  const Problem& problem = job.plan.problem;
  const std::int64_t count = point_count(job.across);
  const std::int64_t bytes = problem.output_length() * job.output_parts() * std::int64_t{sizeof(T)};
  // A line's arithmetic is the same whoever does it, so this choice may depend on the thread count.
  const std::int64_t threads = job.context.thread_count();
  const bool shared = problem.points() >= 2 * grain_points && count < 2 * threads && count % threads != 0;
  const auto run = [&](std::int64_t begin, std::int64_t end) {
    const LineTransform<T> transform(job, shared);
    for (Odometer position(job.across, begin); begin < end; ++begin) {
      const T* const from = job.input_at(position);
      T* const to = job.output_at(position);
      const bool looks_ahead = position.advance() && bytes <= longest_lookahead_bytes;
      Lookahead ahead{job.input_at(position), job.output_at(position), looks_ahead ? bytes : 0};
      transform.run(from, to, ahead);
    }
  };
  if (shared) return run(0, count);
  job.context.parallel_for(count, divide_up(grain_points, problem.points()), run);
}

template void transform_lines(const Job<float>&);
template void transform_lines(const Job<double>&);

}  // namespace tenslet::detail::fourier
