// Resampling: a banded matrix along each axis, whose rows a thread works out as it needs them. They are those of
// backends/cpu/spatial/taps.cpp. FILTERn is one of these, in the order of ResampleFilter, and T is a float.
#include "spatial.cl"
#include "cubic.cl"

enum { NEAREST, LINEAR, CUBIC, SMOOTH_LINEAR, SMOOTH_CUBIC, SUM, MEAN, PADDED_MEAN, NEAREST_IN_FLOAT32 };

// Where the rows lie in the input: at `(i + shift) * step + origin`. Floats of 32 bits would lose the fraction far from
// the origin, so they find it in fixed point, with 64 bits on either side.
typedef struct {
  T shift, step, origin;
  i64 start_whole, step_whole;
  u64 start_fraction, step_fraction;
} samples_t;

#define DECLARE_AXIS(n)                                                                            \
  DECLARE_WINDOWS(n)                                                                               \
  const samples_t samples##n = {shift##n,      step##n,           origin##n,       start_whole##n, \
                                step_whole##n, start_fraction##n, step_fraction##n};
#define DECLARE_AXES DECLARE_AXIS(0) IF_AXIS1(DECLARE_AXIS(1), ) IF_AXIS2(DECLARE_AXIS(2), )

// A row reads `taps`. Its position is `whole + fraction`, and `factor` normalises its weights.
typedef struct {
  span_t taps;
  i64 whole;
  T fraction, factor;
} row_t;

DEVICE row_t make_row(span_t taps) {
  const row_t row = {taps, 0, 0, 1};
  return row;
}

DEVICE row_t positioned_row(samples_t samples, index_t i) {
  row_t row = make_row(make_span(0, 1));
#if T_BITS == 64
  const T position = fmin(fmax((i + samples.shift) * samples.step + samples.origin, -0x1p61), 0x1p61);
  row.whole = (i64)floor(position);
  row.fraction = position - floor(position);
#else
  const u64 low = (u64)i * samples.step_fraction + samples.start_fraction;
  row.whole = samples.start_whole + i * samples.step_whole + (i64)multiply_high_u64(i, samples.step_fraction) +
              (low < samples.start_fraction);
  row.fraction = (u32)(low >> 32) * 0x1p-32f;
#endif
  return row;
}

DEVICE index_t element_at(i64 position, index_t extent) { return (index_t)LESSER(GREATER(position, 0), extent - 1); }

DEVICE span_t elements_between(i64 first, i64 last, index_t extent) {
  return make_span(element_at(first, extent), element_at(last, extent) + 1 - element_at(first, extent));
}

