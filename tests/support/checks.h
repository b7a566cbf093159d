#pragma once

#include <gtest/gtest.h>
#include <tenslet/tenslet.h>

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "backends/cpu/reference/elements.h"

namespace tenslet::testing {

using Values = std::vector<double>;
using Complex = std::complex<double>;
using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

/// The elements in row-major order, read one by one so that no kernel takes part.
inline std::vector<Scalar> elements(const Tensor& tensor) {
  const RawTensor raw{{tensor.dtype(), tensor.shape(), tensor.strides()}, tensor.data()};
  std::vector<Scalar> result;
  detail::for_each_index(raw.shape, [&](const Shape& index) { result.push_back(detail::read(raw, index)); });
  return result;
}

/// Whether a tensor has this shape and these values, once they are converted to its dtype.
inline AssertionResult holds(const Tensor& tensor, const Shape& shape, const Values& values) {
  const std::vector<Scalar> actual = elements(tensor);
  bool same = tensor.shape() == shape && actual.size() == values.size();
  for (std::size_t index = 0; same && index < values.size(); ++index) {
    const double expected = tensor.dtype() == DType::boolean ? static_cast<double>(values[index] != 0) : values[index];
    const auto value = actual[index].as<Complex>();
    same = value == expected || (std::isnan(expected) && std::isnan(value.real()));
  }
  return same ? AssertionSuccess() : AssertionFailure() << "got shape " << tensor.shape() << ": " << tensor;
}

inline double epsilon(DType dtype) {
  if (dtype == DType::float16) return 0x1p-10;
  if (dtype == DType::bfloat16) return 0x1p-7;
  return dtype == DType::float32 || dtype == DType::complex64 ? 0x1p-23 : 0x1p-52;
}

/// Whether two tensors agree: integers exactly, and floats within `tolerance` times `max(|expected|, floor)`. Both
/// parts of a complex number are measured by the greater one.
inline AssertionResult agrees(const Tensor& actual, const Tensor& expected, double tolerance = 0, double floor = 1) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return AssertionFailure() << "got " << actual.dtype() << actual.shape() << ", expected " << expected.dtype()
                              << expected.shape();
  }
  const std::vector<Scalar> got = elements(actual);
  const std::vector<Scalar> wanted = elements(expected);
  for (std::size_t index = 0; index < got.size(); ++index) {
    if (got[index] == wanted[index]) continue;
    const auto x = got[index].as<Complex>();
    const auto y = wanted[index].as<Complex>();
    const auto finite = [](double part) { return std::isfinite(part) ? std::abs(part) : 0; };
    const double allowed = tolerance * std::max({finite(y.real()), finite(y.imag()), floor});
    const auto close = [&](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= allowed;
    };
    if (!is_inexact(actual.dtype()) || !close(x.real(), y.real()) || !close(x.imag(), y.imag())) {
      return AssertionFailure() << "element " << index << " is " << to_string(got[index]) << ", expected "
                                << to_string(wanted[index]);
    }
  }
  return AssertionSuccess();
}

/// Whether a call throws `Kind` with a message that contains `words`.
template <class Kind, class Call>
AssertionResult throws(Call call, const std::string& words) {
  try {
    call();
  } catch (const Kind& error) {
    return std::string(error.what()).find(words) != std::string::npos
               ? AssertionSuccess()
               : AssertionFailure() << "it said: " << error.what();
  }
  return AssertionFailure() << "it did not throw";
}

#define EXPECT_ERROR(Kind, words, ...) EXPECT_TRUE(tenslet::testing::throws<Kind>([&] { (void)(__VA_ARGS__); }, words))

inline Tensor make(const Values& values, const Shape& shape = {-1}, DType dtype = DType::float32) {
  return tensor(values, shape).astype(dtype);
}

inline Tensor leaf(const Values& values, const Shape& shape = {-1}, DType dtype = DType::float32) {
  return make(values, shape, dtype).set_requires_grad();
}

/// The gradient that a tensor has collected, or a tensor that matches nothing.
inline Tensor grad_of(const Tensor& tensor) { return tensor.grad().value_or(full({7, 7}, NAN)); }

/// Puts the kernels, the SIMD target and the thread count back as they were.
class Settings {
 public:
  Settings() = default;
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;
  ~Settings() {
    KernelRegistry::global().prefer("");
    set_simd_target(target_);
    set_num_threads(threads_);
  }

 private:
  std::string_view target_ = simd_target();
  int threads_ = num_threads();
};

inline constexpr std::array floating_dtypes{DType::float16, DType::bfloat16, DType::float32, DType::float64};

inline std::string dtype_name(const ::testing::TestParamInfo<DType>& info) {
  return std::string(to_string(info.param));
}

}  // namespace tenslet::testing
