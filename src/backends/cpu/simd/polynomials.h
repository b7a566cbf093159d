#pragma once

// Written by tools/fit_polynomials.py.

namespace tenslet::detail {

/// Coefficients, highest power first:
/// - exp_tail(r) is (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2;
/// - erf_ratio(x^2) is erf(x) / x - 1, for |x| <= 1;
/// - flat_erfc((z - erfc_centre) / (z + erfc_centre)) is (1 + 2z) exp(z^2) erfc(z) - 1, for 0 <= z <= erfc_largest.
template <class T>
struct Polynomials;

template <>
struct Polynomials<float> {
  static constexpr float erfc_centre = 2;
  static constexpr float erfc_largest = 11;
  static constexpr float exp_tail[] = {1.392625083e-03F, 8.363232884e-03F, 4.166655421e-02F, 1.666657667e-01F,
                                       5.000000000e-01F};
  static constexpr float erf_ratio[] = {7.875875063e-05F, -8.016864287e-04F, 5.189087423e-03F, -2.685421201e-02F,
                                        1.128359472e-01F, -3.761262667e-01F, 1.283791658e-01F};
  static constexpr float flat_erfc[] = {3.292978825e-05F,  -3.500619706e-04F, -1.249076639e-03F, 1.262663412e-03F,
                                        8.631818071e-03F,  -8.042481414e-03F, -5.420320748e-02F, 1.640531044e-01F,
                                        -1.660315260e-01F, -9.276390279e-02F, 2.769783942e-01F};
};

template <>
struct Polynomials<double> {
  static constexpr double erfc_centre = 4;
  static constexpr double erfc_largest = 28;
  static constexpr double exp_tail[] = {2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06,
                                        2.4801521057868204e-05, 0.00019841269863171557, 0.0013888888917367081,
                                        0.008333333333330039,   0.041666666666623824,   0.16666666666666669,
                                        0.5000000000000001};
  static constexpr double erf_ratio[] = {-7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
                                         1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
                                         -0.0008548325975389692, 0.0052239776071164225,  -0.02686617064323777,
                                         0.11283791670945006,    -0.37612638903183543,   0.12837916709551256};
  static constexpr double flat_erfc[] = {
      -1.8206098680308682e-09, -1.3670989863347383e-08, -7.71541861441783e-09,  1.1534943745754157e-07,
      6.270727157198311e-08,   -8.351619688696847e-07,  3.0135049944875397e-07, 5.7178872846321855e-06,
      -1.1224789135154701e-05, -2.4403169244974074e-05, 0.000150622243948303,   -0.00019925550755614952,
      -0.00075777334141333,    0.005031969755895426,    -0.016197734059115006,  0.03716751556249286,
      -0.06633036581152939,    0.09373283499679412,     -0.10103906603635213,   0.06809705425473732,
      0.01537965210262074,     -0.1396211168405629,     0.2329951186255525};
};

}  // namespace tenslet::detail
