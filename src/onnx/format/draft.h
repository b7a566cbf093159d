#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/file_system.h"
#include "tenslet/tensor.h"

namespace tenslet::detail::onnx {

/// A message in Protocol Buffers' wire format, in which large tensors are only referred to until it is written.
class Draft {
 public:
  /// The number of a field, from any of the enumerations.
  struct Field {
    template <class Number>
    Field(Number value) : number(static_cast<std::uint32_t>(value)) {}  // NOLINT(google-explicit-constructor)

    std::uint32_t number;
  };

  Draft& integer(Field field, std::int64_t value);
  Draft& real(Field field, float value);
  Draft& text(Field field, std::string_view value);
  /// Adds nothing for an empty text.
  Draft& optional_text(Field field, std::string_view value) { return value.empty() ? *this : text(field, value); }
  Draft& texts(Field field, const std::vector<std::string>& values);
  Draft& message(Field field, const Draft& inner);
  /// Fields that are encoded already.
  Draft& fields(std::string_view encoded) {
    bytes_ += encoded;
    return *this;
  }
  /// A tensor's elements, copied now.
  Draft& elements(Field field, const Tensor& tensor);
  /// The same, read only by `write`, which aligns them in the file. It pads with the text field `filler`, which comes
  /// several times; the last is empty, and one that is added later prevails.
  Draft& aligned_elements(Field field, const Tensor& tensor, Field filler);

  double size() const { return static_cast<double>(bytes_.size()) + deferred_bytes_; }
  void write(StagedFile& file) const;

 private:
  struct Deferred {
    /// Its place in `bytes_`.
    std::size_t position;
    Tensor tensor;
    Field field;
    Field filler;
  };

  /// The key and the length of a delimited field.
  static std::string opening(Field field, double size);
  static std::string padding(Field filler, std::int64_t size);

  std::string bytes_;
  std::vector<Deferred> deferred_;
  double deferred_bytes_ = 0;
};

}  // namespace tenslet::detail::onnx
