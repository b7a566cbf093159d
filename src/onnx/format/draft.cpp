#include "onnx/format/draft.h"

#include <algorithm>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

#include "io/elements.h"

namespace tenslet::detail::onnx {
namespace {

/// A cache line. The padding before and after a tensor adds up to one less, so sizes do not depend on offsets.
constexpr std::int64_t alignment = 64;

}  // namespace

std::string DraftMessage::opening(Field field, double size) {
  // Only a draft that is never written is larger.
  constexpr double largest = 0x1p53;
  constexpr auto wire_type = static_cast<std::uint32_t>(protozero::pbf_wire_type::length_delimited);
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, field.number << 3U | wire_type);
  protozero::add_varint_to_buffer(&bytes, static_cast<std::uint64_t>(std::min(size, largest)));
  return bytes;
}

std::string DraftMessage::padding(Field filler, std::int64_t size) {
  return opening(filler, static_cast<double>(size)).append(static_cast<std::size_t>(size), ' ');
}

DraftMessage& DraftMessage::integer(Field field, std::int64_t value) {
  protozero::pbf_writer(bytes_).add_int64(field.number, value);
  return *this;
}

DraftMessage& DraftMessage::real(Field field, float value) {
  protozero::pbf_writer(bytes_).add_float(field.number, value);
  return *this;
}

DraftMessage& DraftMessage::text(Field field, std::string_view value) {
  bytes_.append(opening(field, static_cast<double>(value.size()))).append(value);
  return *this;
}

DraftMessage& DraftMessage::texts(Field field, const std::vector<std::string>& values) {
  for (const std::string& value : values) text(field, value);
  return *this;
}

DraftMessage& DraftMessage::message(Field field, const DraftMessage& inner) {
  bytes_ += opening(field, inner.size());
  for (const Deferred& each : inner.deferred_) deferred_.emplace_back(each).position += bytes_.size();
  bytes_ += inner.bytes_;
  deferred_bytes_ += inner.deferred_bytes_;
  return *this;
}

DraftMessage& DraftMessage::elements(Field field, const Tensor& tensor) {
  bytes_ += opening(field, byte_count(tensor));
  write_elements(tensor, [&](Bytes bytes) {
    if (!bytes.empty()) bytes_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return *this;
}

DraftMessage& DraftMessage::aligned_elements(Field field, const Tensor& tensor, Field filler) {
  deferred_.push_back({bytes_.size(), tensor, field, filler});
  const std::string around = padding(filler, 0) + opening(field, byte_count(tensor)) + padding(filler, alignment - 1);
  deferred_bytes_ += static_cast<double>(around.size()) + byte_count(tensor);
  return text(filler, "");
}

void DraftMessage::write(StagedFile& file) const {
  std::string pending;
  std::size_t done = 0;
  for (const auto& [position, tensor, field, filler] : deferred_) {
    pending.append(bytes_, done, position - done);
    done = position;
    const std::string start = opening(field, byte_count(tensor));
    const std::int64_t offset = file.size() + std::ssize(pending) + std::ssize(padding(filler, 0)) + std::ssize(start);
    const std::int64_t gap = (alignment - offset % alignment) % alignment;
    file.append(bytes_of(pending.append(padding(filler, gap)).append(start)));
    write_elements(tensor, [&](Bytes bytes) { file.append(bytes); });
    pending = padding(filler, alignment - 1 - gap);
  }
  file.append(bytes_of(pending.append(bytes_, done)));
}

}  // namespace tenslet::detail::onnx
