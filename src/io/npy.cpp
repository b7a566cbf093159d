#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "base/fail.h"
#include "io/batch_reader.h"
#include "io/quoting.h"

namespace tenslet::detail {
namespace {

constexpr std::int64_t largest_header = std::int64_t{1} << 20U;

/// NumPy's type code without the byte order, such as "f4"; empty for bfloat16.
std::string type_code(DType dtype) {
  if (dtype == DType::bfloat16) return "";
  char kind = is_signed_integer(dtype) ? 'i' : 'u';
  if (is_floating(dtype)) kind = 'f';
  if (is_complex(dtype)) kind = 'c';
  if (dtype == DType::boolean) kind = 'b';
  return text("{}{}", kind, itemsize(dtype));
}

/// NumPy's name for a type code that Tenslet does not support, for error messages.
std::string_view foreign_name(std::string_view code) {
  if (code == "f16" || code == "f12") return "longdouble";
  if (code == "c32" || code == "c24") return "clongdouble";
  switch (code.empty() ? ' ' : code[0]) {
    case 'O': return "object";
    case 'S':
    case 'a': return "byte string";
    case 'U': return "Unicode string";
    case 'V': return "void";
    case 'M': return "datetime64";
    case 'm': return "timedelta64";
    default: return "unknown";
  }
}

/// Parses the subset of Python's literals that a .npy header uses.
class HeaderParser {
 public:
  HeaderParser(std::string_view origin, std::string_view header) : origin_(origin), rest_(header) {}

  StoredTensor parse() {
    std::set<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = parse_string();
      if (!keys.insert(key).second) fail<FormatError>("{}: the .npy header has {} twice", origin_, in_quotes(key));
      expect(":");
      parse_value(key);
      if (!comes("}")) expect(",");
    }
    if (skip_spaces(); !rest_.empty()) fail_expecting("its end");
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) fail<FormatError>("{}: the .npy header has no '{}'", origin_, key);
    }
    return stored_;
  }

 private:
  void parse_value(std::string_view key) {
    if (key == "descr") return parse_dtype();
    if (key == "shape") return parse_shape();
    if (key != "fortran_order")
      fail<FormatError>("{}: the .npy header has the unknown key {}", origin_, in_quotes(key));
    stored_.is_column_major = accept("True");
    if (!stored_.is_column_major && !accept("False")) fail_expecting("True or False");
  }

  void parse_dtype() {
    if (comes("[") || comes("(")) {
      const std::string_view fields = rest_.substr(0, rest_.find(", 'fortran_order'"));
      fail<FormatError>("{}: Tenslet has no structured dtype, which {} is", origin_, legible(fields));
    }
    const std::string_view description = parse_string();
    std::string_view code = description;
    if (code.find_first_of("<>=|") == 0) code.remove_prefix(1);
    if (code == "?") code = "b1";
    const auto* const found = std::ranges::find(all_dtypes, code, type_code);
    if (code.empty() || found == all_dtypes.end())
      fail<FormatError>("{}: Tenslet has no dtype for {} ({})", origin_, in_quotes(description), foreign_name(code));
    stored_.dtype = *found;
    stored_.is_big_endian = description.starts_with('>') && itemsize(*found) > 1;
  }

  void parse_shape() {
    expect("(");
    while (!accept(")")) {
      if (stored_.shape.size() == max_rank)
        fail<FormatError>("{}: expected at most {} axes, got more", origin_, max_rank);
      std::int64_t& extent = stored_.shape.emplace_back();
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) fail_expecting("an extent from 0 to 2^63 - 1");
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      // Python 2 wrote long integers with the suffix "L".
      accept("L");
      if (!comes(")")) expect(",");
    }
  }

  std::string_view parse_string() {
    if (comes("u'")) rest_.remove_prefix(1);
    const std::size_t end = comes("'") || comes("\"") ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) fail_expecting("a string");
    const std::string_view result = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return result;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool comes(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!comes(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(in_quotes(token));
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    fail<FormatError>("{}: the .npy header is damaged: expected {}, got {}", origin_, expected,
                      rest_.empty() ? "its end" : in_quotes(rest_.substr(0, 24)));
  }

  std::string_view origin_;
  std::string_view rest_;
  StoredTensor stored_;
};

