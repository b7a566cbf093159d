// A group's tile of a matrix product. Slices of both operands pass through shared memory, and each thread sums a block
// of the tile in registers while the next slices load. Include it once inside a kernel's body, where every thread
// reaches it, so that the macros below can use the kernel's variables.
//
// ProductTile::specialise, in ops/product_tile.h, defines T and the tile's extents. The kernel declares these indices:
//   first_row, first_column   The tile's corner.
//   row_end, column_end       The product's extents.
//   depth_begin, depth_end    The range of the sum.
// It also defines these macros. Those that load or store are only reached with positions in those ranges.
//   LEFT_RUNS_IN_DEPTH, RIGHT_RUNS_IN_DEPTH   1 if the operand's neighbours in memory lie along the sum, else 0.
//   LEFT_PACK, RIGHT_PACK, RESULT_PACK        1 or 4: how many such neighbours, or columns of the result, move at once.
//                                             It divides the ends of that axis's range.
//   LOAD_LEFT(row, k, values), LOAD_RIGHT(k, column, values)   Statements that fill an array of a pack of Ts.
//   STORE_RESULT(row, column, values)                          A statement that stores such an array.
//
// An operand's lines are its rows if it is the left one, and its columns if it is the right one.

#define TILE_LANES (TILE_COLUMNS / THREAD_COLUMNS)
#define TILE_PASSES(SIDE, LINES) ((LINES * TILE_DEPTH / SIDE##_PACK + GROUP_SIZE - 1) / GROUP_SIZE)

