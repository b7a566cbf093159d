// Shares memory with Eigen in both directions, with no copy: each library writes, and the other sees it.

#include <tenslet/span.h>
#include <tenslet/tenslet.h>

#include <Eigen/Core>
#include <iostream>
#include <span>

namespace tl = tenslet;

namespace {

using AnyStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
using MatrixMap = Eigen::Map<Eigen::MatrixXf, Eigen::Unaligned, AnyStrides>;

// A tensor over a matrix, or over a block of one. Both libraries count strides in elements.
tl::Tensor as_tensor(Eigen::Ref<Eigen::MatrixXf> matrix) {
  return tl::borrow(matrix.data(), {matrix.rows(), matrix.cols()},
                    {.strides = tl::Strides{matrix.rowStride(), matrix.colStride()}});
}

// A matrix over a tensor with two axes and positive strides. Eigen takes the step between columns first.
MatrixMap as_matrix(const tl::Tensor& tensor) {
  const tl::View<float> view = tensor.as_view<float>();
  return {view.data(), view.shape()[0], view.shape()[1], AnyStrides(view.strides()[1], view.strides()[0])};
}

}  // namespace

int main() {
  // Tenslet writes to part of Eigen's column-major matrix.
  Eigen::MatrixXf matrix{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
  as_tensor(matrix.topRightCorner(2, 2)) *= 10;
  std::cout << matrix << '\n';
  const bool eigen_sees_it = matrix == Eigen::MatrixXf{{1, 20, 30}, {4, 50, 60}, {7, 8, 9}};

  // Eigen writes to every second column of a row-major tensor.
  const tl::Tensor x = tl::zeros({2, 4});
  as_matrix(x.slice(1, 0, 4, 2)) = matrix.topLeftCorner(2, 2);
  std::cout << x << '\n';
  const bool tenslet_sees_it = x.to_vector<float>() == std::vector<float>{1, 0, 20, 0, 4, 0, 50, 0};

  // Contiguous memory needs no strides, and passes as a span.
  const std::span<const float> elements = tl::as_span<const float>(x);
  const float total = Eigen::Map<const Eigen::VectorXf>(elements.data(), std::ssize(elements)).sum();
  const bool sums_agree = total == 75 && tl::sum(tl::borrow(elements)).item<float>() == 75;

  return eigen_sees_it && tenslet_sees_it && sums_agree ? 0 : 1;
}
