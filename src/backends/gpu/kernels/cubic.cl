// The weight of one of four neighbours in Keys's cubic with a = -0.75, at a distance `t` from the second, or a
// derivative of it by `t`.
DEVICE T cubic_weight(int neighbour, int order, T t) {
  const T linear = neighbour == 0 ? -0.75f : neighbour == 2 ? 0.75f : 0;
  const T square = neighbour == 1 ? -2.25f : neighbour == 3 ? -0.75f : 1.5f;
  const T cube = neighbour == 0 ? -0.75f : neighbour == 1 ? 1.25f : neighbour == 2 ? -1.25f : 0.75f;
  if (order == 0) return fma(fma(fma(cube, t, square), t, linear), t, (T)(neighbour == 1));
  if (order == 1) return fma(fma(3 * cube, t, 2 * square), t, linear);
  return order == 2 ? fma(6 * cube, t, 2 * square) : order == 3 ? 6 * cube : 0;
}
