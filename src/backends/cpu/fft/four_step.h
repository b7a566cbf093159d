#pragma once

#include <algorithm>

#include "backends/cpu/fft/fft_simd.h"
#include "tenslet/kernel_call.h"

namespace tenslet::detail::fourier {

/// The fewest points that are worth handing to another thread.
inline constexpr std::int64_t grain_points = 8192;

/// Working memory for `size` values.
template <class T>
class Buffer {
 public:
  Buffer(const KernelContext& context, std::int64_t size) : memory_(context.scratch(size * std::int64_t{sizeof(T)})) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }

 private:
  Scratch memory_;
};

/// Runs a FourStepPlan on one contiguous complex line after another.
template <class T>
class FourStep {
 public:
  /// If `shared` is set, the threads share the panels of each line.
  FourStep(const FourStepPlan<T>& plan, const VectorKernels<T>& kernels, const KernelContext& context, bool shared)
      : plan_(plan),
        kernels_(kernels),
        context_(context),
        shared_(shared),
        rows_(plan.first.length),
        columns_(plan.second.length),
        lanes_(kernels.lanes),
        // One more row keeps the panels out of each other's cache sets.
        panel_stride_((round_up(columns_, lanes_) + 1) * 2 * lanes_),
        first_panel_(context, shared ? 0 : rows_ * 2 * lanes_),
        second_panels_(context, divide_up(rows_, lanes_) * panel_stride_) {}

  /// `to` may be `from`.
  void run(T* to, const T* from, bool inverse, T scale, Lookahead& ahead) const {
    if (!shared_) {
      first_step(from, 0, columns_, first_panel_.data(), inverse, ahead);
      return second_step(to, 0, rows_, inverse, scale, ahead);
    }
    share(columns_, rows_, [&](std::int64_t begin, std::int64_t end, Lookahead& none) {
      first_step(from, begin, end, Buffer<T>(context_, rows_ * 2 * lanes_).data(), inverse, none);
    });
    share(rows_, columns_, [&](std::int64_t begin, std::int64_t end, Lookahead& none) {
      second_step(to, begin, end, inverse, scale, none);
    });
  }

 private:
  /// Hands out whole panels of `count` lines.
  template <class Body>
  void share(std::int64_t count, std::int64_t length, const Body& body) const {
    context_.parallel_for(divide_up(count, lanes_), divide_up(grain_points, lanes_ * length),
                          [&](std::int64_t begin, std::int64_t end) {
                            Lookahead none;
                            body(begin * lanes_, std::min(end * lanes_, count), none);
                          });
  }

  void first_step(const T* from, std::int64_t begin, std::int64_t end, T* panel, bool inverse, Lookahead& ahead) const {
    for (std::int64_t column = begin, group = begin == 0 ? 0 : begin / lanes_; column < end;
         column += lanes_, ++group) {
      kernels_.load(panel, {from + 2 * column, Form::complex, std::min(lanes_, end - column), 1, rows_, columns_},
                    ahead);
      kernels_.transform(panel, plan_.first, inverse, ahead);
      kernels_.turn(second_panels_.data() + column * 2 * lanes_, panel_stride_, panel, plan_, group, inverse, ahead);
    }
  }

  void second_step(T* to, std::int64_t begin, std::int64_t end, bool inverse, T scale, Lookahead& ahead) const {
    T* panel = second_panels_.data() + (begin == 0 ? 0 : begin / lanes_) * panel_stride_;
    for (std::int64_t row = begin; row < end; row += lanes_, panel += panel_stride_) {
      kernels_.transform(panel, plan_.second, inverse, ahead);
      kernels_.store({to + 2 * row, Form::complex, std::min(lanes_, end - row), 1, columns_, rows_}, panel,
                     plan_.second.order.data(), scale, ahead);
    }
  }

  const FourStepPlan<T>& plan_;
  const VectorKernels<T>& kernels_;
  const KernelContext& context_;
  bool shared_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t lanes_;
  std::int64_t panel_stride_;
  Buffer<T> first_panel_;
  Buffer<T> second_panels_;
};

}  // namespace tenslet::detail::fourier
