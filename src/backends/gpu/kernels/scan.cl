// Running sums and products. A part of a line is `rounds` neighbouring batches. Where lines are split, `scan_totals`
// first folds each part, and a team of `scan` starts from the totals of the parts before its own.

#include "folds.cl"

DEFINE_GROUP_SCAN(scan_team, state_t, merge)

#define START_OF(round) (((part * rounds + (round)) * team + lane) * BATCH)
#define NEUTRAL NUMBER(FOLD == PRODUCT)

KERNEL(scan_totals) {
  SHARED state_t scratch[GROUP_SIZE];
  LOCATE_THREAD();
  state_t state = empty_state();
  for (index_t round = 0; round < rounds; ++round) {
    const index_t start = START_OF(round);
    T values[1][VALUES];
    READ_PADDED_BATCH(x, values, NEUTRAL)
    EACH_VALUE(k) state = merge(state, state_of(values[0][k]));
  }
  state_t total;
  scan_team(state, empty_state(), scratch, team, &total);
  if (is_inside && lane == 0) PARTIAL(line, part) = total;
}

KERNEL(scan) {
  SHARED state_t scratch[GROUP_SIZE];
  LOCATE_THREAD();
  state_t carried = empty_state();
#if IS_SPLIT
  state_t earlier = empty_state();
  for (index_t at = lane; at < part; at += team) earlier = merge(earlier, PARTIAL(line, at));
  scan_team(earlier, empty_state(), scratch, team, &carried);
#endif
  index_t round = 0;
  do {
    const index_t start = START_OF(round);
    T values[1][VALUES];
    READ_PADDED_BATCH(x, values, NEUTRAL)
    state_t own[VALUES];
    own[0] = state_of(values[0][0]);
    UNROLLED for (int k = 1; k < VALUES; ++k) own[k] = merge(own[k - 1], state_of(values[0][k]));
    state_t total;
    const state_t before = merge(carried, scan_team(own[VALUES - 1], empty_state(), scratch, team, &total));
    EACH_VALUE(k) values[0][k] = result_of(merge(before, own[k]), 0);
    WRITE_BATCH(y, values)
    carried = merge(carried, total);
  } while (++round < rounds);
}