DEVICE T smooth_weight(int filter, samples_t samples, row_t row, index_t element) {
  const T distance = fabs((T)(element - row.whole) - row.fraction) / GREATER(samples.step, 1);
  if (filter == SMOOTH_LINEAR) return GREATER(1 - distance, 0);
  if (distance < 1) return (1.5f * distance - 2.5f) * distance * distance + 1;
  return distance < 2 ? -0.5f * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

DEVICE row_t row_at(int filter, windows_t axis, samples_t samples, index_t i) {
  if (filter == NEAREST_IN_FLOAT32) {
    const f32 position = ((f32)i + (f32)samples.shift) * (f32)samples.step + (f32)samples.origin;
    return make_row(make_span((index_t)fmin(fmax(position, 0.0f), (f32)(axis.input - 1)), 1));
  }
  if (filter >= SUM) {
    row_t row = make_row(window_at(axis, i));
    const bool counts_padding = filter == PADDED_MEAN && axis.size != 0;
    const index_t count = counts_padding ? LESSER(axis.size, axis.padded - i * axis.stride) : row.taps.count;
    if (filter != SUM) row.factor = 1 / (T)GREATER(count, 1);
    return row;
  }
  row_t row = positioned_row(samples, i);
  if (filter == NEAREST) {
    row.taps.first = element_at(row.whole, axis.input);
  } else if (filter == LINEAR) {
    row.taps = elements_between(row.whole, row.whole + (row.fraction > 0), axis.input);
  } else if (filter == CUBIC) {
    row.taps = elements_between(row.whole - 1, row.whole + 2, axis.input);
  } else {
    const T radius = GREATER(samples.step, 1) * (filter == SMOOTH_CUBIC ? 2 : 1);
    row.taps = elements_between(row.whole + (i64)floor(row.fraction - radius) + 1,
                                row.whole + (i64)floor(row.fraction + radius), axis.input);
    T total = 0;
    EACH_IN(element, row.taps) total += smooth_weight(filter, samples, row, element);
    row.factor = total == 0 ? 0 : 1 / total;
  }
  return row;
}

DEVICE T weight_of(int filter, windows_t axis, samples_t samples, row_t row, index_t element) {
  if (filter == LINEAR) return row.taps.count == 1 ? 1 : element == row.taps.first ? 1 - row.fraction : row.fraction;
  if (filter == SMOOTH_LINEAR || filter == SMOOTH_CUBIC)
    return smooth_weight(filter, samples, row, element) * row.factor;
  if (filter != CUBIC) return row.factor;
  // The neighbours beyond an end all fall on its element.
  T weight = 0;
  UNROLLED for (int neighbour = 0; neighbour < 4; ++neighbour) {
    if (element_at(row.whole - 1 + neighbour, axis.input) == element)
      weight += cubic_weight(neighbour, 0, row.fraction);
  }
  return weight;
}

#define ROW(n, i) IF_AXIS##n(row_at(FILTER##n, windows##n, samples##n, i), make_row(make_span(0, 1)))
#define WEIGHT(n, row, element) IF_AXIS##n(weight_of(FILTER##n, windows##n, samples##n, row, element), 1)

// The first row that ends after an element, or with `is_past` the first that starts after it.
DEVICE index_t search_rows(int filter, windows_t axis, samples_t samples, index_t element, bool is_past) {
  index_t low = 0, high = axis.output;
  while (low < high) {
    const index_t middle = (low + high) / 2;
    const span_t taps = row_at(filter, axis, samples, middle).taps;
    if (taps.first + (is_past ? 0 : taps.count - 1) >= element + is_past) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// For each element along each axis, the first row that reads it and the end of those rows, in `bounds[element][axis]`.
KERNEL(find_readers) {
  DECLARE_AXES
  const index_t element = GLOBAL_THREAD / 2;
  const bool is_past = GLOBAL_THREAD % 2;
#define SEARCH(n)         \
  if (element < input##n) \
    STORE(bounds, (element * RANK + n) * 2 + is_past, search_rows(FILTER##n, windows##n, samples##n, element, is_past));
  SEARCH(0) IF_AXIS1(SEARCH(1), ) IF_AXIS2(SEARCH(2), )
}

// The filter that picks one element, for any dtype.
KERNEL(pick_nearest) {
  if (POINT >= points_count) return;
  DECLARE_AXES
#define NEAREST_ELEMENT(n) ROW(n, COORDINATE(n)).taps.first
  const index_t element0 = NEAREST_ELEMENT(0), element1 = NEAREST_ELEMENT(1), element2 = NEAREST_ELEMENT(2);
  x_value values[PACK];
  LOAD_CHANNELS(x, GATHERED_AT(x, element0, element1, element2), values)
  STORE_CHANNELS(y, HERE(y), values)
}

// Each axis has a sum of its own, which keeps the rounding error of a large window small.
KERNEL(resample) {
  if (POINT >= points_count) return;
  DECLARE_AXES
#if !TRANSPOSED
  const row_t row0 = ROW(0, COORDINATE(0)), row1 = ROW(1, COORDINATE(1)), row2 = ROW(2, COORDINATE(2));
#define TERMS(n) row##n.taps
#define FACTOR(n) WEIGHT(n, row##n, i##n)
#else
#if HAS_BOUNDS
#define BOUND(n, is_past) LOAD(bounds, (COORDINATE(n) * RANK + n) * 2 + is_past)
#define TERMS(n) IF_AXIS##n(make_span(BOUND(n, 0), BOUND(n, 1) - BOUND(n, 0)), make_span(0, 1))
#else
#define TERMS(n) WINDOWS_AROUND(n)
#endif
#define FACTOR(n) WEIGHT(n, ROW(n, i##n), COORDINATE(n))
#endif
  const span_t terms0 = TERMS(0), terms1 = TERMS(1), terms2 = TERMS(2);
  T volume[PACK], plane[PACK], line[PACK], values[PACK];
  EACH_LANE volume[lane] = 0;
  EACH_IN(i2, terms2) {
    EACH_LANE plane[lane] = 0;
    EACH_IN(i1, terms1) {
      EACH_LANE line[lane] = 0;
      EACH_IN(i0, terms0) {
        LOAD_CHANNELS(x, GATHERED_AT(x, i0, i1, i2), values)
        const T factor0 = FACTOR(0);
        EACH_LANE line[lane] = fma(factor0, values[lane], line[lane]);
      }
      const T factor1 = FACTOR(1);
      EACH_LANE plane[lane] = fma(factor1, line[lane], plane[lane]);
    }
    const T factor2 = FACTOR(2);
    EACH_LANE volume[lane] = fma(factor2, plane[lane], volume[lane]);
  }
  EACH_LANE volume[lane] *= scale;
  STORE_CHANNELS(y, HERE(y), volume)
}
