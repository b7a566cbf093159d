// Folds each line into the outputs `result0`, `result1` and so on. Lines that are split take a second launch.

#include "folds.cl"

DEFINE_GROUP_MERGE_TO_FIRST(merge_team, state_t, merge)

#if !IS_SPLIT
DEVICE void store_results(PARAMETERS, index_t line, state_t state) {
#if FOLD == VARIANCE || FOLD == DEVIATION || FOLD == MOMENTS
  state.squares.sum /= divisor;
#endif
#if FOLD == SUM && (T_IS_FLOAT || T_IS_COMPLEX)
#define DIVIDED(x) ((x) / divisor)
  STORE_LINE(result0, line, EACH_PART(DIVIDED, result_of(state, 0)));
#else
  STORE_LINE(result0, line, result_of(state, 0));
#endif
#if RESULT_COUNT > 1
  STORE_LINE(result1, line, result_of(state, 1));
#endif
#if RESULT_COUNT > 2
  STORE_LINE(result2, line, result_of(state, 2));
#endif
}
#define STORE_STATE(line, state) store_results(ARGUMENTS, line, state)
#else
#define STORE_STATE(line, state) PARTIAL(line, part) = state
#endif

// A kernel that folds lines has these two round its loop, in which it merges into `states`.
#define BEGIN_FOLD()                  \
  SHARED state_t scratch[GROUP_SIZE]; \
  LOCATE_THREAD();                    \
  state_t states[LINES];              \
  EACH_LINE(n) states[n] = empty_state()

#define END_FOLD()                                                        \
  EACH_LINE(n) states[n] = merge_team(states[n], scratch, team, spacing); \
  EACH_LINE(n) if (is_inside && lane == 0) STORE_STATE(line + n, states[n])

KERNEL(reduce) {
  BEGIN_FOLD();
  EACH_BATCH {
    T values[LINES][VALUES];
#ifdef PADDING
    READ_PADDED_BATCH(x, values, PADDING)
    int count = 0;
    EACH_VALUE(k) count += HAS_VALUE(k);
    EACH_LINE(n) states[n] = merge(states[n], state_of_batch(values[n], count));
#else
    READ_BATCH(x, values)
    EACH_VALUE(k) EACH_LINE(n) {
#ifdef HAS_POSITION
      const state_t one = state_at(values[n][k], VALUE_OFFSET(position, k));
#else
      const state_t one = state_of(values[n][k]);
#endif
      if (HAS_VALUE(k)) states[n] = merge(states[n], one);
    }
#endif
  }
  END_FOLD();
}

KERNEL(reduce_parts) {
  BEGIN_FOLD();
  for (index_t at = lane; at < end; at += team) states[0] = merge(states[0], PARTIAL(line, at));
  END_FOLD();
}
