// The kernels that rest on orthogonal transformations.

#include <numeric>
#include <vector>

#include "backends/cpu/linalg/batch.h"
#include "backends/cpu/linalg/factorizations.h"
#include "backends/cpu/linalg/linalg_kernels.h"
#include "backends/cpu/linalg/products.h"
#include "backends/cpu/linalg/qr_iteration.h"

namespace tenslet::detail {
namespace {

constexpr std::string_view converging = "a matrix that is within reach of the QR iteration";

template <class T>
class Qr {
 public:
  /// Q has `inner` columns, and R as many rows.
  Qr(std::int64_t rows, std::int64_t columns, std::int64_t inner)
      : q(rows, inner),
        r(inner, columns),
        work_(rows, columns),
        coefficients_(std::min(rows, columns), 1),
        exponents_(static_cast<std::size_t>(columns)) {}

  void factor(const Plane& source) {
    q.set_identity();
    if (work_.elements().empty()) return;
    work_.load(source);
    const bool finite = std::isfinite(largest_magnitude(work_.parts()));
    // Scaling a column changes only that column of R, so each has its own scale.
    for (std::int64_t column = 0; column < work_.columns; ++column) {
      exponent(column) = finite ? moderating_exponent(largest_magnitude(column_parts(work_, column))) : 0;
      scale(column_parts(work_, column), exponent(column));
    }
    if (finite) {
      Factorize<T>::qr(work_, coefficients_.data);
      Factorize<T>::reflect(work_, coefficients_.data, coefficients_.rows, 0, q);
    } else {
      work_.fill(not_a_number<T>);
      q.fill(not_a_number<T>);
    }
    r.fill(0);
    for (std::int64_t column = 0; column < r.columns; ++column) {
      std::copy_n(&work_(0, column), std::min(column + 1, r.rows), &r(0, column));
      scale(column_parts(r, column), -exponent(column));
    }
  }

  const Matrix<T> q;
  const Matrix<T> r;

 private:
  static std::span<double> column_parts(const Matrix<T>& matrix, std::int64_t column) {
    const std::size_t count = matrix.parts().size() / static_cast<std::size_t>(matrix.columns);
    return matrix.parts().subspan(count * static_cast<std::size_t>(column), count);
  }

  int& exponent(std::int64_t column) { return exponents_[static_cast<std::size_t>(column)]; }

  Matrix<T> work_;
  Matrix<T> coefficients_;
  std::vector<int> exponents_;
};

template <class T>
void qr_kernel(const KernelCall& call) {
  const Batch batch(call);
  batch.run({}, {}, [&](Batch::Share share) {
    Qr<T> qr(batch.rows(), batch.columns(), call.output(0).shape.back());
    share([&](const Batch::Item& item) {
      qr.factor(item.inputs[0]);
      qr.q.store(item.outputs[0]);
      qr.r.store(item.outputs[1]);
      return true;
    });
  });
}

/// Holds the real tridiagonal or bidiagonal form of a matrix, and then its sorted eigenvalues or singular values.
class Spectrum {
 public:
  explicit Spectrum(std::int64_t size) : values(1, size), lines_(size, 2), order_(static_cast<std::size_t>(size)) {}

  Band band() const { return {lines_.rows, lines_.data, lines_.data + lines_.rows}; }
  /// Where on the diagonal each value was.
  const std::int64_t* order() const { return order_.data(); }

  /// Fills `values` from the diagonal, by rising `key`.
  template <class Key>
  void sort(Key key) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](std::int64_t index) { return std::pair(key(lines_.data[index]), index); });
    for (std::int64_t index = 0; index < values.columns; ++index) values(0, index) = lines_.data[order()[index]];
  }

  const Matrix<double> values;

 private:
  Matrix<double> lines_;
  std::vector<std::int64_t> order_;
};

