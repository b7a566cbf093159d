// Channel and layer normalisation, and the gradients of their inputs.

#include "folds.cl"
#include "moments.cl"

// `means` holds those of the weighted gradient times the standardised input, and of the weighted gradient.
DEVICE T input_gradient(T weighted, T standard, pair_t means, T factor) {
  return fma(-standard, means.first, weighted - means.second) * factor;
}

KERNEL(channel_norm) {
  LOCATE_THREAD();
  LOAD_CHANNEL_MOMENTS()
  T weights[LINES], biases[LINES];
  EACH_LINE(n) weights[n] = LOAD_LINE(weight, line + n);
  EACH_LINE(n) biases[n] = LOAD_LINE(bias, line + n);
  EACH_BATCH {
    T values[LINES][VALUES];
    READ_BATCH(x, values)
    EACH_LINE(n) EACH_VALUE(k) values[n][k] = fma(STANDARD(values[n][k], moments[n]), weights[n], biases[n]);
    WRITE_BATCH(y, values)
  }
}

// The sums are over a set of `set_size` elements. Unless a set is one line, they have been weighted already.
KERNEL(channel_norm_backward) {
  LOCATE_THREAD();
  LOAD_CHANNEL_MOMENTS()
  T weights[LINES];
  pair_t sums[LINES];
  EACH_LINE(n) {
    weights[n] = LOAD_LINE(weight, line + n);
    const T share = (are_weighted ? 1 : weights[n]) / set_size;
    sums[n] = make_pair(LOAD_LINE(products, line + n) * share, LOAD_LINE(totals, line + n) * share);
  }
  EACH_BATCH {
    T values[LINES][VALUES], gradients[LINES][VALUES];
    if (OWN_MOMENTS) READ_BATCH(x, values)
    READ_BATCH(gradient, gradients)
    EACH_LINE(n) EACH_VALUE(k) {
      const T weighted = gradients[n][k] * weights[n];
      values[n][k] = OWN_MOMENTS
                         ? input_gradient(weighted, STANDARD(values[n][k], moments[n]), sums[n], moments[n].factor)
                         : weighted * moments[n].factor;
    }
    WRITE_BATCH(y, values)
  }
}

// Layers. A line is what is normalised together, and one team has all of it.

DEVICE pair_t sum_and_greatest(pair_t a, pair_t b) { return make_pair(a.first + b.first, fmax(a.second, b.second)); }

DEFINE_GROUP_MERGE(team_sum_and_greatest, pair_t, sum_and_greatest)
DEFINE_GROUP_MERGE(team_sums, pair_t, merge)

// Declares the line's `moments`. One pass finds a rough mean and a scale, and a second the deviations from that mean.
// Where IS_HELD, the line stays in `values`.
#define MEASURE_LAYER()                                                                                 \
  SHARED pair_t scratch[GROUP_SIZE];                                                                    \
  T values[1][VALUES];                                                                                  \
  pair_t rough = empty_state();                                                                         \
  EACH_BATCH {                                                                                          \
    READ_PADDED_BATCH(x, values, 0)                                                                     \
    pair_t batch = empty_state();                                                                       \
    EACH_VALUE(k) batch = sum_and_greatest(batch, make_pair(values[0][k] * share, fabs(values[0][k]))); \
    rough = sum_and_greatest(rough, batch);                                                             \
  }                                                                                                     \
  rough = team_sum_and_greatest(rough, scratch, team, spacing);                                         \
  const T mean = IS_CENTERED ? rough.first : 0;                                                         \
  const T scale = scale_of(rough.second);                                                               \
  pair_t fine = empty_state();                                                                          \
  EACH_BATCH {                                                                                          \
    if (!IS_HELD) READ_BATCH(x, values)                                                                 \
    pair_t batch = empty_state();                                                                       \
    EACH_VALUE(k) {                                                                                     \
      const T deviation = HAS_VALUE(k) ? (values[0][k] - mean) * reciprocal_of_scale(scale) : 0;        \
      batch = make_pair(batch.first + deviation, fma(deviation, deviation, batch.second));              \
    }                                                                                                   \
    fine = merge(fine, batch);                                                                          \
  }                                                                                                     \
  fine = team_sums(fine, scratch, team, spacing);                                                       \
  const T rest = IS_CENTERED ? fine.first / line_size : 0;                                              \
  const T variance = fma(-rest, rest, fine.second / line_size);                                             \
  const moments_t moments = {mean, rest * scale, 1 / hypot(sqrt(variance < 0 ? 0 : variance) * scale, sqrt(eps))}

KERNEL(layer_norm) {
  LOCATE_THREAD();
  MEASURE_LAYER();
  EACH_BATCH {
    T weights[1][VALUES], biases[1][VALUES];
    if (!IS_HELD) READ_BATCH(x, values)
    READ_BATCH(weight, weights)
    READ_BATCH(bias, biases)
    EACH_VALUE(k) values[0][k] = fma(STANDARD(values[0][k], moments), weights[0][k], biases[0][k]);
    WRITE_BATCH(y, values)
  }
}

// It leaves each line's moments for `layer_gradient_sums`.
KERNEL(layer_norm_backward) {
  LOCATE_THREAD();
  T weighted[1][VALUES];
#define READ_WEIGHTED()                            \
  {                                                \
    T weights[1][VALUES];                          \
    READ_BATCH(gradient, weighted)                 \
    READ_BATCH(weight, weights)                    \
    EACH_VALUE(k) weighted[0][k] *= weights[0][k]; \
  }
  // Both tensors are then on their way from memory at once.
  if (IS_HELD) EACH_BATCH READ_WEIGHTED()
  MEASURE_LAYER();
  pair_t sums = empty_state();
  EACH_BATCH {
    if (!IS_HELD) READ_BATCH(x, values)
    if (!IS_HELD) READ_WEIGHTED()
    pair_t batch = empty_state();
    EACH_VALUE(k) batch = ADD_GRADIENT_TERMS(batch, k, weighted[0][k], values[0][k], moments);
    sums = merge(sums, batch);
  }
  sums = team_sums(sums, scratch, team, spacing);
  sums = make_pair(sums.first * share, IS_CENTERED ? sums.second * share : 0);
  EACH_BATCH {
    if (!IS_HELD) READ_BATCH(x, values)
    if (!IS_HELD) READ_WEIGHTED()
    EACH_VALUE(k) values[0][k] = input_gradient(weighted[0][k], STANDARD(values[0][k], moments), sums, moments.factor);
    WRITE_BATCH(y, values)
  }
  if (is_inside && lane == 0) {
    STORE_LINE(means, line, moments.mean);
    STORE_LINE(residuals, line, moments.residual);
    STORE_LINE(factors, line, moments.factor);
  }
}
