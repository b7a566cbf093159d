// Arithmetic for one complex type T, with the names of scalar.cl and the rounding of base/complex_math.h.

DEVICE T F(multiply)(T a, T b) {
  return T_COMPLEX(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real);
}

// Smith's division, which never squares the divisor.
DEVICE T F(divide)(T a, T b) {
  if (fabs(b.real) < fabs(b.imag)) {
    a = T_COMPLEX(a.imag, -a.real);
    b = T_COMPLEX(b.imag, -b.real);
  }
  const T_REAL ratio = b.imag / (b.imag == 0 ? 1 : b.real);
  const T_REAL divisor = b.real + b.imag * ratio;
  return T_COMPLEX((a.real + a.imag * ratio) / divisor, (a.imag - a.real * ratio) / divisor);
}
