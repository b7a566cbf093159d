// The kernels that rest on Gaussian elimination.

#include <numbers>
#include <vector>

#include "backends/cpu/linalg/batch.h"
#include "backends/cpu/linalg/factorizations.h"
#include "backends/cpu/linalg/linalg_kernels.h"
#include "backends/cpu/linalg/products.h"

namespace tenslet::detail {
namespace {

/// A number as `fraction * 2 ** exponent`, so that a long product neither overflows nor underflows on the way.
template <class T>
struct WideNumber {
  T fraction;
  std::int64_t exponent = 0;

  std::span<double> parts() { return {reinterpret_cast<double*>(&fraction), std::is_same_v<T, Complex> ? 2U : 1U}; }

  WideNumber moderated() const {
    WideNumber result = *this;
    const int shift = moderating_exponent(largest_magnitude(result.parts()));
    scale(result.parts(), shift);
    result.exponent -= shift;
    return result;
  }

  WideNumber operator*(T factor) const {
    const WideNumber other = WideNumber{factor}.moderated();
    return WideNumber{times(fraction, other.fraction), exponent + other.exponent}.moderated();
  }

  T value() const {
    WideNumber result = *this;
    scale(result.parts(), static_cast<int>(std::clamp<std::int64_t>(exponent, -2046, 2046)));
    return result.fraction;
  }
};

/// The LU factorization, with row pivoting, of one square matrix after another.
template <class T>
class Lu {
 public:
  explicit Lu(std::int64_t size) : factors_(size, size), pivots_(static_cast<std::size_t>(size)) {}

  void factor(const Plane& source) {
    // A matrix that is broadcast along the batch is factored once.
    if (factors_.rows == 0 || source.data == source_) return;
    source_ = source.data;
    factors_.load(source);
    const double largest = largest_magnitude(factors_.parts());
    finite_ = std::isfinite(largest);
    if (!finite_) return;
    // Scaling up loses nothing. Scaling down may lose small elements, so it waits until elimination has overflowed.
    factor_scaled(largest < 0x1p-500 ? 600 : 0);
    if (finite_) return;
    factors_.load(source);
    factor_scaled(-100);
  }

  bool is_singular() const {
    for (std::int64_t index = 0; finite_ && index < factors_.rows; ++index) {
      if (factors_(index, index) == T{}) return true;
    }
    return false;
  }

  /// Replaces right-hand sides, one in each row, by their solutions.
  void solve(const Matrix<T>& sides) const {
    if (!finite_) return sides.fill(not_a_number<T>);
    scale(sides.parts(), exponent_);
    for (std::int64_t index = 0; index < factors_.rows; ++index) {
      if (pivot(index) != index)
        std::swap_ranges(&sides(0, index), &sides(0, index) + sides.rows, &sides(0, pivot(index)));
    }
    solve_triangular<T>(factors_, {.lower = true, .unit = true}, sides.transposed());
    solve_triangular<T>(factors_, {.lower = false}, sides.transposed());
  }

  WideNumber<T> determinant() const {
    if (!finite_) return {not_a_number<T>};
    if (is_singular()) return {0};
    WideNumber<T> product{1, -exponent_ * factors_.rows};
    for (std::int64_t index = 0; index < factors_.rows; ++index)
      product = product * (pivot(index) == index ? factors_(index, index) : -factors_(index, index));
    return product;
  }

 private:
  std::int64_t pivot(std::int64_t row) const { return pivots_[static_cast<std::size_t>(row)]; }

  void factor_scaled(int exponent) {
    exponent_ = exponent;
    scale(factors_.parts(), exponent);
    Factorize<T>::lu(factors_, pivots_.data());
    finite_ = std::isfinite(largest_magnitude(factors_.parts()));
  }

  Matrix<T> factors_;
  std::vector<int> pivots_;
  const std::byte* source_ = nullptr;
  /// The factors are those of the matrix times 2 to this power.
  int exponent_ = 0;
  bool finite_ = true;
};

/// With one input it is `inv`, whose right-hand side is the identity.
template <class T>
void solve_kernel(const KernelCall& call) {
  const Batch batch(call);
  const bool inverts = call.input_count() == 1;
  batch.run(inverts ? "inv" : "solve", "a matrix that is invertible", [&](Batch::Share share) {
    Lu<T> lu(batch.rows());
    const Matrix<T> sides(call.output().shape.back(), batch.rows());
    share([&](const Batch::Item& item) {
      lu.factor(item.inputs[0]);
      if (lu.is_singular()) return false;
      if (inverts) {
        sides.set_identity();
      } else {
        sides.load(item.inputs[1].transposed());
      }
      lu.solve(sides);
      sides.store(item.outputs[0].transposed());
      return true;
    });
  });
}

template <class T>
void store_number(const Plane& to, T value) {
  Scalar(value).store(to.dtype, to.data);
}

/// With two outputs it is `slogdet`.
template <class T>
void determinant_kernel(const KernelCall& call) {
  const Batch batch(call);
  batch.run({}, {}, [&](Batch::Share share) {
    Lu<T> lu(batch.rows());
    share([&](const Batch::Item& item) {
      lu.factor(item.inputs[0]);
      const WideNumber<T> determinant = lu.determinant();
      if (call.output_count() == 1) {
        store_number(item.outputs[0], determinant.value());
        return true;
      }
      const double magnitude = std::abs(determinant.fraction);
      store_number(item.outputs[0], magnitude == 0 ? T{} : determinant.fraction / magnitude);
      store_number(item.outputs[1],
                   std::log(magnitude) + static_cast<double>(determinant.exponent) * std::numbers::ln2);
      return true;
    });
  });
}

/// Returns false unless the matrix is positive definite or not finite.
template <class T>
bool factor_cholesky(const Matrix<T>& matrix) {
  const double largest = largest_magnitude(matrix.parts());
  // No step exceeds the diagonal of a positive definite matrix, so a large one needs no scaling.
  const int exponent = largest < 1 ? moderating_exponent(largest) : 0;
  if (std::isfinite(largest)) {
    scale(matrix.parts(), exponent);
    if (!Factorize<T>::cholesky(matrix)) return false;
  } else {
    matrix.fill(not_a_number<T>);
  }
  for (std::int64_t column = 0; column < matrix.columns; ++column) std::fill_n(&matrix(0, column), column, T{});
  scale(matrix.parts(), -exponent / 2);
  // An indefinite matrix can overflow to a pivot of NaN, which Eigen takes for positive.
  return !std::isfinite(largest) || std::isfinite(largest_magnitude(matrix.parts()));
}

template <class T>
void cholesky_kernel(const KernelCall& call) {
  const Batch batch(call);
  batch.run("cholesky", "a matrix that is positive definite", [&](Batch::Share share) {
    const Matrix<T> matrix(batch.rows(), batch.rows());
    share([&](const Batch::Item& item) {
      matrix.load_hermitian(item.inputs[0]);
      if (!factor_cholesky(matrix)) return false;
      matrix.store(item.outputs[0]);
      return true;
    });
  });
}

}  // namespace

void list_linalg_elimination(KernelList& list) {
  for (const char* op : {"inv", "solve"}) add_linalg_kernels(list, op, solve_kernel<double>, solve_kernel<Complex>);
  for (const char* op : {"det", "slogdet"})
    add_linalg_kernels(list, op, determinant_kernel<double>, determinant_kernel<Complex>);
  add_linalg_kernels(list, "cholesky", cholesky_kernel<double>, cholesky_kernel<Complex>);
}

}  // namespace tenslet::detail
