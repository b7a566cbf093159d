#pragma once

#include <string>
#include <string_view>

// Text from a file, which may hold any bytes.

namespace tenslet::detail {

bool is_utf8(std::string_view text);

/// Text that is safe in a message: control characters and bytes that are not UTF-8 are escaped, and the middle of a
/// long text is left out.
std::string legible(std::string_view text);

/// The same in single quotes.
std::string in_quotes(std::string_view words);

/// The text with its ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace tenslet::detail
