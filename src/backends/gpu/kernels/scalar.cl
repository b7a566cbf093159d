// The helpers of the elementwise ops' expressions, for one real type T. A formula has a copy for each dtype that it
// computes in, and F(name) names that copy's function. W is T_WRAPPING.

#ifndef MAXIMUM
// NaN if either is.
#define MAXIMUM(a, b) ((a) != (a) || (a) > (b) ? (a) : (b))
#define MINIMUM(a, b) ((a) != (a) || (a) < (b) ? (a) : (b))
#endif

#undef WHOLE
#undef REAL

#if T_IS_FLOAT

#define WHOLE(rounding, x) rounding(x)
// A literal with T's precision.
#if T_BITS == 64
#define REAL(literal) literal
#else
#define REAL(literal) literal##f
#endif

DEVICE T F(abs)(T x) { return fabs(x); }
DEVICE bool F(sign_bit)(T x) { return signbit(x); }
DEVICE T F(trunc_divide)(T a, T b) { return trunc(a / b); }
DEVICE T F(fmod)(T a, T b) { return fmod(a, b); }

#if T_BITS == 64
DEVICE T F(pow)(T a, T b) { return b == 2 ? a * a : pow(a, b); }
#else
// OpenCL allows its pow an error of 16 units in the last place. This is exp(b * log(a)), with the logarithm and the
// product in two floats each. The driver's own serves zeros, infinities, negative bases and results out of range.
DEVICE T F(pow)(T a, T b) {
  if (b == 2) return a * a;
  if (!(a >= 0x1p-126f && a < INFINITY)) return pow(a, b);
  // a is 2^twos times a fraction between the root of a half and that of 2, whose logarithm is 2 atanh(s).
  const int twos = (i32)(bits_of_f32(a) - 0x3F3504F3) >> 23;
  const T less_one = f32_of_bits(bits_of_f32(a) - ((u32)twos << 23)) - 1;
  const T divisor = 2 + less_one, s = less_one / divisor;
  const T s_low = (fma(-s, divisor, less_one) - s * (less_one - (divisor - 2))) / divisor;
  const T z = s * s;
  const T series = fma(fma(fma(fma(2.0f / 11, z, 2.0f / 9), z, 2.0f / 7), z, 2.0f / 5), z, 2.0f / 3);
  const T ln2 = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
  const T rough = fma((T)twos, ln2, 2 * s);
  const T rest = fma(z * s, series, fma((T)twos, ln2_low, fma(2 * s_low, 1 + z, fma((T)twos, ln2, -rough) + 2 * s)));
  const T logarithm = rough + rest, logarithm_low = rest - (logarithm - rough);
  const T power = b * logarithm;
  if (!(fabs(power) < 87)) return pow(a, b);
  const T whole = rint(power * 1.44269504f);
  const T r = fma(-whole, ln2, power);
  const T r_low = fma(-whole, ln2_low, fma(b, logarithm_low, fma(b, logarithm, -power)));
  const T x = r + r_low;
  const T tail = fma(fma(fma(fma(fma(fma(x, 1.0f / 40320, 1.0f / 5040), x, 1.0f / 720), x, 1.0f / 120), x, 1.0f / 24), x,
                         1.0f / 6), x, 0.5f);
  const T head = 1 + r;
  return (head + fma(x * x, tail, (1 - head) + r + r_low)) * f32_of_bits((u32)((int)whole + 127) << 23);
}
#endif

// The exact quotient may lie just below the integer that a / b rounds to.
DEVICE T F(floor_divide)(T a, T b) {
  const T quotient = a / b;
  const T whole = floor(quotient);
  return whole == quotient && fma(-whole, fabs(b), b < 0 ? -a : a) < 0 ? whole - 1 : whole;
}

DEVICE T F(remainder)(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : copysign(rest, b);
}

DEVICE T F(next_after)(T from, T toward) {
#if T_BITS == 16
  if (!(from < toward || from > toward)) return from != from ? from : toward;
  if (from == 0) return T_DECODE((u16)((T_ENCODE(toward) & 0x8000) | 1));
  return T_DECODE((u16)(T_ENCODE(from) + ((from < toward) == (from > 0) ? 1 : -1)));
#else
  return nextafter(from, toward);
#endif
}

DEVICE T F(sigmoid)(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// x * gate, which tends to -0 as x goes to -infinity.
DEVICE T F(gated)(T x, T gate) { return gate == 0 ? REAL(-0.0) : x * gate; }

DEVICE T F(log_add_exp)(T a, T b) {
  return a == b ? a + REAL(0.6931471805599453) : GREATER(a, b) + log1p(exp(-fabs(a - b)));
}

DEVICE T F(normal_cdf)(T x) { return erfc(x * REAL(-0.7071067811865476)) / 2; }
DEVICE T F(normal_density)(T x) { return REAL(0.3989422804014327) * exp(x * x / -2); }

DEVICE T F(gelu_tanh)(T x) {
  return F(gated)(x, F(sigmoid)(fma(REAL(0.07135481627260025) * x, x, REAL(1.5957691216057308)) * x));
}

#else

#define WHOLE(rounding, x) (x)

DEVICE T F(abs)(T x) { return x < 0 ? (T)-(W)x : x; }
DEVICE bool F(sign_bit)(T x) { return x < 0; }

// A divisor of 0 gives 0, and the one quotient that overflows wraps.
DEVICE T F(trunc_divide)(T a, T b) { return b == 0 ? 0 : T_IS_SIGNED && b == (T)-1 ? (T)-(W)a : a / b; }
DEVICE T F(fmod)(T a, T b) { return b == 0 ? 0 : (T)((W)a - (W)F(trunc_divide)(a, b) * (W)b); }

// Whether C's remainder has the other sign than Python's.
DEVICE bool F(is_past_floor)(T a, T b) { return F(fmod)(a, b) != 0 && (F(fmod)(a, b) < 0) != (b < 0); }
DEVICE T F(floor_divide)(T a, T b) { return F(trunc_divide)(a, b) - F(is_past_floor)(a, b); }
DEVICE T F(remainder)(T a, T b) { return F(fmod)(a, b) + (F(is_past_floor)(a, b) ? b : 0); }

DEVICE T F(pow)(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == (T)-1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  W result = 1;
  for (W factor = (W)base, bits = (W)exponent; bits != 0; bits >>= 1, factor *= factor) {
    if (bits & 1) result *= factor;
  }
  return (T)result;
}

#endif
