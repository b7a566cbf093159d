#include "onnx/format/wire.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "base/fail.h"

namespace tenslet::detail::onnx {
namespace {

using WireType = protozero::pbf_wire_type;

/// Reading this much costs little more than the call to the system does.
constexpr std::int64_t window_bytes = 16384;
constexpr std::uint64_t greatest_key = 0xFFFFFFFF;

}  // namespace

std::string_view ReadBuffer::view(ByteRange extent) {
  if (extent.offset < offset_ || extent.offset + extent.size > offset_ + std::ssize(bytes_)) {
    const std::int64_t size = std::max(extent.size, std::min(window_bytes, source_->size() - extent.offset));
    bytes_ = source_->read_text(extent.offset, size);
    offset_ = extent.offset;
  }
  return {bytes_.data() + (extent.offset - offset_), static_cast<std::size_t>(extent.size)};
}

void Message::fail_damaged(std::string_view reason) const {
  fail<FormatError>("{}: the file is damaged: the field at offset {} {}", window_->source().origin(), field_offset_,
                    reason);
}

void Message::fail_overrun() const {
  if (!is_outermost_) fail_damaged("runs past the end of its message");
  fail<FormatError>("{}: the file is cut off: it ends at offset {}, inside the field that starts at {}",
                    window_->source().origin(), end_, field_offset_);
}

std::uint64_t Message::take_varint() {
  const std::string_view bytes =
      window_->view({position_, std::min<std::int64_t>(protozero::max_varint_length, end_ - position_)});
  const char* cursor = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&cursor, bytes.data() + bytes.size());
    position_ += cursor - bytes.data();
    return value;
  } catch (const protozero::end_of_buffer_exception&) {
    if (std::ssize(bytes) < protozero::max_varint_length) fail_overrun();
  } catch (const protozero::varint_too_long_exception&) {
    fail_damaged("holds an integer of more than 64 bits");
  }
  fail_damaged("holds an integer that does not end");
}

bool Message::next() {
  if (position_ == end_) return false;
  field_offset_ = position_;
  const std::uint64_t key = take_varint();
  number_ = static_cast<std::uint32_t>(key >> 3U);
  wire_type_ = static_cast<std::uint32_t>(key & 7U);
  if (key > greatest_key || number_ == 0) fail_damaged("has no valid number");

  std::uint64_t size = 0;
  switch (WireType{wire_type_}) {
    case WireType::varint: value_ = take_varint(); break;
    case WireType::fixed32: size = sizeof(float); break;
    case WireType::fixed64: size = sizeof(double); break;
    case WireType::length_delimited: size = take_varint(); break;
    default: fail_damaged("has an unknown wire type");
  }
  if (size > static_cast<std::uint64_t>(end_ - position_)) fail_overrun();
  content_ = {position_, static_cast<std::int64_t>(size)};
  position_ += content_.size;
  return true;
}

bool Message::is_delimited() const { return WireType{wire_type_} == WireType::length_delimited; }

std::int64_t Message::integer() const {
  if (WireType{wire_type_} != WireType::varint) fail_damaged("should be an integer");
  return static_cast<std::int64_t>(value_);
}

float Message::real() const {
  if (WireType{wire_type_} != WireType::fixed32) fail_damaged("should be a float");
  return std::bit_cast<float>(integer_at<std::uint32_t>(window_->view(content_), 0));
}

ByteRange Message::bytes() const {
  if (!is_delimited()) fail_damaged("should have a length");
  return content_;
}

std::string Message::text() const { return std::string(window_->view(bytes())); }

void Message::for_each_integer(FunctionRef<void(std::int64_t)> visit) const {
  if (!is_delimited()) return visit(integer());
  Message packed = message();
  packed.field_offset_ = field_offset_;
  while (packed.position_ != packed.end_) visit(static_cast<std::int64_t>(packed.take_varint()));
}

std::string_view Message::fixed_values(std::int64_t width) const {
  const bool fits = is_delimited() ? content_.size % width == 0 : content_.size == width;
  if (!fits) fail_damaged(detail::text("should hold numbers of {} bytes", width));
  return window_->view(content_);
}

}  // namespace tenslet::detail::onnx