// Declares the `line_` and the `depth_` in the slice of the pack that this thread moves in a pass, if it `has_pack_`.
#define TILE_FIND_PACK(SIDE, LINES)                                                                                  \
  const u32 run_ = SIDE##_RUNS_IN_DEPTH ? TILE_DEPTH : LINES;                                                        \
  const int along_ = ((u32)THREAD * SIDE##_PACK) % run_;                                                             \
  const int across_ = ((u32)THREAD * SIDE##_PACK) / run_ + pass_ * (GROUP_SIZE * SIDE##_PACK / run_);                \
  const int line_ = SIDE##_RUNS_IN_DEPTH ? across_ : along_;                                                         \
  const int depth_ = SIDE##_RUNS_IN_DEPTH ? along_ : across_;                                                        \
  const bool has_pack_ = LINES * TILE_DEPTH >= GROUP_SIZE * SIDE##_PACK || THREAD * SIDE##_PACK < LINES * TILE_DEPTH

#define TILE_LOAD_LEFT(line, k, values) LOAD_LEFT(line, k, values)
#define TILE_LOAD_RIGHT(line, k, values) LOAD_RIGHT(k, line, values)
#define TILE_FETCH(SIDE, LINES, first, end, packs)                              \
  UNROLLED for (int pass_ = 0; pass_ < TILE_PASSES(SIDE, LINES); ++pass_) {     \
    TILE_FIND_PACK(SIDE, LINES);                                                \
    const index_t at_line_ = first + line_;                                     \
    const index_t at_depth_ = next_ + depth_;                                   \
    UNROLLED for (int j_ = 0; j_ < SIDE##_PACK; ++j_) packs[pass_][j_] = zero_; \
    if (has_pack_ && at_line_ < end && at_depth_ < depth_end) {                 \
      TILE_LOAD_##SIDE(at_line_, at_depth_, packs[pass_]);                      \
    }                                                                           \
  }

#define TILE_STAGE(SIDE, LINES, PLACE, packs, slice)                                                                \
  UNROLLED for (int pass_ = 0; pass_ < TILE_PASSES(SIDE, LINES); ++pass_) {                                         \
    TILE_FIND_PACK(SIDE, LINES);                                                                                    \
    UNROLLED for (int j_ = 0; j_ < SIDE##_PACK; ++j_) {                                                             \
      const u32 place_ = PLACE((u32)(line_ + (SIDE##_RUNS_IN_DEPTH ? 0 : j_)));                                     \
      if (has_pack_) slice[depth_ + (SIDE##_RUNS_IN_DEPTH ? j_ : 0)][place_ / 4].at[place_ % 4] = packs[pass_][j_]; \
    }                                                                                                               \
  }

// A thread reads four neighbours in a slice at once. Unless it also stores them at once, the columns are dealt out to
// the threads in turn, so that neighbouring threads store neighbouring results.
#define TILE_ROW_PLACE(row) (row)
#define TILE_COLUMN_PLACE(c)                                                                                         \
  (RESULT_PACK == 4 ? (c) : (c) / (4 * TILE_LANES) * (4 * TILE_LANES) + (c) % TILE_LANES * 4 + (c) / TILE_LANES % 4)

#include "add_product.cl"

  typedef struct ALIGNED(LESSER(16, 4 * sizeof(T))) {
    T at[4];
  } quad_t;
  // The extra quad spreads a line over the banks.
  SHARED quad_t left_slice_[TILE_DEPTH][TILE_ROWS / 4 + 1];
  SHARED quad_t right_slice_[TILE_DEPTH][TILE_COLUMNS / 4 + 1];
  {
    const T zero_ = {0};
    const int lane_ = (u32)THREAD % TILE_LANES;
    const int band_ = (u32)THREAD / TILE_LANES;
    T sums_[THREAD_ROWS][THREAD_COLUMNS];
    UNROLLED for (int i_ = 0; i_ < THREAD_ROWS; ++i_) {
      UNROLLED for (int j_ = 0; j_ < THREAD_COLUMNS; ++j_) sums_[i_][j_] = zero_;
    }

    // The first turn only loads.
    for (index_t next_ = depth_begin; next_ < depth_end + TILE_DEPTH; next_ += TILE_DEPTH) {
      T left_packs_[TILE_PASSES(LEFT, TILE_ROWS)][LEFT_PACK];
      T right_packs_[TILE_PASSES(RIGHT, TILE_COLUMNS)][RIGHT_PACK];
      TILE_FETCH(LEFT, TILE_ROWS, first_row, row_end, left_packs_)
      TILE_FETCH(RIGHT, TILE_COLUMNS, first_column, column_end, right_packs_)
      if (next_ != depth_begin) {
#if IS_CUDA
        UNROLLED
#else
        _Pragma("unroll 1")
#endif
        for (int step_ = 0; step_ < TILE_DEPTH; ++step_) {
          quad_t lefts_[THREAD_ROWS / 4];
          quad_t rights_[THREAD_COLUMNS / 4];
          UNROLLED for (int i_ = 0; i_ < THREAD_ROWS / 4; ++i_)
            lefts_[i_] = left_slice_[step_][band_ + i_ * (TILE_ROWS / THREAD_ROWS)];
          UNROLLED for (int j_ = 0; j_ < THREAD_COLUMNS / 4; ++j_)
            rights_[j_] = right_slice_[step_][lane_ + j_ * TILE_LANES];
          UNROLLED for (int i_ = 0; i_ < THREAD_ROWS; ++i_) {
            UNROLLED for (int j_ = 0; j_ < THREAD_COLUMNS; ++j_)
              ADD_PRODUCT(sums_[i_][j_], lefts_[i_ / 4].at[i_ % 4], rights_[j_ / 4].at[j_ % 4]);
          }
        }
      }
      BARRIER();
      TILE_STAGE(LEFT, TILE_ROWS, TILE_ROW_PLACE, left_packs_, left_slice_)
      TILE_STAGE(RIGHT, TILE_COLUMNS, TILE_COLUMN_PLACE, right_packs_, right_slice_)
      BARRIER();
    }

    UNROLLED for (int i_ = 0; i_ < THREAD_ROWS; ++i_) {
      const index_t at_row_ = first_row + (band_ + i_ / 4 * (TILE_ROWS / THREAD_ROWS)) * 4 + i_ % 4;
      UNROLLED for (int j_ = 0; j_ < THREAD_COLUMNS; j_ += RESULT_PACK) {
        const index_t at_column_ = first_column + lane_ * RESULT_PACK + j_ * TILE_LANES;
        T results_[RESULT_PACK];
        UNROLLED for (int n_ = 0; n_ < RESULT_PACK; ++n_) results_[n_] = sums_[i_][j_ + n_];
        if (at_row_ < row_end && at_column_ < column_end) {
          STORE_RESULT(at_row_, at_column_, results_);
        }
      }
    }
  }
