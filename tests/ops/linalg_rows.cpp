#include <tenslet/linalg.h>

#include <algorithm>

#include "ops/op_rows.h"

namespace tenslet::testing {
namespace {

/// A view of a few rows and columns.
Tensor corner(const Tensor& x) { return x.slice(-2, 0, 5).slice(-1, 0, 4); }

Tensor square_corner(const Tensor& x) {
  const auto size = std::min<std::int64_t>({x.size(-2), x.size(-1), 4});
  return x.slice(-2, 0, size).slice(-1, 0, size);
}

/// Near the diagonal 1, 2, 3..., so that the matrix is well conditioned and its values lie apart.
Tensor spread(const Tensor& x) {
  return x * full({}, 1.0 / 128) + eye(x.size(-2), {.n_cols = x.size(-1)}) * arange(1, x.size(-1) + 1);
}

Tensor hermitian(const Tensor& x) {
  const Tensor half = spread(square_corner(x));
  return half + matrix_transpose(conj(half));
}

TensorList qr_of(const Tensor& x) {
  const auto [q, r] = linalg::qr(spread(x));
  return {q, r};
}

/// The vectors come in products that their phases do not change.
TensorList eigh_of(In in) {
  const auto [values, vectors] = linalg::eigh(hermitian(in[0]));
  return {values, vectors.unsqueeze(-2) * conj(vectors).unsqueeze(-3)};
}

TensorList svd_of(const Tensor& x) {
  const auto [u, values, vh] = linalg::svd(spread(x), {.full_matrices = false});
  return {values, u.unsqueeze(-1) * vh.unsqueeze(-3)};
}

TensorList slogdet_of(In in) {
  const auto [sign, logabsdet] = linalg::slogdet(spread(square_corner(in[0])));
  return {sign, logabsdet};
}

OpRow row(const char* name, TensorFunction function, std::size_t arity = 1) {
  return {.name = name, .arity = arity, .function = std::move(function), .domain = {}, .ulps = 16, .least_rank = 2};
}

OpRow of_one(const char* name, Tensor (*function)(const Tensor&)) {
  return row(name, [function](In in) { return TensorList{function(in[0])}; });
}

}  // namespace

std::vector<OpRow> linalg_rows() {
  linalg::register_ops();
  return {
      of_one("inv", [](X x) { return linalg::inv(spread(square_corner(x))); }),
      row(
          "solve",
          [](In in) {
            const Tensor system = spread(square_corner(in[0]));
            return TensorList{linalg::solve(system, in[1].slice(-2, 0, system.size(-1)))};
          },
          2),
      of_one("det", [](X x) { return linalg::det(square_corner(x)); }),
      row("slogdet", slogdet_of),
      of_one("cholesky", [](X x) { return linalg::cholesky(hermitian(x)); }),
      of_one("cholesky upper", [](X x) { return linalg::cholesky(hermitian(x), {.upper = true}); }),
      row("qr", [](In in) { return qr_of(corner(in[0])); }),
      row("eigh", eigh_of),
      of_one("eigvalsh", [](X x) { return linalg::eigvalsh(hermitian(x)); }),
      row("svd", [](In in) { return svd_of(corner(in[0])); }),
      of_one("svdvals", [](X x) { return linalg::svdvals(corner(x)); }),
      of_one("pinv", [](X x) { return linalg::pinv(spread(corner(x))); }),
      of_one("pinv truncated", [](X x) { return linalg::pinv(spread(corner(x)), {.rtol = 0.58}); }),
  };
}

}  // namespace tenslet::testing
