#include <tenslet/fft.h>

#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

/// A transform whose length is the axis's extent plus `extra`. With "ortho", its error is that of a typical input.
OpRow transform(const char* name, Tensor (*function)(X, const fft::AxisOptions&), std::int64_t axis,
                std::int64_t extra) {
  const auto call = [=](In in) {
    const std::int64_t n = std::max<std::int64_t>(in[0].size(axis) + extra, 1);
    return TensorList{function(in[0], {n, axis, fft::Norm::ortho})};
  };
  return {name, 1, call, every, ordinary, 64, 1};
}

}  // namespace

std::vector<OpRow> fft_rows() {
  fft::register_ops();
  return {
      transform("fft", fft::fft, -1, 0),
      transform("fft inverse padded", fft::ifft, 0, 3),
      real_only(transform("rfft cut", fft::rfft, -1, -1)),
      real_only(transform("rfft inverse padded", fft::ihfft, 0, 1)),
      transform("irfft cut", fft::irfft, -1, 0),
      transform("irfft forward padded", fft::hfft, 0, 7),
  };
}

}  // namespace tenslet::testing