/// With one output it is `eigvalsh`.
template <class T>
void eigh_kernel(const KernelCall& call) {
  const Batch batch(call);
  const std::int64_t size = batch.rows();
  const bool with_vectors = call.output_count() == 2;
  batch.run(with_vectors ? "eigh" : "eigvalsh", converging, [&](Batch::Share share) {
    const Matrix<T> work(size, size);
    const Matrix<T> coefficients(size, 1);
    const Matrix<T> vectors(size, with_vectors ? size : 0);
    RotatedBasis basis(vectors.columns, call.context());
    Spectrum spectrum(size);

    const auto decompose = [&](int exponent) {
      scale(work.parts(), exponent);
      Factorize<T>::tridiagonal(work, coefficients.data);
      const Band band = spectrum.band();
      for (std::int64_t index = 0; index < size; ++index) {
        band.diagonal[index] = std::real(work(index, index));
        if (index > 0) band.beside[index - 1] = std::real(work(index, index - 1));
      }
      basis.reset();
      if (!diagonalize_tridiagonal(band, with_vectors ? &basis : nullptr)) return false;
      spectrum.sort([](double value) { return value; });
      scale(spectrum.values.parts(), -exponent);
      if (with_vectors) {
        basis.write(vectors, spectrum.order());
        Factorize<T>::reflect(work, coefficients.data, size - 1, 1, vectors);
      }
      return true;
    };

    share([&](const Batch::Item& item) {
      work.load_hermitian(item.inputs[0]);
      if (const double largest = largest_magnitude(work.parts()); !std::isfinite(largest)) {
        spectrum.values.fill(NAN);
        vectors.fill(not_a_number<T>);
      } else if (!decompose(moderating_exponent(largest))) {
        return false;
      }
      spectrum.values.store(item.outputs[0]);
      vectors.store(item.outputs[1]);
      return true;
    });
  });
}

/// The singular value decomposition `left * values * right^H` of matrices that are not wide.
template <class T>
class Svd {
 public:
  /// `left` has `left_columns`. With 0, no vectors are computed.
  Svd(std::int64_t rows, std::int64_t columns, std::int64_t left_columns, const KernelContext& context)
      : left(rows, left_columns),
        right(columns, left_columns > 0 ? columns : 0),
        work_(rows, columns),
        right_reflections_(columns, right.columns),
        coefficients_(columns, 1),
        spectrum_(columns),
        left_basis_(right.columns, context),
        right_basis_(right.columns, context) {}

  /// Returns false if the iteration does not converge.
  bool factor(const Plane& source) {
    exponent_ = 0;
    if (work_.columns == 0) {
      left.set_identity();
      return true;
    }
    work_.load(source);
    const double largest = largest_magnitude(work_.parts());
    if (!std::isfinite(largest)) {
      values().fill(NAN);
      left.fill(not_a_number<T>);
      right.fill(not_a_number<T>);
      return true;
    }
    exponent_ = moderating_exponent(largest);
    scale(work_.parts(), exponent_);

    const Band band = spectrum_.band();
    const bool with_vectors = left.columns > 0;
    Factorize<T>::bidiagonal(work_, band.diagonal, band.beside);
    left_basis_.reset();
    right_basis_.reset();
    if (!diagonalize_bidiagonal(band, with_vectors ? &left_basis_ : nullptr, with_vectors ? &right_basis_ : nullptr))
      return false;
    spectrum_.sort([](double value) { return -std::abs(value); });
    if (with_vectors) form_vectors();
    for (double& value : values().elements()) value = std::abs(value);
    return true;
  }

  /// The singular values of the matrix times 2 to the power `exponent()`, from the greatest down.
  const Matrix<double>& values() const { return spectrum_.values; }
  int exponent() const { return exponent_; }

  const Matrix<T> left;
  const Matrix<T> right;

 private:
  void form_vectors() {
    const std::int64_t size = work_.columns;
    left_basis_.write(left, spectrum_.order());
    for (std::int64_t index = 0; index < size; ++index) coefficients_(index, 0) = work_(index, index);
    Factorize<T>::reflect(work_, coefficients_.data, size, 0, left);

    right_basis_.write(right, spectrum_.order());
    for (std::int64_t column = 0; column < size; ++column) {
      // The right vector takes over the sign of a negative value.
      if (values()(0, column) < 0) {
        for (std::int64_t row = 0; row < size; ++row) right(row, column) = -right(row, column);
      }
      if (column + 1 < size) coefficients_(column, 0) = conjugate(work_(column, column + 1));
    }
    right_reflections_.load(work_.plane().transposed());
    for (T& element : right_reflections_.elements()) element = conjugate(element);
    Factorize<T>::reflect(right_reflections_, coefficients_.data, size - 1, 1, right);
  }

