// Pooling by maxima, and its adjoint. MaxPoolAttributes says how a winner's place is numbered.
#include "spatial.cl"

#define PLACE(tap0, tap1, tap2) ((u32)((IF_AXIS1((tap2) * widest1, 0) + (tap1)) * widest0 + (tap0)))

KERNEL(max_pool) {
  if (POINT >= points_count) return;
  DECLARE_ALL_WINDOWS
  const span_t window0 = WINDOW(0), window1 = WINDOW(1), window2 = WINDOW(2);
  T best[PACK];
  u32 winners[PACK];
  EACH_LANE {
    best[lane] = T_LOWEST;
    winners[lane] = 0;
  }
#define ELEMENT(n) (window##n.first + tap##n * dilation##n)
  for (index_t tap2 = 0; tap2 < window2.count; ++tap2) {
    for (index_t tap1 = 0; tap1 < window1.count; ++tap1) {
      for (index_t tap0 = 0; tap0 < window0.count; ++tap0) {
        T values[PACK];
        LOAD_CHANNELS(x, GATHERED_AT(x, ELEMENT(0), ELEMENT(1), ELEMENT(2)), values)
        EACH_LANE {
          // The first NaN wins, or else the first of the greatest.
          const bool wins = best[lane] == best[lane] && !(values[lane] <= best[lane]);
          best[lane] = wins ? values[lane] : best[lane];
          winners[lane] = wins ? PLACE(tap0, tap1, tap2) : winners[lane];
        }
      }
    }
  }
  STORE_CHANNELS(y, HERE(y), best)
#if HAS_PLACES
  STORE_CHANNELS(places, HERE(places), winners)
#endif
}

// Each element of the result looks for the windows that it won.
KERNEL(max_unpool) {
  if (POINT >= points_count) return;
  DECLARE_ALL_WINDOWS
  const span_t around0 = WINDOWS_AROUND(0), around1 = WINDOWS_AROUND(1), around2 = WINDOWS_AROUND(2);
  T sums[PACK];
  EACH_LANE sums[lane] = 0;
#define TAP(n) IF_AXIS##n(whole_dilations(windows##n, COORDINATE(n) - window_at(windows##n, i##n).first), 0)
  EACH_IN(i2, around2) {
    EACH_IN(i1, around1) {
      EACH_IN(i0, around0) {
        const index_t tap0 = TAP(0), tap1 = TAP(1), tap2 = TAP(2);
        if (tap0 < 0 || tap1 < 0 || tap2 < 0) continue;
        const u32 place = PLACE(tap0, tap1, tap2);
        T values[PACK];
        u32 winners[PACK];
        LOAD_CHANNELS(x, GATHERED_AT(x, i0, i1, i2), values)
        LOAD_CHANNELS(places, GATHERED_AT(places, i0, i1, i2), winners)
        EACH_LANE sums[lane] += winners[lane] == place ? values[lane] : 0;
      }
    }
  }
  STORE_CHANNELS(y, HERE(y), sums)
}
