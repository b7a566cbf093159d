// Softmax and cross-entropy. Each starts from a line's greatest value and its sum of `exp(value - greatest)`. Where
// lines are split, a reduction has left those in `greatests` and `totals`.

#include "folds.cl"

DEFINE_GROUP_MERGE(team_greatest, T, fmax)
DEFINE_GROUP_MERGE(team_sum, T, PLUS)

// Declares `greatest` and `total`. Where IS_HELD, the line stays in `values`, and `own` is the thread's state.
#if IS_SPLIT
#define MEASURE()                                \
  T values[1][VALUES];                           \
  const state_t own = empty_state();             \
  const T greatest = LOAD_LINE(greatests, line); \
  const T total = LOAD_LINE(totals, line)
#else
#define MEASURE()                                                      \
  SHARED T scratch[GROUP_SIZE];                                        \
  T values[1][VALUES];                                                 \
  state_t own = empty_state();                                         \
  EACH_BATCH {                                                         \
    READ_PADDED_BATCH(x, values, PADDING)                              \
    const state_t batch = state_of_batch(values[0], VALUES);           \
    own = IS_HELD ? batch : merge(own, batch);                         \
  }                                                                    \
  const T greatest = team_greatest(own.first, scratch, team, spacing); \
  const T total = team_sum(own.second * exp(own.first - greatest), scratch, team, spacing)
#endif

// A held value's exponential is the one that `state_of_batch` took, which the compiler keeps.
#define DECLARE_SHARE() const T share = (IS_HELD ? exp(own.first - greatest) : 1) / total
#define PROBABILITY(value) (exp((value) - (IS_HELD ? own.first : greatest)) * share)

// Declares the line's `target`, and whether it `counts`. One that does not has no packs.
#define FIND_TARGET()                                                           \
  const i64 target = LOAD_LINE(classes, line);                                  \
  const bool counts = target != ignored && target >= 0 && target < class_count; \
  const bool leads = is_inside && lane == 0 && part == 0;                       \
  if (leads && !counts && target != ignored) FAULT(target, class_count);        \
  if (!counts) end = 0

KERNEL(softmax) {
  LOCATE_THREAD();
  MEASURE();
  DECLARE_SHARE();
  const T log_total = log(total);
  EACH_BATCH {
    if (!IS_HELD) READ_BATCH(x, values)
    EACH_VALUE(k) values[0][k] = IS_LOGARITHM ? values[0][k] - greatest - log_total : PROBABILITY(values[0][k]);
    WRITE_BATCH(y, values)
  }
}

KERNEL(cross_entropy) {
  LOCATE_THREAD();
  FIND_TARGET();
  MEASURE();
  const index_t offset = x_across(line) + (index_t)(counts ? target : 0) * class_step;
  if (leads) STORE_LINE(y, line, counts ? log(total) - (LOAD(x, offset) - greatest) : 0);
}

KERNEL(cross_entropy_backward) {
  LOCATE_THREAD();
  FIND_TARGET();
  MEASURE();
  DECLARE_SHARE();
  const T scale = LOAD_LINE(gradient, line);
  end = is_inside ? along_count : 0;
  EACH_BATCH {
    if (!IS_HELD) READ_BATCH(x, values)
    EACH_VALUE(k) {
      const bool is_target = (start + k / PACK * PACK_GAP) * PACK + k % PACK == (index_t)target;
      values[0][k] = counts ? (PROBABILITY(values[0][k]) - (T)is_target) * scale : 0;
    }
    WRITE_BATCH(y, values)
  }
}
