// Convolution and its two adjoints. `x` is the input and `y` the result, whichever way the windows run. A group of the
// convolution, here a `band`, makes `columns` channels of `y` from `channels` of `x`.
//
// The weight `w` is seen as (channels, bands, taps...), with `w_column_step` between the columns of a band. Its
// gradient is seen as (channels, all columns, taps...). The parts of a split sum follow each other along the first axis
// of `y`, and each takes `samples` places there.
#include "spatial.cl"
#include "group.cl"
#include "tile_entry.cl"

#if HAS_BIAS
#define ADD_BIAS(values, channel) EACH_LANE values[lane] += LOAD(bias, ((channel) + lane) * bias_step);
#else
#define ADD_BIAS(values, channel)
#endif
#if HAS_RESIDUAL
#define ADD_RESIDUAL(values, offset)         \
  T residuals[PACK];                         \
  LOAD_CHANNELS(residual, offset, residuals) \
  EACH_LANE values[lane] += residuals[lane];
#else
#define ADD_RESIDUAL(values, offset)
#endif
#define FINISH(values, sample, channel, i0, i1, i2)                            \
  {                                                                            \
    ADD_BIAS(values, channel)                                                  \
    ADD_RESIDUAL(values, AT(residual, sample, channel, i0, i1, i2))            \
    EACH_LANE values[lane] = has_relu && values[lane] <= 0 ? 0 : values[lane]; \
    STORE_CHANNELS(y, AT(y, sample, channel, i0, i1, i2), values)              \
  }
#define FINISH_HERE(values) FINISH(values, SAMPLE, CHANNEL, COORDINATE(0), COORDINATE(1), COORDINATE(2))

// Splits a number into its places along the axes, which have these extents, and what is left above them.
#define SPLIT(number, extent0, extent1, extent2, place)                                                   \
  const index_t place##_above0 = DIVIDE(number, extent0), place##0 = (number) - place##_above0 * extent0; \
  const index_t place##_above1 = IF_AXIS1(DIVIDE(place##_above0, extent1), place##_above0),               \
                place##1 = IF_AXIS1(place##_above0 - place##_above1 * extent1, 0);                        \
  const index_t place##_rest = IF_AXIS2(DIVIDE(place##_above1, extent2), place##_above1),                 \
                place##2 = IF_AXIS2(place##_above1 - place##_rest * extent2, 0);

// Where a tap of a window reads, and whether that is within an extent.
#define POSITION(n, window, tap) IF_AXIS##n((window) * stride##n + (tap) * dilation##n - padding##n, 0)
#define IS_WITHIN(n, i, extent) IF_AXIS##n((uindex_t)(i) < (uindex_t)extent##n, true)
#define ARE_WITHIN(i, extent) (IS_WITHIN(0, i##0, extent) && IS_WITHIN(1, i##1, extent) && IS_WITHIN(2, i##2, extent))

// Declares a group's tile, its plane, its part of the sum and its band.
#define FIND_TILE                                                                        \
  const index_t plane = DIVIDE(GROUP, tiles_per_plane);                                  \
  const index_t tile = GROUP - plane * tiles_per_plane;                                  \
  const index_t first_row = DIVIDE(tile, tiles_per_row) * TILE_ROWS;                     \
  const index_t first_column = MODULO(tile, tiles_per_row) * TILE_COLUMNS;               \
  const index_t band = MODULO(plane, bands), part = MODULO(DIVIDE(plane, bands), parts); \
  const index_t column_end = columns, depth_begin = part * part_depth;
#define RESULT_PACK PACK

// The elements of a transposed convolution's result whose places leave one remainder by the stride are a phase. They
// use every `tap_step`-th tap from `first_tap`. With tap `t` of those, element `i` reads `start + i - t * input_step`.
typedef struct {
  index_t first_tap, start, taps;
  u64 taps_inverse;
} phase_t;

DEVICE phase_t find_phase(windows_t axis, index_t place, index_t tap_step, phase_t most, phase_t fewer) {
  for (index_t tap = 0; tap < LESSER(tap_step, axis.size); ++tap) {
    const index_t distance = place + axis.padding - tap * axis.dilation;
    if (distance % axis.stride != 0) continue;
    phase_t phase = tap + (most.taps - 1) * tap_step < axis.size ? most : fewer;
    phase.first_tap = tap;
    phase.start = distance / axis.stride;
    return phase;
  }
  most.taps = 0;
  return most;
}

