// nonzero and masked_select. A group takes `span` points of the mask, in row-major order. The first kernel counts their
// true elements, so that the second knows where each group's results start.

#include "group.cl"

#define ITEMS 8
#define TILE (GROUP_SIZE * ITEMS)

DEFINE_GROUP_MERGE(group_sum, index_t, PLUS)
DEFINE_GROUP_SCAN(sum_before, index_t, PLUS)

#define IS_TRUE(point) ((point) < points_count && LOAD(mask, mask_at(point)))

KERNEL(count_true) {
  SHARED index_t sums[GROUP_SIZE];
  index_t count = 0;
  for (index_t start = 0; start < span; start += TILE) {
    UNROLLED for (int k = 0; k < ITEMS; ++k) count += IS_TRUE(GROUP * span + start + k * GROUP_SIZE + THREAD);
  }
  count = group_sum(count, sums, GROUP_SIZE, 1);
  if (THREAD == 0) counts[GROUP] = count;
}

// It writes the elements of `x`, or else the coordinates that EACH lists from the innermost.
KERNEL(select_true) {
  SHARED index_t sums[GROUP_SIZE];
  SHARED u16 found[TILE];
  index_t earlier = 0;
  for (index_t group = THREAD; group < GROUP; group += GROUP_SIZE) earlier += (index_t)counts[group];
  index_t done = group_sum(earlier, sums, GROUP_SIZE, 1);

  for (index_t start = 0; start < span; start += TILE) {
    const index_t first = GROUP * span + start;
    u32 bits = 0;
    int count = 0;
    UNROLLED for (int k = 0; k < ITEMS; ++k) {
      const u32 is_true = IS_TRUE(first + THREAD * ITEMS + k);
      bits |= is_true << k;
      count += is_true;
    }
    index_t total;
    int slot = (int)sum_before(count, 0, sums, GROUP_SIZE, &total);
    UNROLLED for (int k = 0; k < ITEMS; ++k) {
      if (bits >> k & 1) found[slot++] = (u16)(THREAD * ITEMS + k);
    }
    BARRIER();
    for (slot = THREAD; slot < total && done + slot < expected; slot += GROUP_SIZE) {
      index_t point = first + found[slot];
#ifdef EACH
#define WRITE_COORDINATE(n)                     \
  y##n[done + slot] = MODULO(point, extent##n); \
  point = DIVIDE(point, extent##n);
      EACH(WRITE_COORDINATE)
#else
      STORE(y, done + slot, LOAD(x, x_at(point)));
#endif
    }
    done += total;
  }
  if (GROUP == GROUP_COUNT - 1 && THREAD == 0 && done != expected) FAULT(expected, done);
}
