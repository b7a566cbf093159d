// Indexed writes. Each row of `keys` holds positions, sorted so that equal ones form a run, in which they keep their
// order; `sources` says which value each belongs to. A point is one key, and one pack of the slice that it selects.
// Only one point of a run writes, so there are no races and no atomics.

#if IS_SORTED
#define SOURCE(rank) ((index_t)sources[row + (rank)])
#else
#define SOURCE(rank) (rank)
#endif

#define LOAD_VALUES(rank, pack)                                         \
  {                                                                     \
    const index_t source = SOURCE(rank);                                \
    LOAD_PACK(values, values_at(point) + source_at(source), PACK, pack) \
  }
#define DESTINATION (y_at(point) + (index_t)key * step)
#define PARTIAL(chunk) ((partial_at(point) + (chunk) * chunk_step) * PACK)

#ifdef T
DEVICE void add_pack(T* totals, const T* terms) {
  UNROLLED for (int k = 0; k < PACK; ++k) {
#if T_IS_COMPLEX
    totals[k] = T_COMPLEX(totals[k].real + terms[k].real, totals[k].imag + terms[k].imag);
#elif T_IS_BOOL
    totals[k] |= terms[k];
#else
    totals[k] = (T)((T_WRAPPING)totals[k] + (T_WRAPPING)terms[k]);
#endif
  }
}
#endif

// Several loads in flight hide their latency.
#if IS_CUDA
#define PIPELINED _Pragma("unroll 8")
#else
#define PIPELINED
#endif

#define ADD_VALUES(begin, end)                                   \
  PIPELINED for (index_t next = (begin); next < (end); ++next) { \
    T terms[PACK];                                               \
    LOAD_VALUES(next, terms)                                     \
    add_pack(totals, terms);                                     \
  }

// The last value of a run is the one that stays.
KERNEL(scatter) {
  const index_t point = GLOBAL_THREAD;
  if (point >= points_count || HAS_FAULT) return;
  const index_t row = row_at(point), rank = rank_of(point);
  const keys_value key = keys[row + rank];
  if (IS_SORTED && rank + 1 < length && keys[row + rank + 1] == key) return;
  y_value results[PACK];
  LOAD_VALUES(rank, results)
  STORE_PACK(y, DESTINATION, PACK, results)
}

// Sums each chunk of 2^shift keys that lies within one run, so that a long run is not left to one thread.
KERNEL(sum_chunks) {
  const index_t point = GLOBAL_THREAD;
  if (point >= points_count) return;
  const index_t row = row_at(point), chunk = rank_of(point);
  const index_t begin = chunk << shift, end = (chunk + 1) << shift;
  if (keys[row + begin] != keys[row + end - 1]) return;
  T totals[PACK];
  LOAD_VALUES(begin, totals)
  ADD_VALUES(begin + 1, end)
  STORE_PACK(partials, PARTIAL(chunk), PACK, totals)
}

KERNEL(scatter_add) {
  const index_t point = GLOBAL_THREAD;
  if (point >= points_count || (OBEYS_FAULTS && HAS_FAULT)) return;
  const index_t row = row_at(point);
  index_t rank = rank_of(point);
  const keys_value key = keys[row + rank];
  if (rank > 0 && keys[row + rank - 1] == key) return;

  // Most runs are short, so the search for the end starts near.
  index_t reach = 1;
  while (reach < length - rank && keys[row + rank + reach] == key) reach *= 2;
  index_t end = rank + LESSER(reach, length - rank);
  for (index_t last = rank + reach / 2; end - last > 1;) {
    const index_t middle = (last + end) >> 1;
    if (keys[row + middle] == key) {
      last = middle;
    } else {
      end = middle;
    }
  }

  T totals[PACK];
  LOAD_PACK(y, DESTINATION, PACK, totals)
#if HAS_CHUNKS
  const index_t first_chunk = (rank + ((index_t)1 << shift) - 1) >> shift, past_chunk = end >> shift;
  if (first_chunk < past_chunk) {
    ADD_VALUES(rank, first_chunk << shift)
    PIPELINED for (index_t chunk = first_chunk; chunk < past_chunk; ++chunk) {
      T terms[PACK];
      LOAD_PACK(partials, PARTIAL(chunk), PACK, terms)
      add_pack(totals, terms);
    }
    rank = past_chunk << shift;
  }
#endif
  ADD_VALUES(rank, end)
  STORE_PACK(y, DESTINATION, PACK, totals)
}

KERNEL(strided_positions) {
  const index_t point = GLOBAL_THREAD;
  if (point < points_count) y[point] = (y_value)(position_of(point) - lowest);
}
