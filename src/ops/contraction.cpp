#include "tenslet/contraction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "layout/shape.h"
#include "ops/contraction.h"
#include "ops/elementwise.h"
#include "tenslet/binary.h"
#include "tenslet/matmul.h"
#include "tenslet/reduction.h"

namespace tenslet {
namespace {

using namespace detail;

/// The search for the next pair is quadratic, so it looks at no more terms than this.
constexpr std::size_t most_candidates = 64;
/// A batch of dot products shorter than this is quicker as a product and a sum.
constexpr std::int64_t shortest_dot = 192;

std::size_t slot(std::int64_t label) { return static_cast<std::size_t>(label); }

/// The axis with a label, or the rank if there is none.
std::int64_t axis_of(const Term& term, std::int64_t label) {
  return std::ranges::find(term.labels, label) - term.labels.begin();
}

std::int64_t step_along(const Term& term, std::int64_t label) {
  return std::abs(term.tensor.strides()[slot(axis_of(term, label))]);
}

/// Those of a term's labels that are in `set`, in memory order: only in that order can their axes merge without a copy.
Labels in_memory_order(const Term& term, const LabelSet& set) {
  Labels labels;
  for (const std::int64_t label : term.labels) {
    if (!set[slot(label)]) continue;
    const auto is_faster = [&](std::int64_t other) { return step_along(term, other) < step_along(term, label); };
    labels.insert(std::ranges::find_if(labels, is_faster), label);
  }
  return labels;
}

Labels joined(Labels first, const Labels& second) {
  for (const std::int64_t label : second) first.push_back(label);
  return first;
}

/// A view with an axis for each of `labels`, which include the term's own. The others have extent 1.
Tensor arranged(const Term& term, const Labels& labels) {
  Axes order;
  Shape shape;
  for (const std::int64_t label : labels) {
    const std::int64_t axis = axis_of(term, label);
    if (axis < term.tensor.ndim()) order.push_back(axis);
    shape.push_back(axis < term.tensor.ndim() ? term.tensor.size(axis) : 1);
  }
  const Tensor permuted = term.tensor.permute(order);
  return order.size() == shape.size() ? permuted : permuted.view(shape);
}

/// The sum in the dtype of `x`.
Tensor total(const Tensor& x, const Axes& axes) {
  return x.dtype() == DType::boolean ? any(x, axes) : sum(x, axes).astype(x.dtype());
}

class Contraction {
 public:
  Contraction(std::string_view op, std::vector<Term> terms, const Labels& output)
      : op_(op), terms_(std::move(terms)), output_(output), dtype_(terms_[0].tensor.dtype()) {
    extents_.fill(1);
    for (Term& term : terms_) {
      dtype_ = promote(op, dtype_, term.tensor.dtype());
      drop_unit_axes(term);
      count_uses(term.labels, 1);
    }
    count_uses(output, 1);
    checked_size(op, shape_of(output));
  }

  Tensor run() {
    // A 16-bit result must be rounded only once, so a contraction of several steps runs in float32.
    const auto sums_alone = [&](const Term& term) { return !unshared_axes(term).empty(); };
    const bool has_steps = terms_.size() > 2 || (terms_.size() == 2 && std::ranges::any_of(terms_, sums_alone));
    for (Term& term : terms_) {
      term.tensor = term.tensor.astype(dtype_).astype(has_steps ? computed_dtype(dtype_) : dtype_);
      sum_unshared(term);
    }
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      Term product = multiplied(terms_[first], terms_[second]);
      count_uses(terms_[first].labels, -1);
      count_uses(terms_[second].labels, -1);
      count_uses(product.labels, 1);
      terms_[first] = std::move(product);
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(second));
    }
    return arranged(terms_[0], output_).astype(dtype_);
  }

 private:
  /// Drops axes of extent 1. They broadcast, so the term does not depend on their labels.
  void drop_unit_axes(Term& term) {
    Labels labels;
    for (std::size_t axis = 0; axis < term.labels.size(); ++axis) {
      if (term.tensor.shape()[axis] == 1) continue;
      labels.push_back(term.labels[axis]);
      extents_[slot(labels.back())] = term.tensor.shape()[axis];
    }
    if (labels.size() < term.labels.size()) term = {term.tensor.squeeze_all(), labels};
  }

