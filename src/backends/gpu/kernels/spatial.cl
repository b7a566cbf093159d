// What the kernels over (batch, channels, ...) share; ops/spatial_launch.h is their host side. A thread makes PACK
// neighbouring channels of one point of `y`. The RANK spatial axes are numbered from the last, and a kernel loops over
// three: a missing one has a single element, which the compiler knows.

#if RANK > 1
#define IF_AXIS1(value, otherwise) value
#else
#define IF_AXIS1(value, otherwise) otherwise
#endif
#if RANK > 2
#define IF_AXIS2(value, otherwise) value
#else
#define IF_AXIS2(value, otherwise) otherwise
#endif
#define IF_AXIS0(value, otherwise) value

#define AT(x, sample, channel, i0, i1, i2)                                                                        \
  ((sample) * x##_sample_step + (channel) * x##_channel_step + (i0) * x##_step0 + IF_AXIS1((i1) * x##_step1, 0) + \
   IF_AXIS2((i2) * x##_step2, 0))

// The thread's point. A group takes GROUP_SIZE / SHARERS points, and each of them SHARERS times.
#define POINT (SHARERS == 1 ? GLOBAL_THREAD : GROUP * (GROUP_SIZE / SHARERS) + THREAD % (GROUP_SIZE / SHARERS))
#define SAMPLE sample_of(POINT)
#define CHANNEL (pack_of(POINT) * PACK)
#define COORDINATE(n) IF_AXIS##n(coordinate##n(POINT), 0)
#define GATHERED_AT(x, i0, i1, i2) AT(x, SAMPLE, CHANNEL, i0, i1, i2)
#define HERE(x) GATHERED_AT(x, COORDINATE(0), COORDINATE(1), COORDINATE(2))

#define EACH_LANE UNROLLED for (int lane = 0; lane < PACK; ++lane)
#define LOAD_CHANNELS(x, offset, values)                                  \
  if (x##_is_packed) {                                                    \
    LOAD_PACK(x, offset, PACK, values)                                    \
  } else {                                                                \
    EACH_LANE values[lane] = LOAD(x, (offset) + lane * x##_channel_step); \
  }
#define STORE_CHANNELS(y, offset, values)                                 \
  if (y##_is_packed) {                                                    \
    STORE_PACK(y, offset, PACK, values)                                   \
  } else {                                                                \
    EACH_LANE STORE(y, (offset) + lane * y##_channel_step, values[lane]); \
  }

typedef struct {
  index_t first, count;
} span_t;

DEVICE span_t make_span(index_t first, index_t count) {
  const span_t span = {first, count};
  return span;
}

#define EACH_IN(i, span) for (index_t i = (span).first; i < (span).first + (span).count; ++i)

// The windows along an axis, as in layout/windows.h. `padded` is the input's extent with its padding, and `reach` the
// distance from a window's first tap to its last, or `padded` if that is less.
typedef struct {
  index_t input, output, size, stride, dilation, padding, padded, reach;
  u64 stride_inverse, dilation_inverse;
} windows_t;

#define DECLARE_WINDOWS(n)                                                                         \
  const windows_t windows##n = {input##n,   output##n, size##n,  stride##n,           dilation##n, \
                                padding##n, padded##n, reach##n, stride##n##_inverse, dilation##n##_inverse};
#define DECLARE_ALL_WINDOWS DECLARE_WINDOWS(0) IF_AXIS1(DECLARE_WINDOWS(1), ) IF_AXIS2(DECLARE_WINDOWS(2), )

// Part `i` of `whole` elements in `parts`, rounded outward. The quotient is split off so that no product overflows.
DEVICE span_t adaptive_window(i64 whole, i64 parts, i64 i) {
  const i64 first = i * (whole / parts) + i * (whole % parts) / parts;
  return make_span(first, (i + 1) * (whole / parts) + ((i + 1) * (whole % parts) + parts - 1) / parts - first);
}

// The taps of window `i` that lie inside the input.
DEVICE span_t taps_inside(windows_t axis, index_t i) {
  const index_t start = i * axis.stride - axis.padding;
  const index_t first = DIVIDE(GREATER(-start, 0) + axis.dilation - 1, axis.dilation);
  const index_t end = DIVIDE(GREATER(axis.input - start, 0) + axis.dilation - 1, axis.dilation);
  return make_span(first, GREATER(LESSER(end, axis.size) - first, 0));
}

// The elements that those taps read, which are a dilation apart.
DEVICE span_t window_at(windows_t axis, index_t i) {
  if (axis.size == 0) return adaptive_window(axis.input, axis.output, i);
  const span_t taps = taps_inside(axis, i);
  return make_span(i * axis.stride - axis.padding + taps.first * axis.dilation, taps.count);
}

// The windows that start at or before an element and end at or after it. A dilated one may step over it.
DEVICE span_t windows_around(windows_t axis, index_t element) {
  if (axis.size == 0) return adaptive_window(axis.output, axis.input, element);
  const index_t place = element + axis.padding;
  const index_t first = DIVIDE(GREATER(place - axis.reach, 0) + axis.stride - 1, axis.stride);
  const index_t end = DIVIDE(GREATER(place + axis.stride, 0), axis.stride);
  return make_span(first, LESSER(end, axis.output) - first);
}

// The number of dilations in a distance, or -1 if that is negative or no whole number.
DEVICE index_t whole_dilations(windows_t axis, index_t distance) {
  const index_t count = DIVIDE(GREATER(distance, 0), axis.dilation);
  return count * axis.dilation == distance ? count : -1;
}

#define WINDOW(n) IF_AXIS##n(window_at(windows##n, COORDINATE(n)), make_span(0, 1))
#define WINDOWS_AROUND(n) IF_AXIS##n(windows_around(windows##n, COORDINATE(n)), make_span(0, 1))
