// The kernels that check values or indices, and gather. Each has a walk `checked` over what it checks, in row-major
// order.

// Reports the first point of `checked` at which IS_BAD holds, if any thread `has_found` one. The group that claims the
// fault searches again from the start, so the error is the CPU's whatever the timing, and good input needs no second
// launch. Every thread must reach it, at the kernel's outermost level.
#define REPORT_FIRST(has_found, IS_BAD, BITS, more)                                              \
  SHARED int has_claim;                                                                          \
  SHARED index_t firsts[GROUP_SIZE];                                                             \
  if (THREAD == 0) has_claim = 0;                                                                \
  BARRIER();                                                                                     \
  if ((has_found) && atomic_cmpxchg(&fault_record->number, 0, fault_number) == 0) has_claim = 1; \
  BARRIER();                                                                                     \
  if (has_claim) {                                                                               \
    index_t point = THREAD;                                                                      \
    while (point < checked_count && !IS_BAD(CHECKED(point))) point += GROUP_SIZE;                \
    firsts[THREAD] = point;                                                                      \
  }                                                                                              \
  BARRIER();                                                                                     \
  if (has_claim && THREAD == 0) {                                                                \
    index_t point = firsts[0];                                                                   \
    for (int thread = 1; thread < GROUP_SIZE; ++thread) point = LESSER(point, firsts[thread]);   \
    fault_record->value = (i64)BITS(CHECKED(point));                                             \
    fault_record->detail = (more);                                                               \
  }

#define CHECKED(point) LOAD(checked, checked_at(point))

#if T_IS_FLOAT && T_BITS == 64
#define BITS_OF(value) bits_of_f64(value)
#elif T_IS_FLOAT
#define BITS_OF(value) bits_of_f32(value)
#else
#define BITS_OF(value) (value)
#endif

#define IS_OUTSIDE(value) !((value) >= least && (value) <= greatest)
// An index that is in range, counted from the front.
#define POSITION(index) ((index_t)((index) < 0 ? (index) + greatest + 1 : (index)))

KERNEL(check_range) {
  bool has_found = false;
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = (GROUP * REPEAT + repeat) * GROUP_SIZE + THREAD;
    const T value = CHECKED(LESSER(point, checked_count - 1));
    has_found |= IS_OUTSIDE(value);
  }
  if (GLOBAL_THREAD == 0) y[0] = 1;
  REPORT_FIRST(has_found, IS_OUTSIDE, BITS_OF, 0)
}

// Adds one index tensor's part to the positions that the indices select. A bad index counts as 0.
KERNEL(locate) {
  const index_t point = GLOBAL_THREAD;
  bool has_found = false;
  if (point < points_count) {
    const i64 index = LOAD(checked, index_at(point));
    has_found = IS_OUTSIDE(index);
    const y_value part = (y_value)((has_found ? 0 : POSITION(index)) * scale - lowest);
    y[y_at(point)] = is_first ? part : y[y_at(point)] + part;
  }
  REPORT_FIRST(has_found, IS_OUTSIDE, BITS_OF, greatest + 1)
}

// A bad index reads the first slice.
KERNEL(gather) {
  const index_t first = GROUP * (GROUP_SIZE * REPEAT) + THREAD;
  bool has_found = false;
  y_value results[REPEAT][PACK];
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = LESSER(first + repeat * GROUP_SIZE, points_count - 1);
    const i64 index = LOAD(checked, index_at(point));
    has_found |= IS_OUTSIDE(index);
    LOAD_PACK(x, x_at(point) + (IS_OUTSIDE(index) ? 0 : POSITION(index)) * step, PACK, results[repeat])
  }
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point < points_count) STORE_PACK(y, y_at(point), PACK, results[repeat])
  }
  REPORT_FIRST(has_found, IS_OUTSIDE, BITS_OF, greatest + 1)
}
