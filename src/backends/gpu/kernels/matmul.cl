// Matrix products on any strides. The sum may be split into parts of `part_depth` terms, whose results lie `part_step`
// apart.

#include "add_product.cl"
#include "tile_entry.cl"

#if HAS_BIAS
#define BIASED(sum, offset) ((sum) + LOAD(bias, offset))
#else
#define BIASED(sum, offset) (sum)
#endif

KERNEL(matmul_tiles) {
  const index_t plane = DIVIDE(GROUP, tiles_per_plane);
  const index_t tile = GROUP - plane * tiles_per_plane;
  const index_t first_row = DIVIDE(tile, tiles_per_row) * TILE_ROWS;
  const index_t first_column = MODULO(tile, tiles_per_row) * TILE_COLUMNS;
  const index_t part = DIVIDE(plane, matrices);
  const index_t matrix = plane - part * matrices;
  const index_t depth_begin = part * part_depth;
  const index_t depth_end = LESSER(depth_begin + part_depth, depth);
  const index_t left_start = left_at(matrix);
  const index_t right_start = right_at(matrix);
  const index_t result_start = result_at(matrix) + part * part_step;
#define LOAD_LEFT(row, k, values)                                                             \
  LOAD_PACK(left, left_start + row * left_row_step + k * left_column_step, LEFT_PACK, values)
#define LOAD_RIGHT(k, column, values)                                                                 \
  LOAD_PACK(right, right_start + k * right_row_step + column * right_column_step, RIGHT_PACK, values)
#define STORE_RESULT(row, column, values)                                                                     \
  UNROLLED for (int n = 0; n < RESULT_PACK; ++n) values[n] = BIASED(values[n], (column + n) * bias_step);     \
  STORE_PACK(result, result_start + row * result_row_step + column * result_column_step, RESULT_PACK, values)
#include "tiled_product.cl"
}

// For products that reuse too little to gain from tiles. Each element of the result is a point, whose terms are dealt
// out to `lanes` threads in packs. One field of a thread's number is its lane, and the other picks its point. Without a
// left operand, it adds up the right one.
KERNEL(matmul_dots) {
  SHARED T sums[GROUP_SIZE];
  const index_t part = DIVIDE(GROUP, groups_per_part);
  const int lane = (THREAD >> lane_shift) & (lanes - 1);
  const index_t point = (GROUP - part * groups_per_part) * slots + ((THREAD >> slot_shift) & (slots - 1));
  const bool is_inside = point < points_count;
  const index_t end = is_inside ? LESSER((part + 1) * part_depth, depth) : 0;
  const index_t left_start = left_at(point);
  const index_t right_start = right_at(point);
  T sum = {0};
#if IS_CUDA
#pragma unroll 4
#endif
  for (index_t k = part * part_depth + lane * PACK; k < end; k += lanes * PACK) {
    T rights[PACK];
    LOAD_PACK(right, right_start + k * right_step, PACK, rights)
#if HAS_LEFT
    T lefts[PACK];
    LOAD_PACK(left, left_start + k * left_step, PACK, lefts)
    UNROLLED for (int n = 0; n < PACK; ++n) ADD_PRODUCT(sum, lefts[n], rights[n]);
#else
    ADD_TERM(sum, rights[0]);
#endif
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    if (lane >= distance && lane < 2 * distance) sums[THREAD] = sum;
    BARRIER();
    if (lane < distance) ADD_TERM(sum, sums[THREAD + (distance << lane_shift)]);
  }
  if (is_inside && lane == 0) STORE(result, result_at(point) + part * part_step, BIASED(sum, bias_at(point)));
}
