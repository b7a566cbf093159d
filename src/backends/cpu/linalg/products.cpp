#include "backends/cpu/linalg/products.h"

#include "backends/cpu/products/matmul/product.h"
#include "base/integer_math.h"

namespace tenslet::detail {
namespace {

/// A product of no more multiplications than this does not pay for a call of the GEMM.
constexpr std::int64_t tiny_work = 512;
/// The largest triangle that is solved by substitution, and how many columns that takes at a time.
constexpr std::int64_t substituted_rows = 8;
constexpr std::int64_t substituted_columns = 32;

/// `c = a * b` by the tuned kernel of matmul, for a row-major `c`.
void multiply(const MatrixView<double>& c, const MatrixView<double>& a, const MatrixView<double>& b) {
  const auto raw = [](const MatrixView<double>& matrix) {
    return RawTensor{{DType::float64, {matrix.rows, matrix.columns}, {matrix.row_stride, matrix.column_stride}},
                     matrix.data};
  };
  multiply_real(raw(c), raw(a), raw(b), KernelContext());
}

/// A row-major complex matrix as a real one of twice the width.
MatrixView<double> interleaved(const MatrixView<Complex>& matrix) {
  return {reinterpret_cast<double*>(matrix.data), matrix.rows, 2 * matrix.columns, 2 * matrix.row_stride, 1};
}

/// A complex product as one real GEMM: each row of `b` is followed by `i` times that row, which the imaginary parts of
/// `a` multiply.
void multiply(const MatrixView<Complex>& c, const MatrixView<Complex>& a, const MatrixView<Complex>& b) {
  const Matrix<Complex> doubled(b.columns, 2 * b.rows);
  const double sign = a.conjugated ? -1 : 1;
  for (std::int64_t row = 0; row < b.rows; ++row) {
    for (std::int64_t column = 0; column < b.columns; ++column) {
      const Complex value = b.value(row, column);
      doubled(column, 2 * row) = value;
      doubled(column, 2 * row + 1) = {-sign * value.imag(), sign * value.real()};
    }
  }
  if (a.column_stride == 1) return multiply(interleaved(c), interleaved(a), interleaved(doubled.transposed()));
  const Matrix<Complex> packed(a.columns, a.rows);
  packed.load(a.plane().transposed());
  multiply(interleaved(c), interleaved(packed.transposed()), interleaved(doubled.transposed()));
}

void divide_row(double* row, std::int64_t count, double divisor) {
  for (std::int64_t index = 0; index < count; ++index) row[index] /= divisor;
}

/// A complex division is slow, so the reciprocal stands in wherever it is in range.
void divide_row(Complex* row, std::int64_t count, Complex divisor) {
  const double square = std::norm(divisor);
  const bool in_range = square > 0x1p-900 && square < 0x1p900;
  const Complex reciprocal = std::conj(divisor) / square;
  for (std::int64_t index = 0; index < count; ++index)
    row[index] = in_range ? times(row[index], reciprocal) : row[index] / divisor;
}

template <class T>
void substitute(const MatrixView<T>& a, Triangle triangle, const MatrixView<T>& b) {
  const Matrix<T> tile(std::min(b.columns, substituted_columns), a.rows);
  const auto row_at = [&](std::int64_t step) { return triangle.lower ? step : a.rows - 1 - step; };
  for (std::int64_t first = 0; first < b.columns; first += substituted_columns) {
    const std::int64_t width = std::min(substituted_columns, b.columns - first);
    for (std::int64_t step = 0; step < a.rows; ++step) {
      const std::int64_t row = row_at(step);
      T* const unknown = &tile(0, step);
      for (std::int64_t column = 0; column < width; ++column) unknown[column] = b(row, first + column);
      for (std::int64_t earlier = 0; earlier < step; ++earlier) {
        const T weight = a.value(row, row_at(earlier));
        const T* const known = &tile(0, earlier);
        for (std::int64_t column = 0; column < width; ++column) unknown[column] -= times(weight, known[column]);
      }
      if (!triangle.unit) divide_row(unknown, width, a.value(row, row));
      for (std::int64_t column = 0; column < width; ++column) b(row, first + column) = unknown[column];
    }
  }
}

}  // namespace

template <class T>
void multiply_add(MatrixView<T> c, T factor, MatrixView<T> a, MatrixView<T> b) {
  if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;
  if (c.row_stride < c.column_stride) return multiply_add(c.transposed(), factor, b.transposed(), a.transposed());
  if (c.rows * c.columns <= tiny_work / a.columns) {
    for (std::int64_t row = 0; row < c.rows; ++row) {
      for (std::int64_t column = 0; column < c.columns; ++column) {
        T total = 0;
        for (std::int64_t inner = 0; inner < a.columns; ++inner)
          total += times(a.value(row, inner), b.value(inner, column));
        c(row, column) += times(factor, total);
      }
    }
    return;
  }
  const Matrix<T> product(c.columns, c.rows);
  multiply(product.transposed(), a, b);
  for (std::int64_t row = 0; row < c.rows; ++row) {
    const T* const terms = &product(0, row);
    for (std::int64_t column = 0; column < c.columns; ++column) c(row, column) += times(factor, terms[column]);
  }
}

template <class T>
void solve_triangular(MatrixView<T> a, Triangle triangle, MatrixView<T> b) {
  if (b.rows == 0 || b.columns == 0) return;
  if (a.rows <= substituted_rows) return substitute(a, triangle, b);
  // A recursive TRSM: solve the half that depends on nothing else, update the other by a GEMM, and solve that.
  const std::int64_t first_size = round_up(a.rows / 2, substituted_rows);
  const std::int64_t second_size = a.rows - first_size;
  const std::int64_t first = triangle.lower ? 0 : second_size;
  const std::int64_t second = triangle.lower ? first_size : 0;
  const MatrixView<T> solved = b.block(first, 0, first_size, b.columns);
  const MatrixView<T> rest = b.block(second, 0, second_size, b.columns);
  solve_triangular(a.block(first, first, first_size, first_size), triangle, solved);
  multiply_add(rest, T{-1}, a.block(second, first, second_size, first_size), solved);
  solve_triangular(a.block(second, second, second_size, second_size), triangle, rest);
}

template void multiply_add(MatrixView<double>, double, MatrixView<double>, MatrixView<double>);
template void multiply_add(MatrixView<Complex>, Complex, MatrixView<Complex>, MatrixView<Complex>);
template void solve_triangular(MatrixView<double>, Triangle, MatrixView<double>);
template void solve_triangular(MatrixView<Complex>, Triangle, MatrixView<Complex>);

}  // namespace tenslet::detail
