#include "backends/gpu/runtime/source.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "base/dtype_dispatch.h"
#include "base/fail.h"
#include "base/fork_safe_mutex.h"
#include "base/immortal.h"

namespace tenslet::detail::gpu {
namespace {

constexpr std::array<std::string_view, dtype_count> value_types{"u8",  "u8",  "u16", "u32", "u64", "i8",  "i16", "i32",
                                                                "i64", "f32", "f32", "f32", "f64", "c64", "c128"};

constexpr std::array type_macro_suffixes{"",         "_IS_BOOL", "_IS_SIGNED", "_IS_FLOAT", "_IS_COMPLEX",
                                         "_BITS",    "_LOWEST",  "_HIGHEST",   "_WRAPPING", "_REAL",
                                         "_COMPLEX", "_STORED",  "_DECODE",    "_ENCODE"};

std::string lowest(DType dtype) {
  if (is_inexact(dtype)) return "(-INFINITY)";
  return is_signed_integer(dtype) ? text("(({})(-{}L - 1))", value_type(dtype), iinfo(dtype).max) : "0";
}

std::string highest(DType dtype) {
  if (is_inexact(dtype)) return "INFINITY";
  return dtype == DType::boolean ? "1" : text("(({}){}UL)", value_type(dtype), iinfo(dtype).max);
}

/// A float as an integer: it saturates, and NaN is 0. Both bounds are zero or powers of two, so they are exact.
std::string saturated(DType to, std::string_view value) {
  const int digits = iinfo(to).bits - (is_signed_integer(to) ? 1 : 0);
  const std::string least = is_signed_integer(to) ? text("-0x1p{}f", digits) : "0.0f";
  return text("({0} != {0} ? ({1})0 : {0} <= {2} ? ({1}){3} : {0} >= 0x1p{4}f ? {5} : ({1}){0})", value, value_type(to),
              least, lowest(to), digits, highest(to));
}

}  // namespace

std::string source_text(std::string_view file) {
  const auto found = std::ranges::find(source_files(), file, &SourceFile::name);
  if (found == source_files().end()) fail<DeviceError>("there is no kernel file {}", file);
  std::string source(found->text);
  constexpr std::string_view directive = "\n#include \"";
  for (std::size_t start = source.find(directive); start != std::string::npos; start = source.find(directive, start)) {
    const std::size_t name = start + directive.size();
    const std::size_t quote = source.find('"', name);
    source.replace(start + 1, quote - start, source_text(source.substr(name, quote - name)));
  }
  return source;
}

std::string source_with_kernel(std::string_view file, std::string_view kernel, std::string_view opening) {
  std::string source = source_text(file);
  const std::string wanted = text("KERNEL({}) {{", kernel);
  constexpr std::string_view any = "\nKERNEL(";
  constexpr std::string_view ending = "\n}\n";
  for (std::size_t start = source.find(any); start != std::string::npos; start = source.find(any, start)) {
    if (source.compare(++start, wanted.size(), wanted) == 0) {
      source.replace(start, wanted.size(), opening);
    } else {
      source.erase(start, source.find(ending, start) + ending.size() - start);
      --start;
    }
  }
  return source;
}

std::string_view stored_type(DType dtype) { return is_half_dtype(dtype) ? "u16" : value_type(dtype); }

std::string_view value_type(DType dtype) { return value_types[index_of(dtype)]; }

std::string decoded(DType dtype, std::string_view element) {
  if (dtype == DType::boolean) return text("((u8)(({}) != 0))", element);
  return is_half_dtype(dtype) ? text("decode_{}({})", dtype, element) : text("({})", element);
}

std::string encoded(DType dtype, std::string_view value) {
  return is_half_dtype(dtype) ? text("encode_{}({})", dtype, value) : text("({})", value);
}

std::string converted(DType from, DType to, std::string_view value) {
  if (from == to) return std::string(value);
  if (is_complex(from) && to == DType::boolean) return text("((u8)({0}.real != 0 || {0}.imag != 0))", value);
  if (is_complex(from))
    return text("make_{0}(({1}){2}.real, ({1}){2}.imag)", value_type(to), value_type(real_dtype(to)), value);
  if (is_complex(to)) return text("make_{}({}, 0)", value_type(to), converted(from, real_dtype(to), value));
  if (to == DType::boolean) return text("((u8)({} != 0))", value);
  if (is_integer(to) && is_floating(from)) return saturated(to, value);
  if (is_half_dtype(to) && from != DType::float32 && itemsize(from) > 2) {
    return text("odd_from_{}({})", is_floating(from) ? "f64" : is_signed_integer(from) ? "i64" : "u64", value);
  }
  return text("(({}){})", value_type(to), value);
}

std::string type_macros(std::string_view name, DType dtype) {
  const auto truth = [](bool is_true) { return std::string(is_true ? " 1" : " 0"); };
  const auto word = [](std::string_view value) { return text(" {}", value); };
  const std::array<std::string, type_macro_suffixes.size()> definitions{
      word(value_type(dtype)),
      truth(dtype == DType::boolean),
      truth(is_signed_integer(dtype)),
      truth(is_floating(dtype)),
      truth(is_complex(dtype)),
      text(" {}", 8 * itemsize(dtype)),
      word(lowest(dtype)),
      word(highest(dtype)),
      word(is_inexact(dtype)      ? value_type(dtype)
           : itemsize(dtype) == 8 ? "u64"
                                  : "u32"),
      word(value_type(real_dtype(dtype))),
      text(" make_{}", value_type(complex_dtype(dtype))),
      word(stored_type(dtype)),
      "(element) " + decoded(dtype, "element"),
      "(value) " + encoded(dtype, "value")};
  std::string source;
  for (std::size_t index = 0; index < definitions.size(); ++index)
    source += text("#define {}{}{}\n", name, type_macro_suffixes[index], definitions[index]);
  return source;
}

std::string without_type_macros(std::string_view name) {
  std::string source;
  for (const char* const suffix : type_macro_suffixes) source += text("#undef {}{}\n", name, suffix);
  return source;
}

const Code& intern(Code code) {
  struct Interned {
    ForkSafeMutex mutex;
    std::set<Code> all;
  };
  Interned& interned = immortal([] { return Interned(); });
  const std::lock_guard lock(interned.mutex);
  return *interned.all.insert(std::move(code)).first;
}

}  // namespace tenslet::detail::gpu
