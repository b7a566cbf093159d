// The C++ interface, and the blocked paths under the sanitizers. tests/python compares the values with NumPy's.

#include <tenslet/contraction.h>
#include <tenslet/linalg.h>

#include "support/checks.h"
#include "support/layouts.h"

namespace tenslet::testing {
namespace {

Tensor adjoint(const Tensor& x) { return matrix_transpose(conj(x)); }
double distance(const Tensor& a, const Tensor& b) { return max(abs(a - b)).item<double>(); }

TEST(Linalg, FactorsMultiplyBack) {
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::float64, DType::complex128}) {
    for (const Shape& shape : {Shape{67, 53}, Shape{2, 5, 9}}) {
      const Tensor x = random_tensor(shape, dtype, Layout::reversed, {-1, 1}, random);
      const auto [q, r] = linalg::qr(x, linalg::QrMode::complete);
      EXPECT_LT(distance(matmul(q, r), x), 1e-12);
      const auto [u, s, vh] = linalg::svd(x, {.full_matrices = false});
      EXPECT_LT(distance(einsum("...ik,...k,...kj", u, s, vh), x), 1e-12);
      EXPECT_LT(distance(matmul(x, matmul(linalg::pinv(x), x)), x), 1e-12);

      const Tensor identity = eye(x.size(-2));
      const Tensor positive = matmul(x, adjoint(x)) + identity;
      const auto [values, vectors] = linalg::eigh(positive);
      EXPECT_LT(distance(matmul(positive, vectors), vectors * values.unsqueeze(-2)), 1e-11);
      const Tensor lower = linalg::cholesky(positive);
      EXPECT_LT(distance(matmul(lower, adjoint(lower)), positive), 1e-12);
      EXPECT_LT(distance(matmul(positive, linalg::inv(positive)), identity), 1e-12);
      EXPECT_LT(distance(linalg::slogdet(positive).logabsdet, sum(log(values), -1)), 1e-11);
    }
  }
}

TEST(Linalg, TakesOptions) {
  const Tensor x = make({3, 0, 4, 5}, {2, 2});
  EXPECT_TRUE(holds(linalg::matrix_norm(x, {.keepdims = true, .ord = 1}), {1, 1}, {7}));
  EXPECT_TRUE(holds(linalg::matrix_norm(x, {.ord = -HUGE_VAL}), {}, {3}));
  EXPECT_NEAR(linalg::matrix_norm(x, {.ord = linalg::NamedNorm::nuc}).item<double>(), std::sqrt(80.0), 1e-5);
  EXPECT_TRUE(holds(linalg::matrix_rank(x, {.rtol = 0.5}), {}, {1}));
  EXPECT_TRUE(holds(linalg::trace(x, {.offset = -1}), {}, {4}));
  EXPECT_TRUE(holds(linalg::matrix_power(make({-1}, {1, 1}), INT64_MIN), {1, 1}, {1}));
  EXPECT_ERROR(ArgumentError, "at batch index [1]", linalg::inv(stack({x, x * 0})));
}

TEST(Linalg, CarriesNotANumberAndEmptiness) {
  const Tensor x = make({1, 0, HUGE_VAL, 1}, {2, 2});
  EXPECT_TRUE(holds(linalg::svd(x).S, {2}, {NAN, NAN}));
  EXPECT_TRUE(holds(linalg::cholesky(x), {2, 2}, {NAN, 0, NAN, NAN}));
  EXPECT_TRUE(holds(linalg::det(x), {}, {NAN}));
  EXPECT_TRUE(holds(linalg::svd(zeros({0, 2})).Vh, {2, 2}, {1, 0, 0, 1}));
  EXPECT_TRUE(holds(linalg::qr(zeros({2, 0}), linalg::QrMode::complete).Q, {2, 2}, {1, 0, 0, 1}));
}

TEST(Contraction, GivesKnownValues) {
  const Tensor x = make({1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(holds(einsum("ii", x), {}, {5}));
  EXPECT_TRUE(holds(einsum("ij,jk,kl->li", {x, x, x}), {2, 2}, {37, 81, 54, 118}));
  EXPECT_TRUE(holds(tensordot(x, x), {}, {30}));
  EXPECT_TRUE(holds(tensordot(x, x, {0}, {1}), {2, 2}, {7, 15, 10, 22}));
  EXPECT_TRUE(holds(vecdot(x, x, 0), {2}, {10, 20}));
  for (const char* malformed : {"i.j", "ij-", "ij->->", "......", "i\xffj", "ij->ii", "ij->k", "ij,"})
    EXPECT_ERROR(ArgumentError, "einsum: expected", einsum(malformed, x));
}

}  // namespace
}  // namespace tenslet::testing
