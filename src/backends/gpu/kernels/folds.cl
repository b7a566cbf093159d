// The ways to fold values of T into a `state_t`, of which FOLD picks one. Each has `empty_state` and `merge`, and
// either `state_of` one value or `state_of_batch`, in which PADDING stands for the values past `count`. `result_of`
// gives the RESULT_COUNT numbers that a state comes to. Where the CPU relies on the range and precision of a double, a
// state here carries a second number.

#include "lines.cl"

// As `Fold` in ops/folds.h.
#define SUM 0
#define PRODUCT 1
#define GREATEST 2
#define LEAST 3
#define GREATEST_POSITION 4
#define LEAST_POSITION 5
#define NORM 6
#define VARIANCE 7
#define DEVIATION 8
#define MOMENTS 9
#define EXPONENTIALS 10
#define PAIR_OF_SUMS 11

#if T_IS_COMPLEX
#define F(name) complex_##name
#include "complex.cl"
#define NUMBER(x) T_COMPLEX(x, 0)
#define EACH_PART(f, z) T_COMPLEX(f((z).real), f((z).imag))
DEVICE T add(T a, T b) { return T_COMPLEX(a.real + b.real, a.imag + b.imag); }
DEVICE T subtract(T a, T b) { return T_COMPLEX(a.real - b.real, a.imag - b.imag); }
#define multiply complex_multiply
#else
#define NUMBER(x) ((T)(x))
#define EACH_PART(f, x) f(x)
DEVICE T add(T a, T b) { return (T)((T_WRAPPING)a + (T_WRAPPING)b); }
DEVICE T subtract(T a, T b) { return (T)((T_WRAPPING)a - (T_WRAPPING)b); }
DEVICE T multiply(T a, T b) { return (T)((T_WRAPPING)a * (T_WRAPPING)b); }
#endif

#if T_IS_FLOAT
// `scale_of` is the power of two at or below a magnitude, kept where its reciprocal is a normal number too.
#if T_BITS == 64
#define LARGEST 0x1.fffffffffffffp1023
DEVICE T scale_of(T x) { return f64_of_bits(bits_of_f64(fmin(fmax(x, 0x1p-1022), 0x1p1022)) >> 52 << 52); }
DEVICE T reciprocal_of_scale(T scale) { return f64_of_bits(((u64)2046 << 52) - bits_of_f64(scale)); }
#else
#define LARGEST 0x1.fffffep127f
DEVICE T scale_of(T x) { return f32_of_bits(bits_of_f32(fmin(fmax(x, 0x1p-126f), 0x1p126f)) >> 23 << 23); }
DEVICE T reciprocal_of_scale(T scale) { return f32_of_bits((254u << 23) - bits_of_f32(scale)); }
#endif
#endif

typedef struct {
  T first, second;
} pair_t;

DEVICE pair_t make_pair(T first, T second) {
  const pair_t pair = {first, second};
  return pair;
}

#if FOLD == SUM

// The rounded sum, and what rounding has taken from it (Knuth's two-sum). For integers that is a constant zero.
typedef pair_t state_t;
#define PADDING NUMBER(0)
#define RESULT_COUNT 1

DEVICE state_t state_of(T value) { return make_pair(value, NUMBER(0)); }
DEVICE state_t empty_state() { return state_of(NUMBER(0)); }

DEVICE state_t merge(state_t a, state_t b) {
  const T sum = add(a.first, b.first);
  if (!T_IS_FLOAT && !T_IS_COMPLEX) return state_of(sum);
  const T from_b = subtract(sum, a.first);
  const T lost = add(subtract(a.first, subtract(sum, from_b)), subtract(b.first, from_b));
  return make_pair(sum, add(add(a.second, b.second), lost));
}

DEVICE state_t state_of_batch(const T* values, int count) {
  // A binary tree, whose leaves are the values and whose root comes last.
  T tree[2 * VALUES - 1];
  EACH_VALUE(k) tree[k] = values[k];
  UNROLLED for (int k = 0; k < VALUES - 1; ++k) tree[VALUES + k] = add(tree[2 * k], tree[2 * k + 1]);
  return state_of(tree[2 * VALUES - 2]);
}

