#include "backends/cpu/elementwise/complex_functors.h"
#include "backends/cpu/elementwise/rows.h"
#include "backends/cpu/simd/config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise/complex_rows.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "backends/cpu/elementwise/plain_rows-inl.h"

#if HWY_ONCE
namespace tenslet::detail {

functors::Complex functors::complex_expm1(Complex z) {
  if (z.imag() == 0) return {std::expm1(z.real()) + 0.0, z.imag()};
  if (!(std::abs(z.real()) < 1)) return std::exp(z) - 1.0;
  // cos(y) - 1 is -2 * sin(y / 2)^2, which does not cancel.
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

/// At infinity the array API keeps the sign of the imaginary part, where C gives that of `sin(2 * imag)`.
functors::Complex functors::complex_tanh(Complex z) {
  const Complex result = std::tanh(z);
  return std::isinf(z.real()) ? Complex(result.real(), std::copysign(0.0, z.imag())) : result;
}

functors::Complex functors::complex_log1p(Complex z) {
  if (!(std::abs(z) < 0.5)) return std::log(z + 1.0);
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2, std::atan2(z.imag(), 1 + z.real())};
}

functors::Complex functors::complex_pow(Complex base, Complex exponent) {
  if (exponent == 0.0) return 1;
  if (base == 0.0) return exponent.real() > 0 ? Complex() : Complex(NAN, NAN);
  // A small integer power is more exact by multiplication, and keeps a real base real.
  const double count = std::abs(exponent.real());
  if (exponent.imag() != 0 || !(count < 100) || count != std::floor(count)) return std::pow(base, exponent);
  if (exponent.real() < 0) base = complex_quotient(Complex(1), base);
  Complex result = base;
  for (auto bits = static_cast<unsigned>(count) - 1; bits != 0; bits >>= 1U, base = complex_product(base, base)) {
    if ((bits & 1U) != 0) result = complex_product(result, base);
  }
  return result;
}

void list_complex_rows(RowKernelList& list) {
  list_rows<TENSLET_EACH_TARGET(PlainRows)>(functors::ComplexFunctors(), list);
  // Calls to the C library gain nothing from wider vectors, so every target shares the lowest one's code.
  for_each_row_kernel<HWY_STATIC_DISPATCH(PlainRows)>(functors::ComplexMathFunctors(), [&](RowKernel kernel) {
    kernel.is_costly = true;
    for (std::vector<RowKernel>& kernels : list) kernels.push_back(kernel);
  });
}

}  // namespace tenslet::detail
#endif
