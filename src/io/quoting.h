#pragma once

#include <string>
#include <string_view>

// Text from a file, which may hold any bytes.

namespace tenslet::detail {

bool is_utf8(std::string_view text);

/// Text that is safe in a terminal. A byte that is not UTF-8, or is below a space, becomes "\xNN". Any other character
/// that controls a terminal, or the direction or the lines of text, becomes "\uNNNN", as in JSON.
std::string escaped(std::string_view rest);

/// The same for a message, with the middle of a long text left out.
std::string legible(std::string_view text);

/// The same in single quotes.
std::string in_quotes(std::string_view words);

/// The text with its ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace tenslet::detail
