#include "io/quoting.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/fail.h"

namespace tenslet::detail {
namespace {

/// How much of each end of a long text a message shows. Any ordinary path fits in two of these.
constexpr std::size_t shown_bytes = 160;

/// The length of the character that the text starts with, or 0 if that is not UTF-8.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    const auto bits = static_cast<unsigned char>(byte);
    if ((bits & 0xC0U) != 0x80U) return 0;
    code = (code << 6U) | (bits & 0x3FU);
  }
  constexpr std::array<char32_t, 5> least_for_length{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least_for_length[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

std::string escaped(std::string_view rest) {
  std::string result;
  while (!rest.empty()) {
    const std::size_t length = character_length(rest);
    const auto lead = static_cast<unsigned char>(rest[0]);
    if (length == 0 || lead < 0x20 || lead == 0x7F) {
      result += text("\\x{:02x}", static_cast<unsigned>(lead));
    } else {
      result += rest.substr(0, length);
    }
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string legible(std::string_view text) {
  if (text.size() <= 2 * shown_bytes) return escaped(text);
  return escaped(text.substr(0, shown_bytes)) + "..." + escaped(text.substr(text.size() - shown_bytes));
}

std::string in_quotes(std::string_view words) { return text("'{}'", legible(words)); }

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

}  // namespace tenslet::detail
