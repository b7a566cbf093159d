#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>
#include <vector>

#include "base/fail.h"
#include "core/tensor_impl.h"
#include "core/trace.h"
#include "core/transfer.h"
#include "tenslet/tensor.h"

namespace tenslet {
namespace {

using detail::text;

/// Larger tensors show only `edge_items` at each end of every axis.
constexpr std::int64_t largest_shown_whole = 1000;
constexpr std::int64_t edge_items = 3;
/// Many short axes leave nothing to cut at the edges, so the output as a whole is capped too.
constexpr std::size_t most_items = 4096;
constexpr std::size_t line_width = 100;
constexpr std::string_view opening = "tensor(";

/// Prints in two passes over the same elements: one to gather them, and one to lay them out in equal columns.
class Printer {
 public:
  explicit Printer(const RawTensor& tensor) : tensor_(tensor), shortened_(tensor.size() > largest_shown_whole) {}

  bool shortened() const { return shortened_; }

  std::string print() {
    gather(0, 0);
    format_values();
    output_ = opening;
    lay_out(0);
    return std::move(output_);
  }

 private:
  /// The positions shown along an axis, with -1 for the gap.
  std::vector<std::int64_t> positions(std::size_t axis) const {
    const std::int64_t extent = tensor_.shape[axis];
    std::vector<std::int64_t> shown;
    for (std::int64_t index = 0; index < extent; ++index) {
      if (shortened_ && index == edge_items && extent > 2 * edge_items) {
        shown.push_back(-1);
        index = extent - edge_items;
      }
      shown.push_back(index);
    }
    return shown;
  }

  void gather(std::size_t axis, std::int64_t offset) {
    if (values_.size() == most_items) return;
    if (axis == tensor_.shape.size()) {
      const std::byte* const element = static_cast<const std::byte*>(tensor_.data) + offset * itemsize(tensor_.dtype);
      return values_.push_back(Scalar::load(tensor_.dtype, element));
    }
    for (const std::int64_t index : positions(axis)) {
      if (index >= 0) gather(axis + 1, offset + index * tensor_.strides[axis]);
    }
  }

  /// All floats, and both parts of complex numbers, get the same notation and decimals, so that the points line up.
  void format_floats() {
    double smallest = HUGE_VAL;
    double largest = 0;
    bool whole = true;
    for (const Scalar& scalar : values_) {
      const auto value = scalar.as<std::complex<double>>();
      for (const double magnitude : {std::abs(value.real()), std::abs(value.imag())}) {
        if (!std::isfinite(magnitude) || magnitude == 0) continue;
        smallest = std::min(smallest, magnitude);
        largest = std::max(largest, magnitude);
        whole = whole && magnitude == std::floor(magnitude);
      }
    }
    const auto format = [&](double value) -> std::string {
      if (!std::isfinite(value)) return std::isnan(value) ? "nan" : text("{}", value);
      if (largest >= 1e8 || smallest < 1e-4) return text("{:.4e}", value);
      return whole ? text("{:.0f}.", value) : text("{:.4f}", value);
    };
    for (const Scalar& scalar : values_) {
      const auto value = scalar.as<std::complex<double>>();
      std::string& cell = cells_.emplace_back(format(value.real()));
      if (is_complex(tensor_.dtype))
        cell += text("{}{}j", std::signbit(value.imag()) ? '-' : '+', format(std::abs(value.imag())));
    }
  }

  void format_values() {
    if (is_inexact(tensor_.dtype)) {
      format_floats();
    } else {
      for (const Scalar& scalar : values_) cells_.push_back(to_string(scalar));
    }
    for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
  }

  void separate(std::size_t axis) {
    const std::size_t inner_axes = tensor_.shape.size() - axis - 1;
    const std::size_t column = output_.size() - (output_.rfind('\n') + 1);
    output_ += ',';
    if (inner_axes == 0 && column + width_ + 3 <= line_width) {
      output_ += ' ';
    } else {
      output_.append(std::clamp<std::size_t>(inner_axes, 1, 2), '\n').append(opening.size() + axis + 1, ' ');
    }
  }

  void lay_out(std::size_t axis) {
    if (axis == tensor_.shape.size()) {
      const std::string& cell = cells_[next_cell_++];
      output_.append(width_ - cell.size(), ' ').append(cell);
      return;
    }
    output_ += '[';
    for (const std::int64_t index : positions(axis)) {
      if (index != 0) separate(axis);
      const bool exhausted = next_cell_ == cells_.size();
      if (index < 0 || exhausted) {
        output_ += "...";
      } else {
        lay_out(axis + 1);
      }
      if (exhausted) break;
    }
    output_ += ']';
  }

  const RawTensor& tensor_;
  bool shortened_;
  std::vector<Scalar> values_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_cell_ = 0;
  std::string output_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const Tensor values = detail::on_host(tensor);
  Printer printer(detail::elements_of(values));
  std::string output = tensor.size() == 0 ? "tensor([]" : printer.print();
  if (tensor.size() == 0 || printer.shortened()) output += text(", shape={}", tensor.shape());
  if (detail::is_off_cpu(tensor)) output += text(", device={}", to_string(tensor.device()));
  return output + text(", dtype={}{})", tensor.dtype(), tensor.requires_grad() ? ", requires_grad=true" : "");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace tenslet