// An infinite sum has lost NaN.
#define UNLESS_NAN(x) ((x) == (x) ? (x) : 0)
DEVICE T result_of(state_t state, int which) { return add(state.first, EACH_PART(UNLESS_NAN, state.second)); }

#elif FOLD == PRODUCT && T_IS_FLOAT

// The exponent is apart, since a part of a line can overflow where the whole does not, and meet a zero as infinity.
typedef struct {
  T fraction;
  int exponent;
} state_t;
#define RESULT_COUNT 1

DEVICE state_t scaled_state(T value, int exponent) {
  int more;
  const T fraction = frexp(value, &more);
  const state_t state = {fraction, isfinite(value) ? GREATER(LESSER(exponent + more, 1 << 29), -(1 << 29)) : 0};
  return state;
}

DEVICE state_t state_of(T value) { return scaled_state(value, 0); }
DEVICE state_t empty_state() { return state_of(1); }
DEVICE state_t merge(state_t a, state_t b) { return scaled_state(a.fraction * b.fraction, a.exponent + b.exponent); }

DEVICE T result_of(state_t state, int which) {
  return ldexp(state.fraction, GREATER(LESSER(state.exponent, 2000), -2000));
}

#elif FOLD == PRODUCT || FOLD == GREATEST || FOLD == LEAST

typedef T state_t;
#define RESULT_COUNT 1

DEVICE state_t state_of(T value) { return value; }
DEVICE T result_of(state_t state, int which) { return state; }
#if FOLD == PRODUCT
DEVICE state_t empty_state() { return NUMBER(1); }
DEVICE state_t merge(state_t a, state_t b) { return multiply(a, b); }
#else
DEVICE state_t empty_state() { return FOLD == GREATEST ? T_LOWEST : T_HIGHEST; }
DEVICE state_t merge(state_t a, state_t b) { return a != a || (FOLD == GREATEST ? a >= b : a <= b) ? a : b; }
#endif

#elif FOLD == GREATEST_POSITION || FOLD == LEAST_POSITION

// The first NaN, or else the first best value. P is the type of a position.
typedef struct {
  T value;
  P position;
} state_t;
#define HAS_POSITION
#define RESULT_COUNT 1

DEVICE state_t state_at(T value, P position) {
  const state_t state = {value, position};
  return state;
}

DEVICE state_t empty_state() { return state_at(FOLD == GREATEST_POSITION ? T_LOWEST : T_HIGHEST, P_HIGHEST); }

DEVICE state_t merge(state_t a, state_t b) {
  const bool is_better = a.value != a.value || (FOLD == GREATEST_POSITION ? a.value > b.value : a.value < b.value);
  const bool is_tie = a.value == b.value || (a.value != a.value && b.value != b.value);
  const bool keeps_a = is_tie ? a.position < b.position : is_better;
  return state_at(keeps_a ? a.value : b.value, keeps_a ? a.position : b.position);
}

DEVICE P result_of(state_t state, int which) { return state.position; }

#elif FOLD == NORM || FOLD == VARIANCE || FOLD == DEVIATION || FOLD == MOMENTS

// A sum of squares is `sum * scale * scale`, so that it neither overflows nor underflows.
typedef struct {
  T sum, scale;
} squares_t;
#define PADDING 0

DEVICE squares_t squares_of(const T* values) {
  T largest = 0;
  EACH_VALUE(k) largest = fmax(largest, fabs(values[k]));
  squares_t squares = {0, scale_of(largest)};
  const T shrink = reciprocal_of_scale(squares.scale);
  EACH_VALUE(k) squares.sum = fma(values[k] * shrink, values[k] * shrink, squares.sum);
  return squares;
}

// Their sum, with `weight * gap * gap` more.
DEVICE squares_t add_squares(squares_t a, squares_t b, T gap, T weight) {
  const T scale = fmax(fmax(a.scale, b.scale), scale_of(fabs(gap)));
  const T shrink = reciprocal_of_scale(scale);
  const T from_a = a.scale * shrink, from_b = b.scale * shrink, from_gap = gap * shrink;
  const T added = fma(b.sum * from_b, from_b, weight * from_gap * from_gap);
  const squares_t squares = {fma(a.sum * from_a, from_a, added), scale};
  return squares;
}

