// A linear layer, dropout and cross-entropy.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/dense/dense_kernels.h"
#include "backends/cpu/generate/counter.h"
#include "backends/cpu/generate/philox.h"
#include "backends/cpu/reference/elements.h"
#include "tenslet/nn/dense_attributes.h"

namespace tenslet::detail {
namespace {

void linear_kernel(const KernelCall& call) {
  for_each_index(call.output().shape, [&](const Shape& index) {
    Total total(call.dtype());
    if (call.input_count() == 3) total.add(read(call.input(2), index));
    Shape source = index;
    for (source.back() = 0; source.back() < call.input(0).shape.back(); ++source.back()) {
      total.add(read(call.input(0), source), read(call.input(1), {index.back(), source.back()}));
    }
    write(call.output(), index, total.value());
  });
}

void dropout_kernel(const KernelCall& call) {
  const auto attributes = with_counter<DropoutAttributes>(call, 1);
  std::uint64_t position = 0;
  for_each_index(call.output().shape, [&](const Shape& index) {
    const std::uint32_t word = philox(attributes.seed, attributes.draw, position / 8).at(position % 8 / 2);
    const auto draw = static_cast<std::uint16_t>(word >> (16 * (position++ % 2)));
    write(call.output(), index,
          draw < attributes.threshold() ? 0 : read(call.input(), index).as<double>() * attributes.scale());
  });
}

/// Checks the classes, and calls `visit(row, class, log-probabilities)` for each row that is not ignored. The rest get
/// zeros.
template <class Visit>
void for_each_counted_row(const KernelCall& call, Visit visit) {
  const RawTensor& logits = call.input(0);
  std::vector<std::pair<std::int64_t, std::int64_t>> counted;
  for (std::int64_t row = 0; row < logits.shape[0]; ++row) {
    const auto target = read(call.input(1), {row}).as<std::int64_t>();
    if (target == call.attributes<CrossEntropyAttributes>().ignore_index) continue;
    check_class(target, logits.shape[1]);
    counted.emplace_back(row, target);
  }
  for_each_index(call.output().shape, [&](const Shape& index) { write(call.output(), index, 0); });
  for (const auto& [row, target] : counted) {
    std::vector<long double> logs;
    logs.reserve(static_cast<std::size_t>(logits.shape[1]));
    for (std::int64_t column = 0; column < logits.shape[1]; ++column)
      logs.push_back(read(logits, {row, column}).template as<double>());
    const long double greatest = std::ranges::max(logs);
    long double total = 0;
    for (const long double value : logs) total += std::exp(value - greatest);
    for (long double& value : logs) value = value - greatest - std::log(total);
    visit(row, target, logs.data());
  }
}

void cross_entropy_kernel(const KernelCall& call) {
  for_each_counted_row(call, [&](std::int64_t row, std::int64_t target, const long double* logs) {
    write(call.output(), {row}, static_cast<double>(-logs[target]));
  });
}

void cross_entropy_backward_kernel(const KernelCall& call) {
  for_each_counted_row(call, [&](std::int64_t row, std::int64_t target, const long double* logs) {
    for (std::int64_t column = 0; column < call.output().shape[1]; ++column) {
      const auto error = static_cast<double>(std::exp(logs[column]) - (column == target ? 1 : 0));
      write(call.output(), {row, column}, error * read(call.input(2), {row}).as<double>());
    }
  });
}

}  // namespace

void list_reference_dense(KernelList& list) {
  add_kernels(list, "linear", floating_dtypes, linear_kernel);
  add_kernels(list, "dropout", floating_dtypes, dropout_kernel);
  add_kernels(list, "cross_entropy", floating_dtypes, cross_entropy_kernel);
  add_kernels(list, "cross_entropy_backward", floating_dtypes, cross_entropy_backward_kernel);
}

}  // namespace tenslet::detail
