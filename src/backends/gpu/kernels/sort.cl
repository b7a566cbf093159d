// A stable merge sort of lines, and the search of a sorted one. Elements are sorted as unsigned keys of type K, each
// with its position in the line. `sort_tiles` makes sorted runs of up to a tile, and each `merge_runs` doubles their
// width. Only the first `kept` of a run survive, which makes top_k cheap.

#define ITEMS 8
#define TILE (GROUP_SIZE * ITEMS)
// A thread's items are adjacent, so a gap after each eight spreads the threads over the banks.
#define SPREAD(slot) ((slot) + ((slot) >> 3))

// Unrolling keeps a thread's items in registers, but only slows the compiler of a CPU.
#if IS_CUDA
#define CUDA_UNROLLED UNROLLED
#else
#define CUDA_UNROLLED
#endif

#ifdef T
// Zeros are equal, and NaNs are equal and above all numbers.
DEVICE K key_of(T value) {
  const K sign = (K)1 << (K_BITS - 1);
#if T_IS_FLOAT
#if K_BITS == 64
  const K bits = bits_of_f64(value);
#else
  const K bits = bits_of_f32(value);
#endif
  return value != value ? K_HIGHEST : bits < sign ? sign + bits : sign - (bits - sign);
#else
  return T_IS_SIGNED ? (K)value ^ sign : (K)value;
#endif
}
#endif

// Declares `name` as how many of the first `count` items of a merge come from the left run, which wins ties.
#define SPLIT(type, name, count, LEFT, left_count, RIGHT, right_count) \
  type name = GREATER((count) - (right_count), 0);                     \
  for (type high = LESSER(count, left_count); name < high;) {          \
    const type probe = (name + high) >> 1;                             \
    if (LEFT(probe) <= RIGHT((count) - 1 - probe)) {                   \
      name = probe + 1;                                                \
    } else {                                                           \
      high = probe;                                                    \
    }                                                                  \
  }

typedef struct {
  K keys[ITEMS];
  u32 positions[ITEMS];
} items_t;

// The items that follow the first `skipped`, in the merge of a tile's slots from `begin` to `middle` and from there to
// `end`. Those past the merge's end are arbitrary.
DEVICE void merge_items(LOCAL const K* keys, LOCAL const u32* positions, int begin, int middle, int end, int skipped,
                        items_t* items) {
#define KEY_AT(slot) keys[SPREAD(LESSER(slot, TILE - 1))]
#define LEFT_SLOT(i) keys[SPREAD(begin + (i))]
#define RIGHT_SLOT(i) keys[SPREAD(middle + (i))]
  SPLIT(int, from_left, skipped, LEFT_SLOT, middle - begin, RIGHT_SLOT, end - middle)
  int left = begin + from_left, right = middle + skipped - from_left;
  K left_key = KEY_AT(left), right_key = KEY_AT(right);
  UNROLLED for (int k = 0; k < ITEMS; ++k) {
    const bool takes_left = right >= end || (left < middle && left_key <= right_key);
    const int slot = takes_left ? left : right;
    const K next = KEY_AT(slot + 1);
    items->keys[k] = takes_left ? left_key : right_key;
    items->positions[k] = positions[SPREAD(LESSER(slot, TILE - 1))];
    left += takes_left;
    right += !takes_left;
    left_key = takes_left ? next : left_key;
    right_key = takes_left ? right_key : next;
  }
}

DEVICE void share_items(LOCAL K* keys, LOCAL u32* positions, const items_t* items) {
  UNROLLED for (int k = 0; k < ITEMS; ++k) {
    keys[THREAD * (ITEMS + 1) + k] = items->keys[k];
    positions[THREAD * (ITEMS + 1) + k] = items->positions[k];
  }
}

// Writes a tile's slot to a place in a line: as a key and a position, as a position, or as the element there.
#if WRITES_PAIRS
#define EMIT(line, place, slot)                                 \
  {                                                             \
    y_keys[(line) * line_pitch + (place)] = keys[SPREAD(slot)]; \
    y[(line) * line_pitch + (place)] = positions[SPREAD(slot)]; \
  }
#elif WRITES_POSITIONS
#define EMIT(line, place, slot) y[y_at(line) + (place) * y_step] = positions[SPREAD(slot)];
#else
#define EMIT(line, place, slot) \
  STORE(y, y_at(line) + (place) * y_step, LOAD(elements, x_at(line) + (index_t)positions[SPREAD(slot)] * x_step));
#endif

