// The one file that compiles Eigen. It calls the routines behind Eigen's classes, which work in the caller's memory.

#include "backends/cpu/linalg/factorizations.h"

#include "backends/cpu/linalg/eigen.h"

namespace tenslet::detail {
namespace {

template <class T>
using MatrixMap = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>>;
template <class T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;

template <class T>
MatrixMap<T> mapped(const Matrix<T>& matrix) {
  return {matrix.data, matrix.rows, matrix.columns};
}

}  // namespace

template <class T>
void Factorize<T>::lu(const Matrix<T>& a, int* pivots) {
  int swaps = 0;
  Eigen::internal::partial_lu_impl<T, Eigen::ColMajor, int>::blocked_lu(a.rows, a.columns, a.data, a.rows, pivots,
                                                                        swaps);
}

template <class T>
bool Factorize<T>::cholesky(const Matrix<T>& a) {
  MatrixMap<T> matrix = mapped(a);
  return Eigen::internal::llt_inplace<T, Eigen::Lower>::blocked(matrix) == -1;
}

template <class T>
void Factorize<T>::qr(const Matrix<T>& a, T* coefficients) {
  MatrixMap<T> matrix = mapped(a);
  Eigen::Map<Vector<T>> vector(coefficients, std::min(a.rows, a.columns));
  Eigen::internal::householder_qr_inplace_blocked<MatrixMap<T>, Eigen::Map<Vector<T>>>::run(matrix, vector);
}

template <class T>
void Factorize<T>::tridiagonal(const Matrix<T>& a, T* coefficients) {
  MatrixMap<T> matrix = mapped(a);
  Eigen::Map<Vector<T>> vector(coefficients, a.rows - 1);
  Eigen::internal::tridiagonalization_inplace(matrix, vector);
}

template <class T>
void Factorize<T>::bidiagonal(const Matrix<T>& a, double* diagonal, double* above) {
  MatrixMap<T> matrix = mapped(a);
  Eigen::internal::BandMatrix<double, Eigen::Dynamic, Eigen::Dynamic, 1, 0, Eigen::RowMajor> band(a.columns, a.columns);
  // Blocks pay only on a large matrix, and round a little worse. One block of all the columns means none.
  Eigen::internal::upperbidiagonalization_inplace_blocked(matrix, band, a.columns < 128 ? a.columns : 32);
  for (std::int64_t index = 0; index < a.columns; ++index) {
    diagonal[index] = band.diagonal<0>()[index];
    if (index > 0) above[index - 1] = band.diagonal<1>()[index - 1];
  }
}

template <class T>
void Factorize<T>::reflect(const Matrix<T>& vectors, const T* coefficients, std::int64_t count, std::int64_t shift,
                           const Matrix<T>& target) {
  const MatrixMap<T> columns = mapped(vectors);
  const Vector<T> conjugates = Eigen::Map<const Vector<T>>(coefficients, count).conjugate();
  MatrixMap<T> result = mapped(target);
  Eigen::HouseholderSequence<MatrixMap<T>, Vector<T>>(columns, conjugates)
      .setLength(count)
      .setShift(shift)
      .applyThisOnTheLeft(result);
}

template struct Factorize<double>;
template struct Factorize<Complex>;

}  // namespace tenslet::detail