// A product with a row for each point of `y`, or of one phase of it, and a term for each channel of each tap.
KERNEL(convolve_tiles) {
  FIND_TILE
#if TRANSPOSED
  DECLARE_ALL_WINDOWS
  SPLIT(DIVIDE(DIVIDE(plane, bands), parts), phases0, phases1, phases2, remainder)
#define DECLARE_PHASE(n)                                                   \
  const phase_t most##n = {0, 0, taps##n, taps##n##_inverse};              \
  const phase_t fewer##n = {0, 0, fewer_taps##n, fewer_taps##n##_inverse}; \
  const phase_t phase##n = find_phase(windows##n, remainder##n, tap_step##n, most##n, fewer##n);
  DECLARE_PHASE(0) IF_AXIS1(DECLARE_PHASE(1), ) IF_AXIS2(DECLARE_PHASE(2), )
  const index_t depth = channels * phase0.taps * IF_AXIS1(phase1.taps, 1) * IF_AXIS2(phase2.taps, 1);
#define SPLIT_TAPS(k) SPLIT(DIVIDE(k, channels), phase0.taps, phase1.taps, phase2.taps, tap)
#define SOURCE(n) IF_AXIS##n(phase##n.start + point##n - tap##n * input_step##n, 0)
#define TAP(n) IF_AXIS##n(phase##n.first_tap + tap##n * tap_step##n, 0)
#define TARGET(n) IF_AXIS##n(point##n * stride##n + remainder##n, 0)
#define HAS_SOURCE ARE_WITHIN(source, output)
#define HAS_TARGET ARE_WITHIN(target, input)
#else
  const index_t depth = channels * taps0 * IF_AXIS1(taps1, 1) * IF_AXIS2(taps2, 1);
#define SPLIT_TAPS(k) SPLIT(DIVIDE(k, channels), taps0, taps1, taps2, tap)
#define SOURCE(n) POSITION(n, point##n, tap##n)
#define TAP(n) tap##n
#define TARGET(n) point##n
#define HAS_SOURCE ARE_WITHIN(source, input)
#define HAS_TARGET true
#endif
  const index_t depth_end = LESSER(depth_begin + part_depth, depth);
#define LOAD_LEFT(row, k, values)                                              \
  SPLIT(row, points0, points1, points2, point)                                 \
  SPLIT_TAPS(k)                                                                \
  const index_t source0 = SOURCE(0), source1 = SOURCE(1), source2 = SOURCE(2); \
  const index_t channel = band * channels + MODULO(k, channels);               \
  if (HAS_SOURCE) LOAD_PACK(x, AT(x, point_rest, channel, source0, source1, source2), LEFT_PACK, values)
#define LOAD_RIGHT(k, column, values) \
  SPLIT_TAPS(k)                       \
  LOAD_PACK(w, AT(w, MODULO(k, channels), band, TAP(0), TAP(1), TAP(2)) + column * w_column_step, RIGHT_PACK, values)
#define STORE_RESULT(row, column, values)                                      \
  SPLIT(row, points0, points1, points2, point)                                 \
  const index_t target0 = TARGET(0), target1 = TARGET(1), target2 = TARGET(2); \
  if (HAS_TARGET) FINISH(values, part * samples + point_rest, band * columns + column, target0, target1, target2)
#include "tiled_product.cl"
}

// A product with a row for each channel of each tap, and a term for each point of `grad`.
KERNEL(weight_gradient_tiles) {
  FIND_TILE
  const index_t depth_end = LESSER(depth_begin + part_depth, depth);
#define LOAD_LEFT(row, k, values)                                                                               \
  SPLIT(DIVIDE(row, channels), taps0, taps1, taps2, tap)                                                        \
  SPLIT(k, points0, points1, points2, point)                                                                    \
  const index_t i0 = POSITION(0, point0, tap0), i1 = POSITION(1, point1, tap1), i2 = POSITION(2, point2, tap2); \
  if (ARE_WITHIN(i, input))                                                                                     \
    LOAD_PACK(x, AT(x, point_rest, band * channels + MODULO(row, channels), i0, i1, i2), LEFT_PACK, values)
#define LOAD_RIGHT(k, column, values)        \
  SPLIT(k, points0, points1, points2, point) \
  LOAD_PACK(grad, AT(grad, point_rest, band * columns + column, point0, point1, point2), RIGHT_PACK, values)
#define STORE_RESULT(row, column, values)                \
  SPLIT(DIVIDE(row, channels), taps0, taps1, taps2, tap) \
  FINISH(values, part * samples + MODULO(row, channels), band * columns + column, tap0, tap1, tap2)
#include "tiled_product.cl"
}

