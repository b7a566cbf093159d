#include "tenslet/scalar.h"

#include <cstring>

#include "base/cast.h"
#include "base/dtype_dispatch.h"
#include "base/fail.h"

namespace tenslet {

void Scalar::store(DType dtype, void* destination) const {
  detail::visit_dtype(dtype, [&]<class T>() {
    T value;
    if (dtype_ == DType::complex128) {
      if constexpr (detail::is_convertible(DType::complex128, dtype_of<T>)) {
        value = detail::cast<T>(std::complex(std::bit_cast<double>(bits_), std::bit_cast<double>(imaginary_bits_)));
      } else {
        detail::fail<DTypeError>("scalar: expected a real number, got {}", *this);
      }
    } else if (dtype_ == DType::float64) {
      value = detail::cast<T>(std::bit_cast<double>(bits_));
    } else if (dtype_ == DType::int64) {
      value = detail::cast<T>(static_cast<std::int64_t>(bits_));
    } else {
      value = detail::cast<T>(bits_);
    }
    std::memcpy(destination, &value, sizeof(T));
  });
}

Scalar Scalar::load(DType dtype, const void* source) {
  return detail::visit_dtype(dtype, [&]<class T>() { return Scalar(detail::load_element<T>(source)); });
}

std::string to_string(const Scalar& scalar) {
  switch (scalar.dtype()) {
    case DType::boolean: return scalar.as<bool>() ? "true" : "false";
    case DType::int64: return std::to_string(scalar.as<std::int64_t>());
    case DType::uint64: return std::to_string(scalar.as<std::uint64_t>());
    case DType::complex128: {
      const auto value = scalar.as<std::complex<double>>();
      return detail::text("({}{:+}j)", value.real(), value.imag());
    }
    default: break;
  }
  const std::string digits = detail::text("{}", scalar.as<double>());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace tenslet
