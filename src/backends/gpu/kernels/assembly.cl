// concat and pad.

#include "tensor_table.cl"

#ifdef UNIT_BYTES
typedef struct ALIGNED(UNIT_BYTES) {
  T at[UNIT_BYTES / sizeof(T)];
} unit_t;
#endif

// A row of the table copies a matrix: its source and destination, its count of units, those in one of its rows, and the
// two pitches.
KERNEL(copy_matrices) {
  FIND_ROW();
  GLOBAL const unit_t* const from = ROW_TENSOR(const unit_t, 0);
  GLOBAL unit_t* const to = ROW_TENSOR(unit_t, 1);
  const u32 count = (u32)ROW_WORD(2), width = (u32)ROW_WORD(3);
  const u32 first = part * (GROUP_SIZE * REPEAT) + THREAD;
  unit_t units[REPEAT];
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const u32 unit = first + repeat * GROUP_SIZE;
    if (unit < count) units[repeat] = from[unit / width * ROW_WORD(4) + unit % width];
  }
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const u32 unit = first + repeat * GROUP_SIZE;
    if (unit < count) to[unit / width * ROW_WORD(5) + unit % width] = units[repeat];
  }
}

// As `padding_source` in layout/padding.h, where a period of 0 stands for edge padding.
DEVICE index_t padding_source(index_t position, index_t extent, index_t period) {
  if (period == 0) return position < 0 ? 0 : extent - 1;
  const index_t rest = position % period;
  const index_t phase = rest < 0 ? rest + period : rest;
  return phase < extent ? phase : period - phase;
}

// EACH lists the padded axes. `x_at` covers the others.
KERNEL(pad) {
  const index_t first = GROUP * (GROUP_SIZE * REPEAT) + THREAD;
  y_value results[REPEAT][PACK];
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point >= points_count) break;
    index_t offset = x_at(point);
    bool is_filled = false;
#define LOCATE(n)                                                                  \
  {                                                                                \
    index_t position = position##n(point) - before##n;                             \
    if (position < 0 || position >= extent##n) {                                   \
      is_filled = IS_CONSTANT;                                                     \
      position = IS_CONSTANT ? 0 : padding_source(position, extent##n, period##n); \
    }                                                                              \
    offset += position * step##n;                                                  \
  }
    EACH(LOCATE)
    if (is_filled) {
      LOAD_PACK(filling, 0, PACK, results[repeat])
    } else {
      LOAD_PACK(x, offset, PACK, results[repeat])
    }
  }
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point < points_count) STORE_PACK(y, y_at(point), PACK, results[repeat])
  }
}
