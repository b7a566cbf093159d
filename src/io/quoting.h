#pragma once

#include <string>
#include <string_view>

// Makes untrusted text from a file safe to print.

namespace tenslet::detail {

bool is_utf8(std::string_view text);

/// Escapes text for a terminal. Invalid UTF-8 and ASCII control bytes become "\xNN". Other control characters,
/// bidirectional marks and line separators become "\uNNNN", as in JSON.
std::string escaped(std::string_view rest);

/// The same for a message, with the middle of a long text left out.
std::string legible(std::string_view text);

/// The same in single quotes.
std::string in_quotes(std::string_view words);

/// The text with its ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace tenslet::detail