  Matrix<T> work_;
  Matrix<T> right_reflections_;
  Matrix<T> coefficients_;
  Spectrum spectrum_;
  RotatedBasis left_basis_;
  RotatedBasis right_basis_;
  int exponent_ = 0;
};

/// A wide matrix is decomposed as its transpose.
struct Upright {
  explicit Upright(const Batch& batch)
      : transposes(batch.rows() < batch.columns()),
        rows(std::max(batch.rows(), batch.columns())),
        columns(std::min(batch.rows(), batch.columns())) {}

  Plane operator()(const Plane& plane) const { return transposes ? plane.transposed() : plane; }

  bool transposes;
  std::int64_t rows;
  std::int64_t columns;
};

/// With one output it is `svdvals`.
template <class T>
void svd_kernel(const KernelCall& call) {
  const Batch batch(call);
  const Upright upright(batch);
  const bool with_vectors = call.output_count() == 3;
  const Shape& last = call.output(call.output_count() - 1).shape;
  const std::int64_t left_columns = with_vectors ? std::max(call.output(0).shape.back(), last[last.size() - 2]) : 0;
  batch.run(with_vectors ? "svd" : "svdvals", converging, [&](Batch::Share share) {
    Svd<T> svd(upright.rows, upright.columns, left_columns, call.context());
    share([&](const Batch::Item& item) {
      if (!svd.factor(upright(item.inputs[0]))) return false;
      scale(svd.values().parts(), -svd.exponent());
      svd.values().store(item.outputs[with_vectors ? 1 : 0]);
      const Plane u = item.outputs[0];
      const Plane conjugate_v = item.outputs[2].transposed();
      for (T& element : svd.right.elements()) element = conjugate(element);
      svd.left.store(upright.transposes ? conjugate_v : u);
      svd.right.store(upright.transposes ? u : conjugate_v);
      return true;
    });
  });
}

/// The second input has each matrix's relative tolerance.
template <class T>
void pinv_kernel(const KernelCall& call) {
  const Batch batch(call);
  const Upright upright(batch);
  batch.run("pinv", converging, [&](Batch::Share share) {
    Svd<T> svd(upright.rows, upright.columns, upright.columns, call.context());
    const Matrix<T> inverse(upright.columns, upright.rows);
    share([&](const Batch::Item& item) {
      if (!svd.factor(upright(item.inputs[0]))) return false;
      const double cutoff = Scalar::load(item.inputs[1].dtype, item.inputs[1].data).as<double>() * svd.values()(0, 0);
      std::int64_t rank = 0;
      for (; rank < upright.columns && svd.values()(0, rank) > std::max(cutoff, 0.0); ++rank) {
        for (std::int64_t row = 0; row < upright.columns; ++row) svd.right(row, rank) /= svd.values()(0, rank);
      }
      inverse.fill(std::isnan(cutoff) ? not_a_number<T> : T{});
      multiply_add<T>(inverse, 1, svd.right.block(0, 0, upright.columns, rank),
                      svd.left.block(0, 0, upright.rows, rank).adjoint());
      scale(inverse.parts(), svd.exponent());
      inverse.store(upright(item.outputs[0]));
      return true;
    });
  });
}

}  // namespace

void list_linalg_orthogonal(KernelList& list) {
  add_linalg_kernels(list, "qr", qr_kernel<double>, qr_kernel<Complex>);
  for (const char* op : {"eigh", "eigvalsh"}) add_linalg_kernels(list, op, eigh_kernel<double>, eigh_kernel<Complex>);
  for (const char* op : {"svd", "svdvals"}) add_linalg_kernels(list, op, svd_kernel<double>, svd_kernel<Complex>);
  add_linalg_kernels(list, "pinv", pinv_kernel<double>, pinv_kernel<Complex>);
}

}  // namespace tenslet::detail
