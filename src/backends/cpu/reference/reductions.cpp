// Reductions and scans: each gathers a line of elements, and works on that.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernel_list.h"
#include "backends/cpu/reference/elements.h"
#include "layout/shape.h"
#include "tenslet/op_attributes.h"

namespace tenslet::detail {
namespace {

using Line = std::vector<Scalar>;

/// Calls `visit(first, line)` for each line over the masked axes; `first` is the index of its first element.
template <class Visit>
void for_each_line(const RawTensor& input, const AxisMask& mask, Visit visit) {
  Shape outer = input.shape;
  Shape inner = input.shape;
  for (std::size_t axis = 0; axis < outer.size(); ++axis) (mask[axis] ? outer : inner)[axis] = 1;
  for_each_index(outer, [&](const Shape& first) {
    Line line;
    for_each_index(inner, [&](Shape index) {
      for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] += first[axis];
      line.push_back(read(input, index));
    });
    visit(first, line);
  });
}

/// The sum of `term(x)` over a line.
template <class Term>
long double sum_of(const Line& line, Term term) {
  long double total = 0;
  for (const Scalar& value : line) total += term(static_cast<long double>(value.as<double>()));
  return total;
}

long double mean_of(const Line& line) {
  return sum_of(line, [](long double x) { return x; }) / static_cast<long double>(line.size());
}

bool is_less(const Scalar& a, const Scalar& b) {
  if (is_floating(a.dtype())) return a.as<double>() < b.as<double>();
  if (a.dtype() == DType::uint64 || b.dtype() == DType::uint64) return a.as<std::uint64_t>() < b.as<std::uint64_t>();
  return a.as<std::int64_t>() < b.as<std::int64_t>();
}

template <bool greatest>
std::size_t best_position(const Line& line) {
  std::size_t best = 0;
  for (std::size_t position = 0; position < line.size(); ++position) {
    if (std::isnan(line[position].as<double>())) return position;
    if (greatest ? is_less(line[best], line[position]) : is_less(line[position], line[best])) best = position;
  }
  return best;
}

Scalar sum(const Line& line, const KernelCall& call) {
  Total total(call.dtype());
  for (const Scalar& value : line) total.add(value);
  return total.value();
}

Scalar product(const Line& line, const KernelCall& call) {
  Total total(call.dtype(), 1);
  for (const Scalar& value : line) total.multiply(value);
  return total.value();
}

Scalar mean(const Line& line, const KernelCall& call) {
  if (!is_complex(call.dtype())) return static_cast<double>(mean_of(line));
  return sum(line, call).as<std::complex<double>>() / static_cast<double>(line.size());
}

template <bool root>
Scalar variance(const Line& line, const KernelCall& call) {
  const double divisor = static_cast<double>(line.size()) - call.attributes<ReduceAttributes>().correction;
  if (line.empty() || divisor <= 0) return NAN;
  const long double centre = mean_of(line);
  const long double result = sum_of(line, [&](long double x) { return (x - centre) * (x - centre); }) / divisor;
  return static_cast<double>(root ? std::sqrt(result) : result);
}

Scalar norm(const Line& line, const KernelCall& /*call*/) {
  return static_cast<double>(std::sqrt(sum_of(line, [](long double x) { return x * x; })));
}

template <bool greatest>
Scalar extremum(const Line& line, const KernelCall& /*call*/) {
  return line[best_position<greatest>(line)];
}

template <bool greatest>
Scalar position(const Line& line, const KernelCall& /*call*/) {
  return best_position<greatest>(line);
}

Scalar any(const Line& line, const KernelCall& /*call*/) { return std::ranges::any_of(line, &Scalar::as<bool>); }
Scalar all(const Line& line, const KernelCall& /*call*/) { return std::ranges::all_of(line, &Scalar::as<bool>); }

template <Scalar (*reduce)(const Line&, const KernelCall&)>
void reduce_kernel(const KernelCall& call) {
  const auto& attributes = call.attributes<ReduceAttributes>();
  const AxisMask mask = axis_mask("reduce", attributes.axes, call.input().shape.size());
  for_each_line(call.input(), mask, [&](const Shape& first, const Line& line) {
    Shape index;
    for (std::size_t axis = 0; axis < first.size(); ++axis) {
      if (attributes.keepdims || !mask[axis]) index.push_back(first[axis]);
    }
    write(call.output(), index, reduce(line, call));
  });
}

template <bool multiplies>
void cumulative(Line& line, DType dtype) {
  Total total(dtype, multiplies ? 1 : 0);
  for (Scalar& value : line) {
    multiplies ? total.multiply(value) : total.add(value);
    value = total.value();
  }
}

template <bool logarithm>
void softmax(Line& line, DType /*dtype*/) {
  const auto greatest = line[best_position<true>(line)].as<double>();
  const long double log_total = std::log(sum_of(line, [&](long double x) { return std::exp(x - greatest); }));
  for (Scalar& value : line) {
    const long double log_share = static_cast<long double>(value.as<double>()) - greatest - log_total;
    value = static_cast<double>(logarithm ? log_share : std::exp(log_share));
  }
}

template <void (*scan)(Line&, DType)>
void scan_kernel(const KernelCall& call) {
  const std::size_t axis = normalize_axis("scan", call.attributes<AxisAttributes>().axis, call.input().shape.size());
  for_each_line(call.input(), AxisMask().set(axis), [&](Shape index, Line& line) {
    scan(line, call.dtype());
    for (const Scalar& value : line) {
      write(call.output(), index, value);
      ++index[axis];
    }
  });
}

}  // namespace

void list_reference_reductions(KernelList& list) {
  add_kernels(list, "sum", all_dtypes, reduce_kernel<sum>);
  add_kernels(list, "prod", all_dtypes, reduce_kernel<product>);
  add_kernels(list, "mean", all_dtypes, reduce_kernel<mean>);
  add_kernels(list, "var", real_dtypes, reduce_kernel<variance<false>>);
  add_kernels(list, "std", real_dtypes, reduce_kernel<variance<true>>);
  add_kernels(list, "vector_norm", real_dtypes, reduce_kernel<norm>);
  add_kernels(list, "max", real_dtypes, reduce_kernel<extremum<true>>);
  add_kernels(list, "min", real_dtypes, reduce_kernel<extremum<false>>);
  add_kernels(list, "argmax", real_dtypes, reduce_kernel<position<true>>);
  add_kernels(list, "argmin", real_dtypes, reduce_kernel<position<false>>);
  add_kernels(list, "any", all_dtypes, reduce_kernel<any>);
  add_kernels(list, "all", all_dtypes, reduce_kernel<all>);
  add_kernels(list, "cumulative_sum", all_dtypes, scan_kernel<cumulative<false>>);
  add_kernels(list, "cumulative_prod", all_dtypes, scan_kernel<cumulative<true>>);
  add_kernels(list, "softmax", floating_dtypes, scan_kernel<softmax<false>>);
  add_kernels(list, "log_softmax", floating_dtypes, scan_kernel<softmax<true>>);
}

}  // namespace tenslet::detail
