#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/source.h"
#include "tenslet/detail/function_ref.h"

// A parser of Protocol Buffers' wire format. It reads the file through a small buffer, so skipping a weight costs
// neither time nor memory. Parsing a memory mapping instead would fault in the pages around each weight.

namespace tenslet::detail::onnx {

/// A run of bytes in a source.
struct ByteRange {
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

/// Holds the part of a source that was read last.
class ReadBuffer {
 public:
  explicit ReadBuffer(const Source& source) : source_(&source) {}

  const Source& source() const { return *source_; }
  /// The bytes of an extent that lies in the source. They last until the next call.
  std::string_view view(ByteRange extent);

 private:
  const Source* source_;
  std::string bytes_;
  std::int64_t offset_ = 0;
};

/// A cursor over the fields of one message. Each method throws FormatError for a field that is damaged, or that is not
/// encoded as the method expects.
class Message {
 public:
  /// The message that fills the buffer's source.
  explicit Message(ReadBuffer& window) : Message(window, {0, window.source().size()}, true) {}

  /// Moves to the next field; false at the end.
  bool next();
  std::uint32_t number() const { return number_; }
  bool is_delimited() const;
  /// The size of the fields that are still to come.
  std::int64_t bytes_left() const { return end_ - position_; }
  /// Appends the whole field, as it is encoded.
  void append_to(std::string& fields) const { fields += window_->view({field_offset_, position_ - field_offset_}); }

  std::int64_t integer() const;
  float real() const;
  std::string text() const;
  Message message() const { return {*window_, bytes(), false}; }
  /// Where the content of a delimited field lies.
  ByteRange bytes() const;

  /// Visits the values that this field of a repeated integer holds, packed or not.
  void for_each_integer(FunctionRef<void(std::int64_t)> visit) const;
  /// The bytes of the values that this field of a repeated float or double holds, packed or not. They last until the
  /// next read through the buffer.
  std::string_view fixed_values(std::int64_t width) const;

 private:
  Message(ReadBuffer& window, ByteRange extent, bool is_outermost)
      : window_(&window), position_(extent.offset), end_(extent.offset + extent.size), is_outermost_(is_outermost) {}

  std::uint64_t take_varint();
  [[noreturn]] void fail_damaged(std::string_view reason) const;
  [[noreturn]] void fail_overrun() const;

  ReadBuffer* window_;
  std::int64_t position_;
  std::int64_t end_;
  bool is_outermost_;

  std::int64_t field_offset_ = 0;
  std::uint32_t number_ = 0;
  std::uint32_t wire_type_ = 0;
  /// The value of a varint, and the content of any other field.
  std::uint64_t value_ = 0;
  ByteRange content_;
};

}  // namespace tenslet::detail::onnx
