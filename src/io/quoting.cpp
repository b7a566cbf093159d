#include "io/quoting.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/fail.h"

namespace tenslet::detail {
namespace {

/// How much of each end of a long text a message shows. Any ordinary path fits in two of these.
constexpr std::size_t shown_bytes = 160;

struct Character {
  char32_t code = 0;
  /// In bytes; 0 if they are not UTF-8.
  std::size_t length = 0;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > text.size()) return {};
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    const auto bits = static_cast<unsigned char>(byte);
    if ((bits & 0xC0U) != 0x80U) return {};
    code = (code << 6U) | (bits & 0x3FU);
  }
  constexpr std::array<char32_t, 5> least_for_length{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least_for_length[length] && code <= 0x10FFFF && !is_surrogate ? Character{code, length} : Character{};
}

/// DEL, the C1 controls, bidirectional marks, line separators and invisible characters. The joiners U+200C and U+200D
/// are allowed, since Persian, the Indic scripts and emoji need them.
bool is_control(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 8> ranges{{{0x7F, 0x9F},
                                                                 {0x61C, 0x61C},
                                                                 {0x200B, 0x200B},
                                                                 {0x200E, 0x200F},
                                                                 {0x2028, 0x202E},
                                                                 {0x2060, 0x206F},
                                                                 {0xFEFF, 0xFEFF},
                                                                 {0xFFF9, 0xFFFB}}};
  return std::ranges::any_of(ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

}  // namespace

std::string escaped(std::string_view rest) {
  std::string result;
  while (!rest.empty()) {
    const auto [code, length] = first_character(rest);
    if (length == 0 || code < 0x20) {
      result += text("\\x{:02x}", static_cast<unsigned>(static_cast<unsigned char>(rest[0])));
    } else if (is_control(code)) {
      result += text("\\u{:04x}", static_cast<unsigned>(code));
    } else {
      result += rest.substr(0, length);
    }
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_character(text).length;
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
