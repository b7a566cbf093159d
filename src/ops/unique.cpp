// The set functions, which find the runs of equal elements in a sorted copy.

#include <cmath>

#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/indexing.h"
#include "tenslet/manipulation.h"
#include "tenslet/reduction.h"
#include "tenslet/sorting.h"
#include "tenslet/unary.h"

namespace tenslet {
namespace {

/// The indices that sort a vector. Complex numbers take two stable sorts: by imaginary part, and then by real part.
Tensor sorting_order(const Tensor& x) {
  if (!is_complex(x.dtype())) return argsort(x);
  const Tensor plain = x.detach();
  const Tensor by_imaginary = argsort(imag(plain));
  const Tensor reals = where(isnan(plain), NAN, real(plain));
  return take(by_imaginary, argsort(take(reals, by_imaginary)));
}

/// The runs of equal elements in a sorted vector.
class Runs {
 public:
  explicit Runs(Tensor sorted)
      : sorted_(std::move(sorted)),
        is_start_(concat({ones({sorted_.size() > 0 ? 1 : 0}, DType::boolean, sorted_.device()),
                          sorted_.slice(0, 1) != sorted_.slice(0, 0, -1)})),
        starts_(nonzero(is_start_)[0]) {}

  /// The element of `x` at the start of each run. `x` is in the same order as the sorted vector.
  Tensor firsts(const Tensor& x) const { return take(x, starts_); }
  Tensor values() const { return firsts(sorted_); }

  Tensor counts() const {
    if (sorted_.size() == 0) return starts_;
    return concat({starts_.slice(0, 1), full({1}, sorted_.size(), DType::int64, sorted_.device())}) - starts_;
  }

  /// For each element of the unsorted input, the index of its run. `order` is the permutation that sorted it.
  Tensor inverse(const Tensor& order) const { return scatter(order, order, cumulative_sum(is_start_) - 1, 0); }

 private:
  Tensor sorted_;
  Tensor is_start_;
  Tensor starts_;
};

Runs runs_in(const Tensor& x) {
  const Tensor flat = x.flatten();
  return Runs(is_complex(x.dtype()) ? take(flat, sorting_order(flat)) : sort(flat));
}

}  // namespace

UniqueAllResult unique_all(const Tensor& x) {
  const Tensor flat = x.flatten();
  const Tensor order = sorting_order(flat);
  const Runs runs(take(flat, order));
  return {runs.values(), runs.firsts(order), runs.inverse(order).reshape(x.shape()), runs.counts()};
}

UniqueCountsResult unique_counts(const Tensor& x) {
  const Runs runs = runs_in(x);
  return {runs.values(), runs.counts()};
}

UniqueInverseResult unique_inverse(const Tensor& x) {
  const Tensor flat = x.flatten();
  const Tensor order = sorting_order(flat);
  const Runs runs(take(flat, order));
  return {runs.values(), runs.inverse(order).reshape(x.shape())};
}

Tensor unique_values(const Tensor& x) { return runs_in(x).values(); }

}  // namespace tenslet
