// Reductions, and the ops that work along one axis.

#include <algorithm>

#include "onnx/export/translation.h"
#include "tenslet/nn/dense_attributes.h"
#include "tenslet/op_attributes.h"
#include "tenslet/sorting_attributes.h"

namespace tenslet::detail::exporting {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

Axes reduced_axes(const Site& site) {
  Axes axes = site.attributes<ReduceAttributes>().axes.value_or(axis_range(0, site.rank()));
  for (std::int64_t& axis : axes) axis = site.axis(axis);
  std::ranges::sort(axes);
  return axes;
}

/// The input in the dtype of the result, which is what sums are taken in.
Term widened(Builder& out, const Site& site) { return out.cast(site.input(), working_dtype(site.output().dtype)); }

/// Sums and products wrap alike with and without a sign, and runtimes have more of them with one.
Term summand(Builder& out, const Site& site) {
  return site.output().dtype == DType::uint64 ? out.cast(site.input(), DType::int64) : widened(out, site);
}

Term reduced(Builder& out, const Site& site, std::string_view op, const Term& x) {
  return out.reduce(op, x, reduced_axes(site), site.attributes<ReduceAttributes>().keepdims);
}

Term variance(Builder& out, const Site& site) {
  const Axes axes = reduced_axes(site);
  const Term x = widened(out, site);
  const Term centred = out.emit("Sub", {x, out.reduce("ReduceMean", x, axes, true)});
  Term biased = reduced(out, site, "ReduceMean", out.emit("Mul", {centred, centred}));
  const double correction = site.attributes<ReduceAttributes>().correction;
  if (correction == 0) return biased;
  std::int64_t elements = 1;
  for (const std::int64_t axis : axes) elements *= site.shape()[static_cast<std::size_t>(axis)];
  const Term count = out.number(elements, DType::float64);
  const Term freedom = out.with_number("Max", out.with_number("Sub", count, correction), 0);
  return out.emit("Mul", {biased, out.cast(out.emit("Div", {count, freedom}), x.dtype)});
}

/// Over several axes the position is row-major, so they are moved last and merged.
Term extreme_position(Builder& out, const Site& site, std::string_view op) {
  const Axes axes = reduced_axes(site);
  if (axes.size() == 1) {
    const std::int64_t keepdims = site.attributes<ReduceAttributes>().keepdims;
    return out.emit(op, {site.operand()}, {{"axis", axes[0]}, {"keepdims", keepdims}});
  }
  Axes order = axis_range(0, site.rank());
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  const Term rows =
      out.emit("Flatten", {out.transpose(site.operand(), order)}, {{"axis", site.rank() - std::ssize(axes)}});
  return out.reshape(out.emit(op, {rows}, {{"axis", std::int64_t{1}}}), site.output().shape);
}

/// Counting is right for no elements too.
Term any_of(Builder& out, const Site& site, const Term& truths) {
  return out.cast(reduced(out, site, "ReduceSum", out.cast(truths, DType::int64)), DType::boolean);
}

/// The values, and their indices.
Terms top(Builder& out, const Site& site, std::int64_t listed_axis, bool largest) {
  const std::int64_t axis = site.axis(listed_axis);
  const Term count = out.integers({site.output().shape[static_cast<std::size_t>(axis)]});
  Terms results =
      out.emit_several("TopK", {site.operand(), count}, 2, {{"axis", axis}, {"largest", std::int64_t{largest}}});
  results[1].dtype = DType::int64;
  return results;
}

Terms sorted(Builder& out, const Site& site) {
  const auto [axis, descending] = site.attributes<SortAttributes>();
  return top(out, site, axis, descending);
}

Term cross_entropy(Builder& out, const Site& site) {
  return out.emit(
      "SoftmaxCrossEntropyLoss", {widened(out, site), site.input(1)},
      {{"reduction", std::string("none")}, {"ignore_index", site.attributes<CrossEntropyAttributes>().ignore_index}});
}

}  // namespace

void add_reduction_translators(Translators& translators) {
  for (const Pair& pair : {Pair{"sum", "ReduceSum"}, {"prod", "ReduceProd"}, {"mean", "ReduceMean"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return reduced(out, site, op, summand(out, site));
    };
  }
  for (const Pair& pair : {Pair{"max", "ReduceMax"}, {"min", "ReduceMin"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return reduced(out, site, op, site.operand());
    };
  }
  for (const Pair& pair : {Pair{"argmax", "ArgMax"}, {"argmin", "ArgMin"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return extreme_position(out, site, op);
    };
  }
  for (const Pair& pair : {Pair{"softmax", "Softmax"}, {"log_softmax", "LogSoftmax"}}) {
    translators[pair.first] = [op = pair.second](Builder& out, const Site& site) {
      return out.emit(op, {site.operand()}, {{"axis", site.axis(site.attributes<AxisAttributes>().axis)}});
    };
  }
  translators["cross_entropy"] = cross_entropy;
  translators["var"] = variance;
  translators["std"] = [](Builder& out, const Site& site) { return out.emit("Sqrt", {variance(out, site)}); };
  translators["vector_norm"] = [](Builder& out, const Site& site) {
    const Term x = widened(out, site);
    return reduced_axes(site).empty() ? out.emit("Abs", {x}) : reduced(out, site, "ReduceL2", x);
  };
  translators["any"] = [](Builder& out, const Site& site) {
    return any_of(out, site, out.cast(site.input(), DType::boolean));
  };
  translators["all"] = [](Builder& out, const Site& site) {
    return out.emit("Not", {any_of(out, site, out.emit("Not", {out.cast(site.input(), DType::boolean)}))});
  };
  translators["cumulative_sum"] = [](Builder& out, const Site& site) {
    return out.emit("CumSum",
                    {summand(out, site), out.number(site.axis(site.attributes<AxisAttributes>().axis), DType::int64)});
  };
  translators["sort"] = [](Builder& out, const Site& site) { return sorted(out, site)[0]; };
  translators["argsort"] = [](Builder& out, const Site& site) { return sorted(out, site)[1]; };
  translators["top_k"] = [](Builder& out, const Site& site) {
    const auto& attributes = site.attributes<TopKAttributes>();
    return top(out, site, attributes.axis, attributes.largest)[1];
  };
}

}  // namespace tenslet::detail::exporting
