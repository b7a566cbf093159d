// A complex matrix product as one real GEMM, with no wasted multiplications: `a * b` is `re(a) * b + im(a) * (i * b)`,
// in which a complex row is a real row of twice the length. The multiplication by `i` is done on whichever is smaller:
// `b` before the GEMM (`turning_b`), or the result after it (`turning_c`).

#include "backends/cpu/copy/copy.h"
#include "backends/cpu/copy/plane.h"
#include "backends/cpu/products/matmul/product.h"
#include "base/dtype_dispatch.h"
#include "base/integer_math.h"
#include "layout/shape.h"

namespace tenslet::detail {
namespace {

/// The fewest elements that are worth handing to another thread.
constexpr std::int64_t grain_elements = 16384;

/// Complex numbers whose last axis is contiguous, as rows of twice as many real ones.
RawTensor as_pairs(RawTensor tensor) {
  tensor.dtype = real_dtype(tensor.dtype);
  for (std::int64_t& stride : tensor.strides) stride *= 2;
  tensor.shape.back() *= 2;
  tensor.strides.back() = 1;
  return tensor;
}

/// Row-major matrices with two rows for each of those in `shape`.
class DoubledRows {
 public:
  DoubledRows(DType dtype, const Shape& shape, const KernelContext& context)
      : raw_{{dtype, shape}}, memory_(context.scratch(2 * raw_.size() * itemsize(dtype))) {
    raw_.shape[shape.size() - 2] *= 2;
    raw_.strides = row_major_strides(raw_.shape);
    raw_.data = memory_.data();
  }

  const RawTensor& raw() const { return raw_; }

  /// A view of the even rows (0) or the odd rows (1).
  RawTensor rows(std::int64_t which) const {
    RawTensor half = raw_;
    half.data = element_at(raw_, which * raw_.shape.back());
    half.shape[half.shape.size() - 2] /= 2;
    half.strides[half.shape.size() - 2] *= 2;
    return half;
  }

  /// Calls `visit(number, first, second, count)` for each pair of rows, seen as `count` real numbers each.
  template <class T, class Visit>
  void for_each(const KernelContext& context, Visit visit) const {
    const std::int64_t count = 2 * raw_.shape.back();
    context.parallel_for(
        raw_.size() / count, divide_up(grain_elements, count), [&](std::int64_t row, std::int64_t end) {
          for (T* first = static_cast<T*>(raw_.data) + 2 * row * count; row < end; ++row, first += 2 * count)
            visit(row, first, first + count, count);
        });
  }

 private:
  RawTensor raw_;
  Scratch memory_;
};

template <class T>
void turning_b(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context) {
  const DoubledRows turned(c.dtype, b.shape, context);
  copy_tensor(turned.rows(0), b, context);
  turned.for_each<T>(context, [](std::int64_t /*row*/, const T* first, T* second, std::int64_t count) {
    for (std::int64_t part = 0; part < count; part += 2) {
      second[part] = -first[part + 1];
      second[part + 1] = first[part];
    }
  });
  multiply_real(as_pairs(c), as_pairs(RowMajor(a, c.dtype, context).raw()), as_pairs(turned.raw()), context);
}

template <class T>
void turning_c(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context) {
  const DoubledRows parts(dtype_of<T>, a.shape, context);
  const RowMajor dense(a, c.dtype, context);
  RawTensor part = as_pairs(dense.raw());
  part.shape = a.shape;
  part.strides.back() = 2;
  for (std::int64_t which = 0; which < 2; ++which, part.data = element_at(part, 1))
    copy_tensor(parts.rows(which), part, context);

  const DoubledRows products(c.dtype, c.shape, context);
  multiply_real(as_pairs(products.raw()), parts.raw(), as_pairs(RowMajor(b, c.dtype, context).raw()), context);
  products.for_each<T>(context, [&](std::int64_t row, const T* first, const T* second, std::int64_t count) {
    T* const sums = static_cast<T*>(c.data) + row * count;
    for (std::int64_t index = 0; index < count; index += 2) {
      sums[index] = first[index] - second[index + 1];
      sums[index + 1] = first[index + 1] + second[index];
    }
  });
}

}  // namespace

void multiply_complex(const RawTensor& c, const RawTensor& a, const RawTensor& b, const KernelContext& context) {
  const bool turns_b = b.size() <= a.size() + c.size();
  if (c.dtype == DType::complex64) return (turns_b ? turning_b<float> : turning_c<float>)(c, a, b, context);
  (turns_b ? turning_b<double> : turning_c<double>)(c, a, b, context);
}

}  // namespace tenslet::detail
