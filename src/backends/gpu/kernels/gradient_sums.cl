// The gradients of a normalisation's weight and bias: the sums of the gradient times the standardised input, and of the
// gradient.

#include "reduce.cl"
#include "moments.cl"

KERNEL(channel_gradient_sums) {
  BEGIN_FOLD();
  LOAD_CHANNEL_MOMENTS()
  EACH_BATCH {
    T values[LINES][VALUES], gradients[LINES][VALUES];
    READ_BATCH(x, values)
    READ_BATCH(gradient, gradients)
    EACH_LINE(n) {
      pair_t batch = empty_state();
      EACH_VALUE(k) batch = ADD_GRADIENT_TERMS(batch, k, gradients[n][k], values[n][k], moments[n]);
      states[n] = merge(states[n], batch);
    }
  }
  END_FOLD();
}

// Here a line crosses the layers, so the moments change along it.
KERNEL(layer_gradient_sums) {
  BEGIN_FOLD();
  EACH_BATCH {
    T values[LINES][VALUES], gradients[LINES][VALUES];
    READ_BATCH(x, values)
    READ_BATCH(gradient, gradients)
    pair_t batch[LINES];
    EACH_LINE(n) batch[n] = empty_state();
    EACH_VALUE(k) {
#define MOMENT(x) LOAD(x, VALUE_OFFSET(x, k))
      const moments_t moments = {MOMENT(means), MOMENT(residuals), MOMENT(factors)};
      EACH_LINE(n) batch[n] = ADD_GRADIENT_TERMS(batch[n], k, gradients[n][k], values[n][k], moments);
    }
    EACH_LINE(n) states[n] = merge(states[n], batch[n]);
  }
  END_FOLD();
}

// Adds up the sums of single channels: over the samples, or with their weights over a group.
KERNEL(sum_channel_sums) {
  BEGIN_FOLD();
  EACH_BATCH {
    T firsts[LINES][VALUES], seconds[LINES][VALUES], weights[LINES][VALUES];
    READ_BATCH(products, firsts)
    READ_BATCH(totals, seconds)
    READ_BATCH(weight, weights)
    EACH_LINE(n) EACH_VALUE(k) {
      const pair_t terms = make_pair(firsts[n][k] * weights[n][k], seconds[n][k] * weights[n][k]);
      if (HAS_VALUE(k)) states[n] = merge(states[n], terms);
    }
  }
  END_FOLD();
}