  void count_uses(const Labels& labels, std::int64_t change) {
    for (const std::int64_t label : labels) uses_[slot(label)] += change;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const std::int64_t label : labels) shape.push_back(extents_[slot(label)]);
    return shape;
  }

  std::int64_t size_of(const Labels& labels) const { return checked_size(op_, shape_of(labels)); }

  Axes unshared_axes(const Term& term) const {
    Axes axes;
    for (const std::int64_t label : term.labels) {
      if (uses_[slot(label)] == 1) axes.push_back(axis_of(term, label));
    }
    return axes;
  }

  void sum_unshared(Term& term) const {
    const Axes axes = unshared_axes(term);
    if (axes.empty()) return;
    term.tensor = total(term.tensor, axes);
    for (std::size_t index = axes.size(); index-- > 0;) term.labels.erase(term.labels.begin() + axes[index]);
  }

  /// The labels that only these two terms have, which their product sums over.
  LabelSet summed_between(const Term& first, const Term& second) const {
    LabelSet summed = set_of(first.labels) & set_of(second.labels);
    for (const std::int64_t label : first.labels) summed[slot(label)] = summed[slot(label)] && uses_[slot(label)] == 2;
    return summed;
  }

  /// The greedy cost of a pair: outer products last, then the pair that frees the most memory, then the least work.
  std::tuple<bool, double, double> cost_of(const Term& first, const Term& second) const {
    const LabelSet in_second = set_of(second.labels);
    const LabelSet summed = summed_between(first, second);
    auto work = static_cast<double>(second.tensor.size());
    double size = 1;
    for (const std::int64_t label : first.labels) {
      if (in_second[slot(label)]) continue;
      work *= static_cast<double>(extents_[slot(label)]);
      size *= static_cast<double>(extents_[slot(label)]);
    }
    for (const std::int64_t label : second.labels) {
      if (!summed[slot(label)]) size *= static_cast<double>(extents_[slot(label)]);
    }
    return {(set_of(first.labels) & in_second).none(),
            size - static_cast<double>(first.tensor.size() + second.tensor.size()), work};
  }

  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::pair<std::size_t, std::size_t> best{0, 1};
    auto least = cost_of(terms_[0], terms_[1]);
    for (std::size_t second = 2; second < std::min(terms_.size(), most_candidates); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const auto cost = cost_of(terms_[first], terms_[second]);
        if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(first, second));
      }
    }
    return best;
  }

  Term multiplied(const Term& first, const Term& second) const {
    // The right factor's free axes end up innermost, so the term with the output's last axis goes on the right.
    const auto has_last = [&](const Term& term) {
      return !output_.empty() && set_of(term.labels)[slot(output_.back())];
    };
    const bool swaps = has_last(first) && !has_last(second);
    const Term& left = swaps ? second : first;
    const Term& right = swaps ? first : second;
    const Term& larger = left.tensor.size() >= right.tensor.size() ? left : right;
    const LabelSet shared = set_of(left.labels) & set_of(right.labels);
    const LabelSet summed = summed_between(left, right);

    const Labels batch = in_memory_order(larger, shared & ~summed);
    const Labels inner = in_memory_order(larger, summed);
    const Labels rows = in_memory_order(left, ~shared);
    const Labels columns = in_memory_order(right, ~shared);
    const Labels labels = joined(joined(batch, rows), columns);
    size_of(labels);
    if (inner.empty()) return {arranged(left, labels) * arranged(right, labels), labels};

    if (rows.empty() && columns.empty() && !batch.empty() && !has_long_lines(left, right, inner)) {
      Axes axes = inner;
      std::iota(axes.begin(), axes.end(), std::ssize(batch));
      const Labels all = joined(batch, inner);
      return {total(widened(arranged(left, all)) * arranged(right, all), axes), labels};
    }
    const Tensor product = matmul(matrices(left, batch, rows, inner), matrices(right, batch, inner, columns));
    return {(dtype_ == DType::boolean ? product.astype(dtype_) : product).view(shape_of(labels)), labels};
  }

  bool has_long_lines(const Term& left, const Term& right, const Labels& inner) const {
    return size_of(inner) >= shortest_dot && step_along(left, inner.back()) == 1 &&
           step_along(right, inner.back()) == 1;
  }

  /// Reshapes a term into a batch of matrices. Bools become floats, whose sum is nonzero if any product is true.
  Tensor matrices(const Term& term, const Labels& batch, const Labels& rows, const Labels& columns) const {
    const Tensor result = arranged(term, joined(joined(batch, rows), columns))
                              .reshape(joined(shape_of(batch), {size_of(rows), size_of(columns)}));
    return dtype_ == DType::boolean ? result.astype(DType::float32) : result;
  }

  std::string_view op_;
  std::vector<Term> terms_;
  const Labels& output_;
  DType dtype_;
  std::array<std::int64_t, label_count> extents_{};
  /// How many terms have each label, counting the output as one.
  std::array<std::int64_t, label_count> uses_{};
};

