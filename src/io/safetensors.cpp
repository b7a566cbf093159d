#include "io/safetensors.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "io/json.h"
#include "io/quoting.h"

namespace tenslet::detail {
namespace {

using Kind = JsonValue::Kind;

constexpr std::int64_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

/// Tells a later release which conventions a file's names and metadata follow.
constexpr std::string_view version_key = "tenslet_format_version";
constexpr std::string_view format_version = "1";

/// Hugging Face's loaders reject metadata without "format": "pt". If Tenslet adds the pair, it goes after the version
/// key; if the caller gave it, before. So the reader knows whether to return it as the user's metadata.
constexpr std::string_view framework_key = "format";
constexpr std::string_view framework = "pt";

/// The data starts on a cache line, and is ordered by decreasing element size, so every tensor is aligned.
constexpr std::size_t data_alignment = 64;

/// Empty for a dtype that the format lacks.
std::string dtype_code(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::bfloat16) return "BF16";
  if (is_complex(dtype)) return dtype == DType::complex64 ? "C64" : "";
  return text("{}{}", is_floating(dtype) ? 'F' : is_signed_integer(dtype) ? 'I' : 'U', 8 * itemsize(dtype));
}

std::string origin_of(const Source& source, const SafetensorsEntry& entry) {
  return text("{}, tensor {}", source.origin(), in_quotes(entry.name));
}

/// Collects a header from its JSON. Offsets count from the data's start.
class HeaderReader {
 public:
  explicit HeaderReader(const Source& source) : source_(source) {}

  void visit(const JsonValue& value) {
    if (value.path.empty()) {
      if (value.kind != Kind::object) fail<FormatError>("{}: expected its header to be an object", source_.origin());
    } else if (value.path[0] == metadata_key) {
      visit_metadata(value);
    } else if (value.path.size() == 1) {
      close_entry();
      entry_.emplace().name = value.path[0];
      expect(value.kind == Kind::object, "an object that describes it");
    } else {
      visit_field(value);
    }
  }

  SafetensorsHeader finish() {
    close_entry();
    return std::move(header_);
  }

 private:
  void visit_metadata(const JsonValue& value) {
    const bool is_whole = value.path.size() == 1;
    if (is_whole ? value.kind != Kind::object && value.kind != Kind::null : value.kind != Kind::string)
      fail<FormatError>("{}: expected {} to map strings to strings", source_.origin(), metadata_key);
    if (is_whole) return;
    const std::string& key = value.path[1];
    const bool is_added = key == version_key || (has_version_ && key == framework_key && value.string == framework);
    has_version_ = has_version_ || key == version_key;
    if (!is_added) header_.metadata[key] = value.string;
  }

  /// Unknown fields are ignored, as in the reference reader.
  void visit_field(const JsonValue& value) {
    const std::string& field = value.path[1];
    const bool is_whole = value.path.size() == 2;
    const bool fits_list = value.kind == (is_whole ? Kind::array : Kind::count);
    if (field == "dtype") {
      expect(value.kind == Kind::string, "its dtype to be a string");
      entry_->dtype = value.string;
    } else if (field == "shape") {
      expect(fits_list, "its shape to be a list of integers from 0 to 2^63 - 1");
      expect(entry_->shape.size() < max_rank, "at most 32 axes");
      has_shape_ = true;
      if (!is_whole) entry_->shape.push_back(value.count);
    } else if (field == "data_offsets") {
      expect(fits_list && offsets_.size() < 2, "its data_offsets to be two integers from 0 to 2^63 - 1");
      if (!is_whole) offsets_.push_back(value.count);
    }
  }

  void close_entry() {
    if (!entry_) return;
    expect(!entry_->dtype.empty(), "a dtype");
    expect(has_shape_, "a shape");
    expect(offsets_.size() == 2 && offsets_[0] <= offsets_[1], "data_offsets that give its start and then its end");
    entry_->offset = offsets_[0];
    entry_->bytes = offsets_[1] - offsets_[0];
    header_.entries.push_back(std::move(*entry_));
    entry_.reset();
    has_shape_ = false;
    offsets_.clear();
  }

  void expect(bool holds, std::string_view expected) const {
    if (!holds) fail<FormatError>("{}: the header is damaged: expected {}", origin_of(source_, *entry_), expected);
  }

