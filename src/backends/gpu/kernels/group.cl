// Merges and scans across the threads of a group, in a fixed order, for values of any type. Every thread of the group
// must make the call, with the same `count` and `step`, which are powers of two and are fastest as constants. `scratch`
// is a SHARED array of GROUP_SIZE values, and is free again on return. GROUP_SIZE is a multiple of 32.
//
//     DEFINE_GROUP_MERGE(group_sum, f32, PLUS)
//
//     KERNEL(example) {
//       SHARED f32 scratch[GROUP_SIZE];
//       const f32 total = group_sum(LOAD(x, GLOBAL_THREAD), scratch, GROUP_SIZE, 1);
//
// Both take two stages: within a squad of threads, and then across squads. On CUDA a squad is a warp, which needs no
// barrier. Elsewhere no barrier is in a loop or a condition.

#ifndef GROUP_INCLUDED
#define GROUP_INCLUDED

#define PLUS(a, b) ((a) + (b))

#if IS_CUDA

#define SQUAD 32

// The value that a lane of this warp holds.
template <class Value>
DEVICE Value shuffle(Value value, int lane) {
  union {
    Value whole;
    u32 words[(sizeof(Value) + 3) / 4];
  } parts;
  parts.whole = value;
  UNROLLED for (int word = 0; word < (int)(sizeof(Value) + 3) / 4; ++word)
    parts.words[word] = __shfl_sync(0xFFFFFFFFu, parts.words[word], lane);
  return parts.whole;
}

#define MERGE_IN_SQUAD(type, merge)                                  \
  UNROLLED for (int distance = 1; distance < SQUAD; distance *= 2) { \
    if (distance < step || distance >= span) continue;               \
    const type other = shuffle(value, (THREAD % SQUAD) ^ distance);  \
    const type lower = (THREAD & distance) ? other : value;          \
    const type upper = (THREAD & distance) ? value : other;          \
    value = merge(lower, upper);                                     \
  }                                                                  \
  if (span <= SQUAD || count == 1) return value;                     \
  const int stride = GREATER(step, SQUAD);                           \
  scratch[THREAD] = value;

#define SCAN_IN_SQUAD(type, merge)                                   \
  UNROLLED for (int distance = 1; distance < SQUAD; distance *= 2) { \
    if (distance >= width) continue;                                 \
    const type other = shuffle(value, (THREAD - distance) & 31);     \
    if (place >= distance) value = merge(other, value);              \
  }                                                                  \
  const type previous = shuffle(value, (THREAD - 1) & 31);           \
  if (place > 0) before = previous;                                  \
  if (count <= SQUAD) {                                              \
    *total = shuffle(value, (THREAD | (width - 1)) & 31);            \
    return before;                                                   \
  }

#else

#define SQUAD 16

#define MERGE_IN_SQUAD(type, merge)                                  \
  const int stride = LESSER(step * SQUAD, span);                     \
  scratch[THREAD] = value;                                           \
  BARRIER();                                                         \
  if ((THREAD & (stride - 1)) < step) {                              \
    for (int at = THREAD + step; at < THREAD + stride; at += step) { \
      const type other = scratch[at];                                \
      value = merge(value, other);                                   \
    }                                                                \
    scratch[THREAD] = value;                                         \
  }

#define SCAN_IN_SQUAD(type, merge)                   \
  scratch[THREAD] = value;                           \
  BARRIER();                                         \
  for (int at = THREAD - place; at < THREAD; ++at) { \
    const type other = scratch[at];                  \
    before = merge(before, other);                   \
  }                                                  \
  value = merge(before, value);                      \
  BARRIER();

#endif

// Defines `name(value, scratch, count, step)`. The threads form teams of `count` that are `step` apart, and each gets
// the merged values of its team. So a step of 1 merges along the rows of a row-major tile, and a tile's width merges
// down its columns.
#define DEFINE_GROUP_MERGE(name, type, merge) DEFINE_MERGE_FOR(true, name, type, merge)
// The same with less work, where only the first thread of each team needs the result.
#define DEFINE_GROUP_MERGE_TO_FIRST(name, type, merge) DEFINE_MERGE_FOR(THREAD == first, name, type, merge)

#define DEFINE_MERGE_FOR(needs_result, name, type, merge)                  \
  DEVICE type name(type value, LOCAL type* scratch, int count, int step) { \
    const int span = count * step;                                         \
    MERGE_IN_SQUAD(type, merge)                                            \
    BARRIER();                                                             \
    const int first = (THREAD & ~(span - 1)) + (THREAD & (step - 1));      \
    if (needs_result) {                                                    \
      value = scratch[first];                                              \
      for (int offset = stride; offset < span; offset += stride) {         \
        const type other = scratch[first + offset];                        \
        value = merge(value, other);                                       \
      }                                                                    \
    }                                                                      \
    BARRIER();                                                             \
    return value;                                                          \
  }

// Defines `name(value, identity, scratch, count, &total)`. The threads form teams of `count` neighbours. Each gets the
// merged values of those before it in its team, and in `total` those of the whole team.
#define DEFINE_GROUP_SCAN(name, type, merge)                                                 \
  DEVICE type name(type value, type identity, LOCAL type* scratch, int count, type* total) { \
    const int width = LESSER(count, SQUAD);                                                  \
    const int place = THREAD & (width - 1);                                                  \
    type before = identity;                                                                  \
    SCAN_IN_SQUAD(type, merge)                                                               \
    scratch[THREAD] = value;                                                                 \
    BARRIER();                                                                               \
    const int first = THREAD & ~(count - 1);                                                 \
    type running = identity;                                                                 \
    for (int offset = 0; offset < count; offset += width) {                                  \
      if (first + offset == THREAD - place) before = merge(running, before);                 \
      const type other = scratch[first + offset + width - 1];                                \
      running = merge(running, other);                                                       \
    }                                                                                        \
    *total = running;                                                                        \
    BARRIER();                                                                               \
    return before;                                                                           \
  }

#endif