/// A version 1 header, which is large enough for any shape up to `max_rank`.
std::string header_for(const Tensor& tensor, bool is_column_major) {
  std::string extents;
  for (const std::int64_t extent : tensor.shape()) extents += text("{}{}", extents.empty() ? "" : ", ", extent);
  std::string dictionary =
      text("{{'descr': '{}{}', 'fortran_order': {}, 'shape': ({}{}), }}", itemsize(tensor.dtype()) == 1 ? '|' : '<',
           type_code(tensor.dtype()), is_column_major ? "True" : "False", extents, tensor.ndim() == 1 ? "," : "");
  std::string header(npy_signature);
  header += {1, 0};
  dictionary.append(-(header.size() + sizeof(std::uint16_t) + dictionary.size() + 1) % npy_alignment, ' ') += '\n';
  append_integer<std::uint16_t>(header, dictionary.size());
  return header + dictionary;
}

}  // namespace

NpyHeader read_npy_header(std::string_view origin, std::int64_t size, ByteReader read) {
  NpyHeader header;
  const auto next = [&](std::int64_t count) {
    header.data_offset += count;
    if (header.data_offset > size) {
      fail<FormatError>("{}: the file is cut off: its .npy header needs {} bytes, but there are {}", origin,
                        header.data_offset, size);
    }
    std::string bytes(static_cast<std::size_t>(count), '\0');
    read(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };

  const std::string signature = next(std::min(std::ssize(npy_signature), size));
  if (!npy_signature.starts_with(signature))
    fail<FormatError>("{}: expected a .npy array, but it starts with {}", origin, in_quotes(signature));
  const std::string version = next(2);
  const int major = integer_at<std::uint8_t>(version, 0);
  const int minor = integer_at<std::uint8_t>(version, 1);
  if (major < 1 || major > 3 || minor != 0)
    fail<FormatError>("{}: expected .npy version 1.0, 2.0 or 3.0, got {}.{}", origin, major, minor);
  const std::int64_t length = integer_at<std::uint32_t>(next(major == 1 ? 2 : 4), 0);
  if (length > largest_header)
    fail<FormatError>("{}: expected a .npy header of at most {} bytes, got {}", origin, largest_header, length);

  header.stored = HeaderParser(origin, next(length)).parse();
  header.data_bytes = checked_byte_count(origin, header.stored);
  if (header.data_bytes > size - header.data_offset) {
    fail<FormatError>("{}: the file is cut off: {} of shape {} needs {} bytes, but there are {}", origin,
                      header.stored.dtype, header.stored.shape, header.data_bytes, size - header.data_offset);
  }
  return header;
}

NpyHeader read_npy_header(std::string_view origin, std::int64_t size, const Source& source, std::int64_t offset) {
  return read_npy_header(origin, size, [&](std::span<std::byte> bytes) {
    source.read(std::exchange(offset, offset + std::ssize(bytes)), bytes);
  });
}

Tensor read_npy(Source& source) {
  const NpyHeader header = read_npy_header(source.origin(), source.size(), source, 0);
  // NumPy can append arrays to a file, and loads the first. Any other trailing bytes mean that the shape is wrong.
  const std::int64_t end = header.data_offset + header.data_bytes;
  const std::int64_t spare = source.size() - end;
  if (spare > 0 && source.read_text(end, std::min(spare, std::ssize(npy_signature))) != npy_signature) {
    fail<FormatError>("{}: {} of shape {} needs {} bytes, but there are {} more", source.origin(), header.stored.dtype,
                      header.stored.shape, header.data_bytes, spare);
  }
  BatchReader reader(source);
  Tensor tensor = reader.add(header.stored, header.data_offset);
  reader.finish();
  return tensor;
}

void check_npy_dtype(const Tensor& tensor, std::string_view subject) {
  if (type_code(tensor.dtype()).empty()) {
    fail<DTypeError>("save: {} is {}, which NumPy's formats have no code for; save it as .safetensors", subject,
                     tensor.dtype());
  }
}

void write_npy(const Tensor& tensor, ByteWriter write) {
  const Tensor reversed = tensor.detach().t();
  const bool is_column_major = !tensor.is_contiguous() && reversed.is_contiguous();
  write(bytes_of(header_for(tensor, is_column_major)));
  write_elements(is_column_major ? reversed : tensor, write);
}

}  // namespace tenslet::detail
