// arange, and random numbers. Element `i` has the bits that backends/cpu/generate/philox.h gives it.

#include "philox.cl"

KERNEL(arange) {
  const index_t point = GLOBAL_THREAD;
  if (point < count) STORE(y, point, (y_value)(start + (T)point * step));
}

#ifdef PER_BLOCK
// A block's values, which are multiples of 2^-24 or 2^-53 in [0, 1).
DEVICE void draw_units(PARAMETERS, y_value* units) {
  const philox_t block = philox(SEED, DRAW, GLOBAL_THREAD);
  UNROLLED for (int k = 0; k < PER_BLOCK; ++k) {
#if PER_BLOCK == 4
    units[k] = (f32)(block.words[k] >> 8) * 0x1p-24f;
#else
    units[k] = (f64)((u64)block.words[2 * k] << 21 | block.words[2 * k + 1] >> 11) * 0x1p-53;
#endif
  }
}

DEVICE void store_block(PARAMETERS, const y_value* values) {
  const index_t first = GLOBAL_THREAD * PER_BLOCK;
  if (is_aligned && first + PER_BLOCK <= count) {
    STORE_PACK(y, first, PER_BLOCK, values)
  } else {
    UNROLLED for (int k = 0; k < PER_BLOCK; ++k) {
      if (first + k < count) STORE(y, first + k, values[k]);
    }
  }
}
#endif

KERNEL(draw_uniform) {
  y_value values[PER_BLOCK];
  draw_units(ARGUMENTS, values);
  UNROLLED for (int k = 0; k < PER_BLOCK; ++k) {
    const y_value value = low + values[k] * width;
    values[k] = LESSER(GREATER(value, least), greatest);
  }
  store_block(ARGUMENTS, values);
}

// The Box-Muller transform.
KERNEL(draw_normal) {
  y_value values[PER_BLOCK];
  draw_units(ARGUMENTS, values);
  UNROLLED for (int k = 0; k < PER_BLOCK; k += 2) {
    const y_value radius = deviation * sqrt(-2 * log(1 - values[k]));
    const y_value half_turns = 2 * values[k + 1];
    values[k] = fma(radius, cospi(half_turns), mean);
    values[k + 1] = fma(radius, sinpi(half_turns), mean);
  }
  store_block(ARGUMENTS, values);
}

// Element `i` is from `least` to `least + reach + i * growth`: that range times a fraction of 128 bits.
KERNEL(draw_integers) {
  const index_t point = GLOBAL_THREAD;
  if (point >= count) return;
  const philox_t block = philox(SEED, DRAW, point);
  const u64 high = (u64)block.words[0] << 32 | block.words[1];
  const u64 low = (u64)block.words[2] << 32 | block.words[3];
  const u64 range = reach + (u64)(point * growth) + 1;
  const u64 middle = high * range;
  const u64 carry = middle + multiply_high_u64(low, range) < middle;
  // A range of 2^64 wraps to 0.
  STORE(y, point, least + (range == 0 ? high : multiply_high_u64(high, range) + carry));
}

// The result of the CPU's shuffle, without its chain of swaps. There, step `i` moves what is in slot `targets[i]` to
// slot `i`, and puts `i` in its place. So a slot holds the last step that aimed at it or, if none did, what its own
// step fetched. `slots` and `steps` are the targets and their steps, sorted.
KERNEL(permutation) {
  if (GLOBAL_THREAD >= count) return;
  for (index_t slot = GLOBAL_THREAD, before = count;; before = slot, slot = (index_t)targets[slot]) {
    index_t low = 0, high = count;
    while (low < high) {
      const index_t middle = (low + high) / 2;
      const index_t other = (index_t)slots[middle];
      if (other < slot || (other == slot && (index_t)steps[middle] < before)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    if (low > 0 && (index_t)slots[low - 1] == slot) {
      STORE(y, GLOBAL_THREAD, steps[low - 1]);
      return;
    }
  }
}

// A block serves eight positions, in row-major order.
KERNEL(dropout) {
  const index_t point = GLOBAL_THREAD;
  if (point >= points_count) return;
  x_value values[PACK];
  LOAD_PACK(x, x_at(point), PACK, values)
  const uindex_t position = (uindex_t)position_of(point);
  const philox_t block = philox(SEED, DRAW, position / 8);
  const u64 low = (u64)block.words[1] << 32 | block.words[0];
  const u64 high = (u64)block.words[3] << 32 | block.words[2];
  UNROLLED for (int k = 0; k < PACK; ++k) {
    const u32 place = (PACK == 8 ? 0 : (u32)position % 8) + k;
    const u16 bits = (u16)((place < 4 ? low : high) >> (16 * (place % 4)));
    values[k] = bits < threshold ? 0 : values[k] * scale;
  }
  STORE_PACK(y, y_at(point), PACK, values)
}