// A tile holds runs of 2^shift slots, from one line or from several. Slots past a line's end have the highest key, and
// stay last since the sort is stable.
KERNEL(sort_tiles) {
  SHARED K keys[SPREAD(TILE)];
  SHARED u32 positions[SPREAD(TILE)];
  const int width = 1 << shift;
#define LOCATE(slot)                                                      \
  const index_t run_of_all = GROUP * (TILE >> shift) + ((slot) >> shift); \
  const index_t line = DIVIDE(run_of_all, runs);                          \
  const index_t run = run_of_all - line * runs;                           \
  const int offset = (slot) & (width - 1);                                \
  const index_t position = run * width + offset;                          \
  const bool is_inside = line < lines_count && position < length
  CUDA_UNROLLED for (int k = 0; k < ITEMS; ++k) {
    const int slot = k * GROUP_SIZE + THREAD;
    LOCATE(slot);
    keys[SPREAD(slot)] = is_inside ? key_of(LOAD(x, x_at(line) + position * x_step)) ^ flipped_bits : K_HIGHEST;
  }
  BARRIER();

  const int first = THREAD * ITEMS;
  items_t items;
  {
    LOCATE(first);
    UNROLLED for (int k = 0; k < ITEMS; ++k) {
      items.keys[k] = keys[SPREAD(first) + k];
      items.positions[k] = (u32)position + k;
    }
  }
  // Exchanges of neighbours alone keep equal keys in order.
  CUDA_UNROLLED for (int turn = 0; turn < ITEMS; ++turn) {
    CUDA_UNROLLED for (int k = turn % 2; k < ITEMS - 1; k += 2) {
      const K key = items.keys[k];
      const u32 position = items.positions[k];
      if (key <= items.keys[k + 1]) continue;
      items.keys[k] = items.keys[k + 1];
      items.positions[k] = items.positions[k + 1];
      items.keys[k + 1] = key;
      items.positions[k + 1] = position;
    }
  }
  share_items(keys, positions, &items);
  BARRIER();

  for (int merged = 2 * ITEMS; merged <= width; merged *= 2) {
    const int begin = first & -merged;
    if (first - begin < kept)
      merge_items(keys, positions, begin, begin + merged / 2, begin + merged, first - begin, &items);
    BARRIER();
    share_items(keys, positions, &items);
    BARRIER();
  }

  CUDA_UNROLLED for (int k = 0; k < ITEMS; ++k) {
    const int slot = k * GROUP_SIZE + THREAD;
    LOCATE(slot);
    if (is_inside && offset < kept) EMIT(line, run * LESSER(width, kept) + offset, slot)
  }
}

// A group makes one tile of the merge of two runs, each of which stands for `width` elements.
KERNEL(merge_runs) {
  SHARED K keys[SPREAD(TILE)];
  SHARED u32 positions[SPREAD(TILE)];
  SHARED index_t splits[2];
  const index_t pair_of_all = DIVIDE(GROUP, tiles);
  const index_t line = DIVIDE(pair_of_all, pairs);
  const index_t pair = pair_of_all - line * pairs;
  const index_t pitch = LESSER(width, kept);
  const index_t left = line * line_pitch + 2 * pair * pitch;
  const index_t left_count = LESSER(pitch, length - 2 * pair * width);
  const index_t right_count = LESSER(pitch, GREATER(length - 2 * pair * width - width, 0));
  const index_t total = LESSER(left_count + right_count, kept);
  const index_t skipped = LESSER((GROUP - pair_of_all * tiles) * TILE, total);
  const int count = (int)LESSER(total - skipped, TILE);
  if (THREAD < 2) {
#define LEFT_RUN(i) x_keys[left + (i)]
#define RIGHT_RUN(i) x_keys[left + pitch + (i)]
    SPLIT(index_t, from_left, skipped + THREAD * count, LEFT_RUN, left_count, RIGHT_RUN, right_count)
    splits[THREAD] = from_left;
  }
  BARRIER();

  const int middle = (int)(splits[1] - splits[0]);
  CUDA_UNROLLED for (int k = 0; k < ITEMS; ++k) {
    const int slot = k * GROUP_SIZE + THREAD;
    if (slot >= count) continue;
    const index_t source = left + (slot < middle ? splits[0] + slot : pitch + (skipped - splits[0]) + (slot - middle));
    keys[SPREAD(slot)] = x_keys[source];
    positions[SPREAD(slot)] = x_positions[source];
  }
  BARRIER();
  items_t items;
  merge_items(keys, positions, 0, middle, count, LESSER(THREAD * ITEMS, count), &items);
  BARRIER();
  share_items(keys, positions, &items);
  BARRIER();
  CUDA_UNROLLED for (int k = 0; k < ITEMS; ++k) {
    const int slot = k * GROUP_SIZE + THREAD;
    if (slot < count) EMIT(line, pair * LESSER(2 * width, kept) + skipped + slot, slot)
  }
}

KERNEL(searchsorted) {
  const index_t point = GLOBAL_THREAD;
  if (point >= points_count) return;
  const K key = key_of(LOAD(values, values_at(point)));
  index_t low = 0, high = length;
  while (low < high) {
    const index_t middle = (low + high) >> 1;
    const K other = key_of(LOAD(sorted, middle * step));
    if (is_left ? other < key : other <= key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  y[y_at(point)] = low;
}
