#include <tenslet/fft.h>

#include "ops/op_table.h"

namespace tenslet::testing {
namespace {

using Transform = Tensor (*)(const Tensor&, const fft::AxisOptions&);

/// A transform whose length is the axis's extent plus `extra`. With "ortho", its error is that of a typical input.
OpRow transform_row(const char* name, Transform transform, std::int64_t axis, std::int64_t extra, bool takes_complex) {
  const auto call = [=](const TensorList& inputs) {
    const std::int64_t n = std::max<std::int64_t>(inputs[0].size(axis) + extra, 1);
    return TensorList{transform(inputs[0], {n, axis, fft::Norm::ortho})};
  };
  OpRow row{.name = name, .arity = 1, .function = call, .domain = {}, .ulps = 64, .least_rank = 1};
  row.takes_complex = takes_complex;
  return row;
}

}  // namespace

std::vector<OpRow> fft_rows() {
  fft::register_ops();
  return {
      transform_row("fft", fft::fft, -1, 0, true),
      transform_row("fft inverse padded", fft::ifft, 0, 3, true),
      transform_row("rfft cut", fft::rfft, -1, -1, false),
      transform_row("rfft inverse padded", fft::ihfft, 0, 1, false),
      transform_row("irfft cut", fft::irfft, -1, 0, true),
      transform_row("irfft forward padded", fft::hfft, 0, 7, true),
  };
}

}  // namespace tenslet::testing