#if FOLD == NORM

typedef squares_t state_t;
#define RESULT_COUNT 1

DEVICE state_t empty_state() {
  const state_t state = {0, 0};
  return state;
}

DEVICE state_t state_of_batch(const T* values, int count) { return squares_of(values); }
DEVICE state_t merge(state_t a, state_t b) { return add_squares(a, b, 0, 0); }
DEVICE T result_of(state_t state, int which) { return sqrt(state.sum) * state.scale; }

#else

// The mean is `mean + residual`, and the squares are of the deviations from it.
typedef struct {
  T count, mean, residual;
  squares_t squares;
} state_t;
#define RESULT_COUNT (FOLD == MOMENTS ? 3 : 1)

DEVICE state_t empty_state() {
  const state_t state = {0, 0, 0, {0, 0}};
  return state;
}

DEVICE state_t state_with_mean(T count, T near, T rest, squares_t squares) {
  const T mean = near + rest;
  const T from_rest = mean - near;
  const state_t state = {count, mean, (near - (mean - from_rest)) + (rest - from_rest), squares};
  return state;
}

// Differences from one of the values are exact where the mean is far larger than the deviation.
DEVICE state_t state_of_batch(const T* values, int count) {
  const T share = 1 / (T)count;
  T deviations[VALUES];
  T rest = 0;
  EACH_VALUE(k) {
    deviations[k] = k < count ? values[k] - values[0] : 0;
    rest = fma(deviations[k], share, rest);
  }
  EACH_VALUE(k) deviations[k] = k < count ? deviations[k] - rest : 0;
  return state_with_mean(count, values[0], rest, squares_of(deviations));
}

// Chan's formula.
DEVICE state_t merge(state_t a, state_t b) {
  if (a.count == 0) return b;
  if (b.count == 0) return a;
  const T count = a.count + b.count;
  const T share = b.count / count;
  const T gap = (b.mean - a.mean) + (b.residual - a.residual);
  return state_with_mean(count, a.mean, fma(gap, share, a.residual),
                         add_squares(a.squares, b.squares, gap, a.count * share));
}

// The squares have been divided by the degrees of freedom.
DEVICE T result_of(state_t state, int which) {
  if (state.count == 0) return NAN;
  if (FOLD == VARIANCE) return state.squares.sum * state.squares.scale * state.squares.scale;
  if (FOLD == DEVIATION || which == 1) return sqrt(state.squares.sum) * state.squares.scale;
  return which == 0 ? state.mean : state.residual;
}

#endif

#elif FOLD == EXPONENTIALS

// The greatest value, and the sum of `exp(value - greatest)`. The first is at least -LARGEST, so that a part that is
// all minus infinity sums to 0 and not to NaN.
typedef pair_t state_t;
#define PADDING T_LOWEST
#define RESULT_COUNT 2

DEVICE state_t empty_state() { return make_pair(-LARGEST, 0); }

DEVICE state_t state_of_batch(const T* values, int count) {
  state_t state = empty_state();
  EACH_VALUE(k) state.first = fmax(state.first, values[k]);
  EACH_VALUE(k) state.second += exp(values[k] - state.first);
  return state;
}

DEVICE state_t merge(state_t a, state_t b) {
  const T greatest = fmax(a.first, b.first);
  return make_pair(greatest, fma(a.second, exp(a.first - greatest), b.second * exp(b.first - greatest)));
}

DEVICE T result_of(state_t state, int which) { return which == 0 ? state.first : state.second; }

#elif FOLD == PAIR_OF_SUMS

typedef pair_t state_t;
#define RESULT_COUNT 2

DEVICE state_t empty_state() { return make_pair(0, 0); }
DEVICE state_t merge(state_t a, state_t b) { return make_pair(a.first + b.first, a.second + b.second); }
DEVICE T result_of(state_t state, int which) { return which == 0 ? state.first : state.second; }

#endif

// Where a line is split, its parts' states lie side by side in `partials`.
#define PARTIAL(line, part) (((GLOBAL state_t*)partials)[(line) * partial_count + (part)])
