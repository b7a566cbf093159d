// Elementwise ops and chains of them. ops/formula.cpp generates `evaluate`, and EACH_INPUT(M), which is M(x0) M(x1) and
// so on. The output may be one of the inputs, so a thread reads an element before it writes there.

// A thread takes REPEAT packs of PACK elements that are adjacent in the output. An input's x_step is its stride within a
// pack, and x_is_packed says that it is 1 and that the packs are aligned.
KERNEL(map) {
  const index_t first = GROUP * (GROUP_SIZE * REPEAT) + THREAD;
#define DECLARE(x, n) x##_value x##_values[REPEAT][PACK];
  EACH_INPUT(DECLARE)
  UNROLLED for (int repeat = 0; repeat < REPEAT; ++repeat) {
    const index_t point = first + repeat * GROUP_SIZE;
    if (point >= points_count) break;
#define READ(x, n)                                                                                          \
  if (IS_PACKED##n) {                                                                                       \
    LOAD_PACK(x, at##n(point), PACK, x##_values[repeat])                                                    \
  } else {                                                                                                  \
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
#define DECLARE(x, n) SHARED x##_value x##_tile[CROSSES##n ? ROWS * PITCH : 1];
  EACH_INPUT(DECLARE)
  UNROLLED for (int pass = 0; pass < ROWS * COLUMNS / GROUP_SIZE; ++pass) {
    const int row = (u32)(pass * GROUP_SIZE + THREAD) % ROWS;
    const int column = (u32)(pass * GROUP_SIZE + THREAD) / ROWS;
#define STAGE(x, n) \
  if (CROSSES##n && IS_INSIDE) x##_tile[row * PITCH + column] = LOAD(x, OFFSET(n));
    EACH_INPUT(STAGE)
  }
  y_value results[ROWS * COLUMNS / GROUP_SIZE];
  BARRIER();
  UNROLLED for (int pass = 0; pass < ROWS * COLUMNS / GROUP_SIZE; ++pass) {
    const int row = (u32)(pass * GROUP_SIZE + THREAD) / COLUMNS;
    const int column = (u32)(pass * GROUP_SIZE + THREAD) % COLUMNS;
#define VALUE(x, n) , CROSSES##n ? x##_tile[row * PITCH + column] : LOAD(x, OFFSET(n))
    if (IS_INSIDE) results[pass] = evaluate(ARGUMENTS EACH_INPUT(VALUE));
  }
  UNROLLED for (int pass = 0; pass < ROWS * COLUMNS / GROUP_SIZE; ++pass) {
    const int row = (u32)(pass * GROUP_SIZE + THREAD) / COLUMNS;
    const int column = (u32)(pass * GROUP_SIZE + THREAD) % COLUMNS;
    if (IS_INSIDE) STORE(y, OFFSET(_y), results[pass]);
  }
}