Labels counting_from(std::int64_t first, std::int64_t count) {
  Labels labels;
  for (std::int64_t index = 0; index < count; ++index) labels.push_back(first + index);
  return labels;
}

}  // namespace

LabelSet detail::set_of(const Labels& labels) {
  LabelSet set;
  for (const std::int64_t label : labels) set[slot(label)] = true;
  return set;
}

Tensor detail::contract(std::string_view op, std::vector<Term> terms, const Labels& output) {
  // A rank-0 CPU tensor would not stay one, so it joins the others.
  if (const auto leader = std::ranges::find_if(terms, is_off_cpu, &Term::tensor); leader != terms.end()) {
    for (Term& term : terms) {
      if (term.tensor.ndim() == 0 && !is_off_cpu(term.tensor)) term.tensor = term.tensor.to(leader->tensor.device());
    }
  }
  return Contraction(op, std::move(terms), output).run();
}

Tensor tensordot(const Tensor& x1, const Tensor& x2, std::int64_t axes) {
  if (axes < 0 || axes > std::min(x1.ndim(), x2.ndim())) {
    fail<ShapeError>("tensordot: expected from 0 to {} axes to contract in shapes {} and {}, got {}",
                     std::min(x1.ndim(), x2.ndim()), x1.shape(), x2.shape(), axes);
  }
  return tensordot(x1, x2, counting_from(x1.ndim() - axes, axes), counting_from(0, axes));
}

Tensor tensordot(const Tensor& x1, const Tensor& x2, const Axes& x1_axes, const Axes& x2_axes) {
  if (x1_axes.size() != x2_axes.size())
    fail<ShapeError>("tensordot: expected as many axes of each tensor, got {} and {}", x1_axes, x2_axes);
  const AxisMask summed1 = axis_mask("tensordot", x1_axes, x1.shape().size());
  const AxisMask summed2 = axis_mask("tensordot", x2_axes, x2.shape().size());
  Term first{x1, counting_from(0, x1.ndim())};
  Term second{x2, counting_from(x1.ndim(), x2.ndim())};
  for (std::size_t index = 0; index < x1_axes.size(); ++index) {
    const std::size_t axis1 = normalize_axis("tensordot", x1_axes[index], x1.shape().size());
    const std::size_t axis2 = normalize_axis("tensordot", x2_axes[index], x2.shape().size());
    if (x1.shape()[axis1] != x2.shape()[axis2]) {
      fail<ShapeError>(
          "tensordot: expected equal extents on axis {} of shape {} and axis {} of shape {}, got {} and {}", axis1,
          x1.shape(), axis2, x2.shape(), x1.shape()[axis1], x2.shape()[axis2]);
    }
    second.labels[axis2] = first.labels[axis1];
  }
  Labels output;
  for (std::size_t axis = 0; axis < first.labels.size(); ++axis) {
    if (!summed1[axis]) output.push_back(first.labels[axis]);
  }
  for (std::size_t axis = 0; axis < second.labels.size(); ++axis) {
    if (!summed2[axis]) output.push_back(second.labels[axis]);
  }
  return contract("tensordot", {std::move(first), std::move(second)}, output);
}

Tensor vecdot(const Tensor& x1, const Tensor& x2, std::int64_t axis) {
  // The summed axis gets the label `rank`. The others get the labels just below it, aligned for broadcasting.
  const std::int64_t rank = std::max(x1.ndim(), x2.ndim()) - 1;
  Shape shape;
  std::vector<Term> terms;
  for (const Tensor& x : {conjugated(x1), x2}) {
    const std::size_t position = normalize_axis("vecdot", axis, x.shape().size());
    Shape others = x.shape();
    others.erase(others.begin() + position);
    if (!broadcast_with(shape, others))
      fail<ShapeError>("vecdot: cannot broadcast the other axes of shapes {} and {}", x1.shape(), x2.shape());
    Labels labels = counting_from(rank - std::ssize(others), std::ssize(others));
    labels.insert(labels.begin() + position, rank);
    terms.push_back({x, labels});
  }
  if (x1.size(axis) != x2.size(axis)) {
    fail<ShapeError>("vecdot: expected equal extents on axis {}, got shapes {} and {}", axis, x1.shape(), x2.shape());
  }
  return contract("vecdot", std::move(terms), counting_from(0, rank));
}

}  // namespace tenslet
