// The CPU's stream of random bits, which backends/cpu/generate/philox.h defines.

typedef struct {
  u32 words[4];
} philox_t;

// Philox4x32-10, keyed by the seed, with the block and the draw as its counter.
DEVICE philox_t philox(u64 seed, u64 draw, u64 block) {
  u32 a = (u32)block, b = (u32)(block >> 32), c = (u32)draw, d = (u32)(draw >> 32);
  UNROLLED for (u32 turn = 0; turn < 10; ++turn) {
    const u64 first = (u64)a * 0xD2511F53u;
    const u64 second = (u64)c * 0xCD9E8D57u;
    a = (u32)(second >> 32) ^ b ^ ((u32)seed + turn * 0x9E3779B9u);
    b = (u32)second;
    c = (u32)(first >> 32) ^ d ^ ((u32)(seed >> 32) + turn * 0xBB67AE85u);
    d = (u32)first;
  }
  const philox_t result = {{a, b, c, d}};
  return result;
}

// One of a block's eight 16-bit numbers. The place is best a constant, so that the block stays in registers.
#define PHILOX_HALF_WORD(block, place) ((i32)(((block).words[(place) / 2] >> (16 * ((place) % 2))) & 0xFFFFu))

// The seed and the draw of a launch that `add_draw` in ops/random.h has prepared.
#if HAS_COUNTER
#define SEED LOAD(counter, 0)
#define DRAW (given_draw + LOAD(counter, counter_step))
#else
#define SEED given_seed
#define DRAW given_draw
#endif
