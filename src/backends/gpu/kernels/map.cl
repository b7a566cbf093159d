// Elementwise ops and chains of them. ops/formula.cpp generates `evaluate`, and EACH_INPUT(M), which is M(x0) M(x1) and
// so on. The output may be one of the inputs, so a thread reads an element before it writes there.

// A thread takes REPEAT packs of PACK elements that are adjacent in the output. For input 0, step0 is its stride within a
// pack, and IS_PACKED0 says that it is 1 and that the packs are aligned.
KERNEL(map) {
  const index_t first = GROUP * (GROUP_SIZE * REPEAT) + THREAD;
#define DECLARE(x, n) x##_value x##_values[REPEAT][PACK];
  EACH_INPUT(DECLARE)
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point >= points_count) break;
#define READ(x, n)                                                                                       \
  if (IS_PACKED##n) {                                                                                    \
    LOAD_PACK(x, at##n(point), PACK, x##_values[repeat])                                                 \
  } else {                                                                                               \
    UNROLLED for (int k = 0; k < PACK; ++k) x##_values[repeat][k] = LOAD(x, at##n(point) + k * step##n); \
  }
    EACH_INPUT(READ)
  }
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point >= points_count) break;
    y_value results[PACK];
#define VALUE(x, n) , x##_values[repeat][k]
    UNROLLED for (int k = 0; k < PACK; ++k) results[k] = evaluate(ARGUMENTS EACH_INPUT(VALUE));
    STORE_PACK(y, y_at(point), PACK, results)
  }
}

// For inputs whose memory order crosses the output's. A group takes a tile of ROWS by COLUMNS, where the output is
// contiguous along a row and those inputs along a column. They pass through shared memory, so that neighbouring threads
// read, and then write, neighbouring addresses.
KERNEL(map_tiles) {
  const index_t plane = DIVIDE(GROUP, tiles_per_plane);
  const index_t tile = GROUP - plane * tiles_per_plane;
  const index_t first_row = DIVIDE(tile, tiles_per_row) * ROWS;
  const index_t first_column = MODULO(tile, tiles_per_row) * COLUMNS;
  // The padding spreads a column over the banks.
#define PITCH (COLUMNS + GREATER(32 / ROWS, 1))
#define OFFSET(n) (plane_at##n(plane) + row_at##n(first_row + row) + column_at##n(first_column + column))
#define IS_INSIDE (first_row + row < rows_count && first_column + column < columns_count)
#define PASSES (ROWS * COLUMNS / GROUP_SIZE)
#define EACH_PASS UNROLLED for (int pass = 0; pass < PASSES; ++pass)
#define LOCATE(runs_down)                                       \
  const u32 place = pass * GROUP_SIZE + THREAD;                 \
  const int row = (runs_down) ? place % ROWS : place / COLUMNS; \
  const int column = (runs_down) ? place / ROWS : place % COLUMNS
  // Every input goes to registers first, so that all the loads are in flight together.
#define READ(x, n)                                                         \
  SHARED x##_value x##_tile[CROSSES##n ? ROWS * PITCH : 1];                \
  x##_value x##_values[PASSES];                                            \
  EACH_PASS {                                                              \
    LOCATE(CROSSES##n);                                                    \
    if (x##_is_number || IS_INSIDE) x##_values[pass] = LOAD(x, OFFSET(n)); \
  }
  EACH_INPUT(READ)
#define STAGE(x, n)                                                                 \
  EACH_PASS {                                                                       \
    LOCATE(true);                                                                   \
    if (CROSSES##n && IS_INSIDE) x##_tile[row * PITCH + column] = x##_values[pass]; \
  }
  EACH_INPUT(STAGE)
  BARRIER();
  EACH_PASS {
    LOCATE(false);
#define VALUE(x, n) , CROSSES##n ? x##_tile[row * PITCH + column] : x##_values[pass]
    if (IS_INSIDE) STORE(y, OFFSET(_y), evaluate(ARGUMENTS EACH_INPUT(VALUE)));
  }
}