  const Source& source_;
  SafetensorsHeader header_;
  std::optional<SafetensorsEntry> entry_;
  bool has_version_ = false;
  bool has_shape_ = false;
  Shape offsets_;
};

void check_covers(const Source& source, const std::vector<SafetensorsEntry>& entries, std::int64_t data_bytes) {
  std::vector<const SafetensorsEntry*> in_order;
  in_order.reserve(entries.size());
  for (const SafetensorsEntry& entry : entries) in_order.push_back(&entry);
  std::ranges::sort(in_order, {}, [](const SafetensorsEntry* entry) { return std::pair(entry->offset, entry->bytes); });
  std::int64_t end = 0;
  for (const SafetensorsEntry* const entry : in_order) {
    if (entry->offset != end) {
      fail<FormatError>("{}: expected its data at offset {}, got {}, which {}", origin_of(source, *entry), end,
                        entry->offset, entry->offset < end ? "overlaps another tensor" : "leaves a hole");
    }
    end += entry->bytes;
  }
  if (end != data_bytes) {
    fail<FormatError>("{}: the file {}: its tensors take {} bytes, but there are {}", source.origin(),
                      end > data_bytes ? "is cut off" : "is too long", end, data_bytes);
  }
}

std::string json_list(const Shape& values) {
  std::string list;
  for (const std::int64_t value : values) list += text("{}{}", list.empty() ? "" : ",", value);
  return text("[{}]", list);
}

/// The header lists the tensors in the caller's order, which may differ from the order of their data.
std::string header_for(const TensorDict& tensors, Metadata metadata, const std::vector<Shape>& offsets) {
  metadata[std::string(version_key)] = std::string(format_version);
  std::string pairs;
  for (const auto& [key, value] : metadata)
    pairs += text("{}{}:{}", pairs.empty() ? "" : ",", json_string(key), json_string(value));
  if (!metadata.contains(std::string(framework_key))) pairs += text(R"(,"{}":"{}")", framework_key, framework);
  std::string json = text(R"({{"{}":{{{}}})", metadata_key, pairs);
  for (auto range = offsets.begin(); const auto& [name, tensor] : tensors) {
    json += text(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":{}}})", json_string(name), dtype_code(tensor.dtype()),
                 json_list(tensor.shape()), json_list(*range++));
  }
  json += '}';
  json.append(-(length_bytes + json.size()) % data_alignment, ' ');
  if (std::ssize(json) > largest_safetensors_header) {
    fail<ArgumentError>("save: expected names and metadata that fit a header of {} bytes, but they need {}",
                        largest_safetensors_header, json.size());
  }
  std::string header;
  append_integer<std::uint64_t>(header, json.size());
  return header + json;
}

}  // namespace

SafetensorsHeader read_safetensors_header(const Source& source) {
  const auto claimed = integer_at<std::uint64_t>(source.read_text(0, length_bytes), 0);
  if (claimed > largest_safetensors_header) {
    fail<FormatError>("{}: expected a safetensors header of at most {} bytes, got {}", source.origin(),
                      largest_safetensors_header, claimed);
  }
  const auto length = static_cast<std::int64_t>(claimed);
  const std::int64_t data_offset = length_bytes + length;
  if (data_offset > source.size()) {
    fail<FormatError>("{}: the file is cut off: its safetensors header needs {} bytes, but there are {}",
                      source.origin(), data_offset, source.size());
  }
  HeaderReader reader(source);
  read_json(source.origin(), source.read_text(length_bytes, length),
            [&](const JsonValue& value) { reader.visit(value); });
  SafetensorsHeader header = reader.finish();
  check_covers(source, header.entries, source.size() - data_offset);
  for (SafetensorsEntry& entry : header.entries) entry.offset += data_offset;
  return header;
}

StoredTensor stored_tensor(const Source& source, const SafetensorsEntry& entry) {
  const std::string origin = origin_of(source, entry);
  const auto* const dtype = std::ranges::find(all_dtypes, entry.dtype, dtype_code);
  if (dtype == all_dtypes.end()) fail<FormatError>("{}: Tenslet has no dtype for {}", origin, in_quotes(entry.dtype));
  StoredTensor stored{*dtype, entry.shape};
  if (const std::int64_t bytes = checked_byte_count(origin, stored); bytes != entry.bytes) {
    fail<FormatError>("{}: {} of shape {} needs {} bytes, but its data_offsets give {}", origin, *dtype, entry.shape,
                      bytes, entry.bytes);
  }
  return stored;
}

Tensor add_safetensors_entry(BatchReader& reader, const SafetensorsEntry& entry) {
  return reader.add(stored_tensor(reader.source(), entry), entry.offset);
}

TensorDict read_safetensors(Source& source) {
  const SafetensorsHeader header = read_safetensors_header(source);
  TensorDict tensors;
  BatchReader reader(source);
  for (const SafetensorsEntry& entry : header.entries) tensors[entry.name] = add_safetensors_entry(reader, entry);
  reader.finish();
  return tensors;
}

void check_safetensors_entries(const TensorDict& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) fail<ArgumentError>("save: safetensors keeps the name '{}' for itself", metadata_key);
    if (dtype_code(tensor.dtype()).empty()) {
      fail<DTypeError>("save: {} is {}, which safetensors has no code for; save it as .npz", in_quotes(name),
                       tensor.dtype());
    }
  }
}

void write_safetensors(StagedFile& file, const TensorDict& tensors, const Metadata& metadata) {
  std::vector<Shape> offsets(tensors.size());
  std::vector<std::pair<const Tensor*, Shape*>> widest_first;
  for (const auto& [name, tensor] : tensors) widest_first.emplace_back(&tensor, &offsets[widest_first.size()]);
  std::ranges::stable_sort(widest_first, std::greater(),
                           [](const auto& entry) { return itemsize(entry.first->dtype()); });
  for (std::int64_t end = 0; const auto& [tensor, range] : widest_first) {
    *range = {end};
    if (__builtin_add_overflow(end, tensor->size() * itemsize(tensor->dtype()), &end))
      fail<ShapeError>("save: the total size of the tensors overflows");
    range->push_back(end);
  }
  file.append(bytes_of(header_for(tensors, metadata, offsets)));
  for (const auto& [tensor, range] : widest_first) write_elements(*tensor, [&](Bytes bytes) { file.append(bytes); });
}

}  // namespace tenslet::detail
