// What the normalisations know of a set of values.

// The residual is what rounding took from the mean, and the factor is the reciprocal of the deviation with its eps.
typedef struct {
  T mean, residual, factor;
} moments_t;

#define STANDARD(value, moments) (((value) - (moments).mean - (moments).residual) * (moments).factor)

DEVICE pair_t add_terms(pair_t sums, bool has_value, T gradient, T standard) {
  const T product = fma(gradient, standard, sums.first);
  const T total = sums.second + gradient;
  return make_pair(has_value ? product : sums.first, has_value ? total : sums.second);
}

// Adds a batch's value `k`, if it has one, to the sums of the gradient times the standardised input, and of the
// gradient.
#define ADD_GRADIENT_TERMS(sums, k, gradient, value, moments) \
  add_terms(sums, HAS_VALUE(k), gradient, STANDARD(value, moments))

// For lines that are each one channel, of one sample if the moments are. A spread is a deviation, or else a variance.
#if OWN_MOMENTS
#define CHANNEL_MOMENTS(line) \
  { LOAD_LINE(means, line), LOAD_LINE(residuals, line), 1 / hypot(LOAD_LINE(spreads, line), sqrt(eps)) }
#else
#define CHANNEL_MOMENTS(line) { LOAD_LINE(means, line), 0, 1 / sqrt(LOAD_LINE(spreads, line) + eps) }
#endif

#define LOAD_CHANNEL_MOMENTS()                          \
  moments_t moments[LINES];                             \
  EACH_LINE(n) {                                        \
    const moments_t loaded = CHANNEL_MOMENTS(line + n); \
    moments[n] = loaded;                                \
  }