// For bands that are too thin for tiles. A pack is of whole bands, which then have one channel and one column.
KERNEL(convolve_directly) {
  if (POINT >= points_count) return;
  DECLARE_ALL_WINDOWS
  const index_t band = PACK > 1 ? CHANNEL : DIVIDE(CHANNEL, columns);
  const index_t column = PACK > 1 ? 0 : CHANNEL - band * columns;
#if TRANSPOSED
#define TERMS(n) WINDOWS_AROUND(n)
#define SOURCE(n) i##n
#define TAP(n) IF_AXIS##n(whole_dilations(windows##n, COORDINATE(n) + padding##n - i##n * stride##n), 0)
#else
#define TERMS(n) IF_AXIS##n(taps_inside(windows##n, COORDINATE(n)), make_span(0, 1))
#define SOURCE(n) POSITION(n, COORDINATE(n), i##n)
#define TAP(n) i##n
#endif
  const span_t terms0 = TERMS(0), terms1 = TERMS(1), terms2 = TERMS(2);
  T sums[PACK];
  EACH_LANE sums[lane] = 0;
  for (index_t channel = 0; channel < (PACK > 1 ? 1 : channels); ++channel) {
    EACH_IN(i2, terms2) {
      EACH_IN(i1, terms1) {
        EACH_IN(i0, terms0) {
          const index_t tap0 = TAP(0), tap1 = TAP(1), tap2 = TAP(2);
          if (TRANSPOSED && (tap0 < 0 || tap1 < 0 || tap2 < 0)) continue;
          T values[PACK], weights[PACK];
          LOAD_CHANNELS(x, AT(x, SAMPLE, band * channels + channel, SOURCE(0), SOURCE(1), SOURCE(2)), values)
          LOAD_CHANNELS(w, AT(w, channel, band, tap0, tap1, tap2) + column * w_column_step, weights)
          EACH_LANE sums[lane] = fma(values[lane], weights[lane], sums[lane]);
        }
      }
    }
  }
  FINISH_HERE(sums)
}

// The same for a weight's gradient. Without an input it adds up `grad`, which gives the gradient of the bias.
KERNEL(weight_gradient_directly) {
  if (POINT >= points_count) return;
  const index_t part = DIVIDE(SAMPLE, samples);
  T sums[PACK];
  EACH_LANE sums[lane] = 0;
#if IS_CUDA
#pragma unroll 4
#endif
  for (index_t k = part * part_depth; k < LESSER((part + 1) * part_depth, depth); ++k) {
    SPLIT(k, points0, points1, points2, point)
    T grads[PACK];
    LOAD_CHANNELS(grad, AT(grad, point_rest, CHANNEL, point0, point1, point2), grads)
#if HAS_INPUT
    const index_t i0 = POSITION(0, point0, COORDINATE(0)), i1 = POSITION(1, point1, COORDINATE(1)),
                  i2 = POSITION(2, point2, COORDINATE(2));
    if (!ARE_WITHIN(i, input)) continue;
    T values[PACK];
    const index_t channel = DIVIDE(CHANNEL, columns) * samples + MODULO(SAMPLE, samples);
    LOAD_CHANNELS(x, AT(x, point_rest, channel, i0, i1, i2), values)
    EACH_LANE sums[lane] = fma(values[lane], grads[lane], sums[lane]);
#else
    EACH_LANE sums[lane] += grads[lane];
#endif
  }
  FINISH_HERE(sums)
}

DEFINE_GROUP_MERGE(group_sum, T, PLUS)

// Adds up the parts in `x`, which may be `y` itself if there is one.
KERNEL(finish_convolution) {
  const int sharer = THREAD / (GROUP_SIZE / SHARERS);
  T sums[PACK];
  EACH_LANE sums[lane] = 0;
#if IS_CUDA
#pragma unroll 4
#endif
  for (index_t part = sharer; part < (POINT < points_count ? parts : 0); part += SHARERS) {
    T values[PACK];
    LOAD_CHANNELS(x, HERE(x) + part * samples * x_sample_step, values)
    EACH_LANE sums[lane] += values[lane];
  }
#if SHARERS > 1
  SHARED T scratch[GROUP_SIZE];
  sums[0] = group_sum(sums[0], scratch, SHARERS, GROUP_SIZE / SHARERS);
#endif
  if (POINT < points_count && sharer == 0) FINISH_HERE(sums)
}
