#include "tenslet/linalg.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "base/fail.h"
#include "bindings.h"

namespace tenslet::python {
namespace {

using detail::fail;

std::pair<Tensor, Tensor> qr_named(const Tensor& x, std::string_view mode) {
  if (mode != "reduced" && mode != "complete")
    fail<ArgumentError>(R"(qr: expected the mode "reduced" or "complete", got "{}")", mode);
  auto [q, r] = linalg::qr(x, mode == "reduced" ? linalg::QrMode::reduced : linalg::QrMode::complete);
  return {std::move(q), std::move(r)};
}

template <auto decompose>
std::pair<Tensor, Tensor> as_pair(const Tensor& x) {
  auto [first, second] = decompose(x);
  return {std::move(first), std::move(second)};
}

std::tuple<Tensor, Tensor, Tensor> svd_tuple(const Tensor& x, bool full_matrices) {
  auto [u, s, vh] = linalg::svd(x, {full_matrices});
  return {std::move(u), std::move(s), std::move(vh)};
}

Tensor matrix_norm_named(const Tensor& x, bool keepdims, std::optional<std::variant<double, std::string_view>> ord) {
  if (ord && std::holds_alternative<double>(*ord)) return linalg::matrix_norm(x, {keepdims, std::get<double>(*ord)});
  const std::string_view name = ord ? std::get<std::string_view>(*ord) : "fro";
  if (name != "fro" && name != "nuc")
    fail<ArgumentError>(R"(matrix_norm: expected a number, "fro" or "nuc" as the order, got "{}")", name);
  return linalg::matrix_norm(x, {keepdims, name == "fro" ? linalg::NamedNorm::fro : linalg::NamedNorm::nuc});
}

template <Tensor (*function)(const Tensor&, const linalg::RankOptions&)>
Tensor with_tolerance(const Tensor& x, std::optional<OperandArgument> rtol) {
  return function(x, {rtol ? std::optional(rtol->beside(nullptr)) : std::nullopt});
}

}  // namespace

void bind_linalg(nb::module_& module) {
  linalg::register_ops();
  // tenslet.linalg gives these their public names.
  module.def("_inv", linalg::inv, "x"_a, "The inverse of each matrix. A singular one is an ArgumentError.")
      .def("_solve", on_pair(linalg::solve), "x1"_a, "x2"_a,
           "The x for which x1 @ x is x2, which is one vector or a batch of matrices.")
      .def("_det", linalg::det, "x"_a, "The determinant of each matrix.")
      .def("_slogdet", as_pair<linalg::slogdet>, "x"_a)
      .def(
          "_cholesky", [](const Tensor& x, bool upper) { return linalg::cholesky(x, {upper}); }, "x"_a, nb::kw_only(),
          "upper"_a = false, "The triangular factor of each positive definite matrix, of which that triangle is read.")
      .def("_qr", qr_named, "x"_a, "mode"_a)
      .def("_eigh", as_pair<linalg::eigh>, "x"_a)
      .def("_eigvalsh", linalg::eigvalsh, "x"_a,
           "The eigenvalues, from the least up, of each Hermitian matrix, whose lower triangle is read.")
      .def("_svd", svd_tuple, "x"_a, "full_matrices"_a)
      .def("_svdvals", linalg::svdvals, "x"_a, "The singular values of each matrix, from the greatest down.")
      .def("_pinv", with_tolerance<linalg::pinv>, "x"_a, nb::kw_only(), "rtol"_a = nb::none(),
           "The pseudo-inverse. A singular value counts as zero unless it exceeds rtol times the greatest.")
      .def("_matrix_rank", with_tolerance<linalg::matrix_rank>, "x"_a, nb::kw_only(), "rtol"_a = nb::none(),
           "How many singular values exceed rtol times the greatest.")
      .def("_matrix_norm", matrix_norm_named, "x"_a, nb::kw_only(), "keepdims"_a = false, "ord"_a.none() = "fro",
           R"(The norm of each matrix, of the order "fro", "nuc", 1, -1, 2, -2, inf or -inf.)")
      .def("_diagonal", linalg::diagonal, "x"_a, nb::kw_only(), "offset"_a = 0,
           "A view of the diagonal of each matrix, `offset` above the main one.")
      .def(
          "_trace",
          [](const Tensor& x, std::int64_t offset, std::optional<DType> dtype) {
            return linalg::trace(x, {offset, dtype});
          },
          "x"_a, nb::kw_only(), "offset"_a = 0, "dtype"_a = nb::none(), "The sum of a diagonal of each matrix.")
      .def("_outer", on_pair(linalg::outer), "x1"_a, "x2"_a, "The matrix of the products of two vectors' elements.")
      .def("_cross", on_pair(linalg::cross), "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
           "The cross product along an axis of extent 3. The other axes broadcast.")
      .def("_matrix_power", linalg::matrix_power, "x"_a, "n"_a,
           "The product of n copies of each matrix or, for a negative n, of its inverse.");
}

}  // namespace tenslet::python
