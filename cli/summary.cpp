#include "summary.h"

#include "base/fail.h"
#include "io/quoting.h"
#include "tenslet/reduction.h"

namespace tenslet::cli {
namespace {

using detail::text;

constexpr std::int64_t most_values_in_full = 32;
constexpr std::int64_t leading_values = 6;

bool has_range(const Tensor& tensor) { return tensor.size() > 0 && !is_complex(tensor.dtype()); }

double mean_of(const Tensor& tensor) {
  return sum(tensor, all_axes, {.dtype = DType::float64}).item<double>() / static_cast<double>(tensor.size());
}

std::string format_element(const Tensor& element) {
  return is_floating(element.dtype()) ? text("{:.6g}", element.item<double>()) : to_string(element.item());
}

Json json_element(const Tensor& element) {
  if (is_floating(element.dtype())) return Json::real(element.item<double>());
  if (element.dtype() == DType::boolean) return Json::boolean(element.item<bool>());
  return {to_string(element.item())};
}

}  // namespace

void print_summary(const std::string& name, const Tensor& tensor) {
  print_line(text("{}: {} {}", detail::legible(name), tensor.dtype(), tensor.shape()));
  if (tensor.size() == 0) return;
  const bool is_short = tensor.size() <= most_values_in_full;
  if (!is_short && has_range(tensor)) {
    print_line(text("  min {}, mean {:.6g}, max {}", format_element(min(tensor)), mean_of(tensor),
                    format_element(max(tensor))));
  }
  const Tensor flat = tensor.reshape({-1});
  std::vector<std::string> values;
  const std::int64_t shown = is_short ? flat.size() : leading_values;
  values.reserve(static_cast<std::size_t>(shown) + 1);
  for (std::int64_t index = 0; index < shown; ++index) values.push_back(format_element(flat.select(0, index)));
  print_line(text("  {}{}", joined(values, ", "), is_short ? "" : ", ..."));
}

Json::Members describe_type(const std::string& name, DType dtype, const Shape& shape) {
  return {{"name", Json::string(name)}, {"dtype", Json::string(to_string(dtype))}, {"shape", Json::shape(shape)}};
}

Json::Members describe_values(const std::string& name, const Tensor& tensor) {
  Json::Members members = describe_type(name, tensor.dtype(), tensor.shape());
  if (!has_range(tensor)) return members;
  members.emplace_back("min", json_element(min(tensor)));
  members.emplace_back("mean", Json::real(mean_of(tensor)));
  members.emplace_back("max", json_element(max(tensor)));
  if (tensor.size() <= most_values_in_full) {
    const Tensor flat = tensor.reshape({-1});
    std::vector<Json> values;
    values.reserve(static_cast<std::size_t>(flat.size()));
    for (std::int64_t index = 0; index < flat.size(); ++index) values.push_back(json_element(flat.select(0, index)));
    members.emplace_back("values", Json::array(values));
  }
  return members;
}

}  // namespace tenslet::cli
