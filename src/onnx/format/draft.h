#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/file_system.h"
#include "tenslet/tensor.h"

namespace tenslet::detail::onnx {

/// A protobuf message that is being encoded. Large tensors are held by reference, and streamed when it is written.
class DraftMessage {
 public:
  /// The number of a field, from any of the enumerations.
  struct Field {
    template <class Number>
    Field(Number value) : number(static_cast<std::uint32_t>(value)) {}  // NOLINT(google-explicit-constructor)

    std::uint32_t number;
  };

  DraftMessage& integer(Field field, std::int64_t value);
  DraftMessage& real(Field field, float value);
  DraftMessage& text(Field field, std::string_view value);
  /// Adds nothing for an empty text.
  DraftMessage& optional_text(Field field, std::string_view value) {
    return value.empty() ? *this : text(field, value);
  }
  DraftMessage& texts(Field field, const std::vector<std::string>& values);
  DraftMessage& message(Field field, const DraftMessage& inner);
  /// Fields that are encoded already.
  DraftMessage& fields(std::string_view encoded) {
    bytes_ += encoded;
    return *this;
  }
  /// A tensor's elements, copied now.
  DraftMessage& elements(Field field, const Tensor& tensor);
  /// The same, but not read until `write`, which aligns the elements in the file so that they can be mapped. It pads
  /// with extra copies of the text field `filler`. Parsers keep only a field's last copy, which is left empty.
  DraftMessage& aligned_elements(Field field, const Tensor& tensor, Field filler);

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
