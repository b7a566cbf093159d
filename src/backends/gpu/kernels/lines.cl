// For kernels that ops/lines.h launches. A team of threads works on one part of a line, in batches. In a batch, a
// thread reads BATCH packs, each of which has PACK elements of one line, or else one element of LINES neighbouring
// lines.

#include "group.cl"

// How many elements of one line a thread has in a batch.
#define VALUES (BATCH * PACK)
#define EACH_LINE(n) UNROLLED for (int n = 0; n < LINES; ++n)
#define EACH_VALUE(k) UNROLLED for (int k = 0; k < VALUES; ++k)

// Declares the thread's place. The `team` threads of a team are `spacing` apart, and `lane` counts them. A thread past
// the last line must still reach each barrier, so it gets line 0, but none of its packs.
#define LOCATE_THREAD()                                                                      \
  const int team = 1 << team_bits;                                                           \
  const int spacing = 1 << spacing_bits;                                                     \
  const int lane = (THREAD >> spacing_bits) & (team - 1);                                    \
  const index_t part = DIVIDE(GROUP, groups_per_part);                                       \
  const index_t team_number = (GROUP - part * groups_per_part) * (GROUP_SIZE >> team_bits) + \
                              (THREAD >> team_bits & -spacing) + (THREAD & (spacing - 1));   \
  const bool is_inside = team_number * LINES < across_count;                                 \
  const index_t line = is_inside ? team_number * LINES : 0;                                  \
  index_t end = is_inside ? along_count : 0

// A thread's packs are numbered `start`, `start + PACK_GAP` and so on. Where IS_HELD, a line is one batch, so what one
// loop has read is still in registers for the next.
#define PACK_GAP (IS_ORDERED ? 1 : team)
#define EACH_BATCH                                                                               \
  for (index_t start = part * BATCH * team + lane, round = 0; IS_HELD ? round < 1 : start < end; \
       start += parts * BATCH * team, ++round)
// Whether the batch has a value at `k`, or the line has ended. Where IS_EXACT, the teams' batches just fill a line.
#define HAS_VALUE(k) (IS_EXACT ? is_inside : start + (k) / PACK * PACK_GAP < end)

// A pack past the end stands for the line's first. Reading it needs no branch, which would make each load of a batch
// wait for the one before.
#define PACK_NUMBER(pack) (IS_EXACT || HAS_VALUE((pack) * PACK) ? start + (pack) * PACK_GAP : 0)
#define PACK_OFFSET(x, pack) (x##_across(line) + x##_along(PACK_NUMBER(pack)))
#define VALUE_OFFSET(x, k) (PACK_OFFSET(x, (k) / PACK) + (k) % PACK * x##_step)

// These move a batch to or from an array of LINES by VALUES.
#define READ_BATCH(x, values)                                                                                       \
  UNROLLED for (int pack = 0; pack < BATCH; ++pack) {                                                               \
    x##_value moved[LINES * PACK];                                                                                  \
    if (x##_is_packed) {                                                                                            \
      LOAD_PACK(x, PACK_OFFSET(x, pack), LINES * PACK, moved)                                                       \
    } else {                                                                                                        \
      UNROLLED for (int at = 0; at < LINES * PACK; ++at) moved[at] = LOAD(x, PACK_OFFSET(x, pack) + at * x##_step); \
    }                                                                                                               \
    UNROLLED for (int at = 0; at < LINES * PACK; ++at) values[at / PACK][pack * PACK + at % PACK] = moved[at];      \
  }

#define READ_PADDED_BATCH(x, values, padding)                                        \
  {                                                                                  \
    READ_BATCH(x, values)                                                            \
    EACH_LINE(n) EACH_VALUE(k) values[n][k] = HAS_VALUE(k) ? values[n][k] : padding; \
  }

#define WRITE_BATCH(y, values)                                                                                      \
  UNROLLED for (int pack = 0; pack < BATCH; ++pack) {                                                               \
    y##_value moved[LINES * PACK];                                                                                  \
    UNROLLED for (int at = 0; at < LINES * PACK; ++at) moved[at] = values[at / PACK][pack * PACK + at % PACK];      \
    if (HAS_VALUE(pack * PACK) && y##_is_packed) {                                                                  \
      STORE_PACK(y, PACK_OFFSET(y, pack), LINES * PACK, moved)                                                      \
    } else if (HAS_VALUE(pack * PACK)) {                                                                            \
      UNROLLED for (int at = 0; at < LINES * PACK; ++at) STORE(y, PACK_OFFSET(y, pack) + at * y##_step, moved[at]); \
    }                                                                                                               \
  }

// For an operand that has one element for each line.
#define LOAD_LINE(x, line) LOAD(x, x##_across(line))
#define STORE_LINE(y, line, value) STORE(y, y##_across(line), value)
