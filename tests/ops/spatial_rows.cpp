#include <tenslet/nn/pooling.h>
#include <tenslet/nn/resampling.h>

#include "ops/nn/spatial.h"
#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

namespace F = nn::functional;
using nn::GridPadding;
using nn::Interpolation;

/// One sample, whose channels run along the last axis of `x`, and which has two spatial axes.
Tensor channels_last(X x) { return moveaxis(x.ndim() == 2 ? x.unsqueeze(0) : x, -1, 0).unsqueeze(0); }

/// The same with the channels along the first axis.
Tensor channels_first(X x) { return (x.ndim() == 2 ? x.unsqueeze(1) : x).unsqueeze(0); }

OpRow maxima(const char* name, Tensor (*function)(X)) {
  return real_only(inexact(on(name, 2, function, true), 0, anything, numeric));
}

OpRow weighted(const char* name, Tensor (*function)(X)) {
  return real_only(inexact(on(name, 2, function, true), 16, ordinary, floating));
}

/// `interpolate` takes uint8 too, which a row has no way to say.
Tensor unless_bytes(X x) { return x.dtype() == DType::uint8 ? x.astype(DType::int8) : x; }

/// The op that is the gradient of `max_pool`, with places that overlapping windows share.
Tensor unpooled(X x) {
  const std::int64_t count = x.size(-1);
  const MaxPoolAttributes attributes{{{2 * count + 1, count, 3, 2}}, true, true};
  const Tensor values = x.reshape({1, -1, count});
  const Tensor places = (arange(x.size()) * 2 % 3).astype(DType::uint8).reshape(values.shape());
  return apply(KernelRegistry::global().op("max_unpool"), attributes, {values, places})[0];
}

OpRow sampling(const char* name, Tensor (*image)(X), F::GridSampleOptions options) {
  const auto call = [=](In in) {
    const Tensor points = in[1].flatten().slice(0, 0, 19);
    return TensorList{F::grid_sample(image(in[0]), stack({points, points.flip()}, -1).view({1, 1, -1, 2}), options)};
  };
  return real_only({name, 2, call, floating, {-1.2, 1.2}, 64, 2, true});
}

}  // namespace

std::vector<OpRow> spatial_rows() {
  detail::register_spatial();
  return {
      maxima("max_pool channels last",
             [](X x) { return F::max_pool2d(channels_last(x), 3, {.stride = 2, .padding = 1}); }),
      maxima("max_pool adaptive", [](X x) { return F::adaptive_max_pool2d(channels_first(x), {1, 3}); }),
      real_only(inexact(on("max_unpool", 2, unpooled, true), 1, ordinary, floating)),
      weighted("resample mean", [](X x) { return F::avg_pool2d(channels_last(x), 3, {.stride = 2, .padding = 1}); }),
      weighted("resample cubic",
               [](X x) {
                 return F::interpolate(unless_bytes(channels_first(x)), {.size = 3, .mode = Interpolation::bicubic});
               }),
      real_only(on(
          "resample nearest", 2, [](X x) { return F::interpolate(channels_last(x), {.size = 3}); }, true)),
      sampling("grid_sample bilinear", channels_last, {}),
      sampling("grid_sample bicubic", channels_first, {Interpolation::bicubic, GridPadding::reflection, true}),
  };
}

}  // namespace tenslet::testing
