#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tenslet/shape.h"

// What the subcommands print: lines, tables and JSON.

namespace tenslet::cli {

using Row = std::vector<std::string>;

void print_line(std::string_view line = "");

/// Prints a message on standard error, with terminal control characters escaped.
void print_remark(std::string_view message);

/// Prints aligned columns. `alignments` has '<' or '>' for each.
void print_table(std::string_view alignments, const std::vector<Row>& rows, std::string_view indent = "");

std::string joined(const std::vector<std::string>& parts, std::string_view separator);

/// Such as "4.7 MB".
std::string format_bytes(double bytes);

/// A JSON value, as its text.
struct Json {
  /// Control characters become JSON escapes, and a byte that is not UTF-8 becomes text such as "\xff".
  static Json string(std::string_view words);
  static Json integer(std::int64_t number);
  /// null for an infinity or a NaN, which JSON lacks.
  static Json real(double number);
  static Json boolean(bool value) { return {value ? "true" : "false"}; }
  static Json shape(const Shape& extents);
  static Json array(const std::vector<Json>& items);

  using Members = std::vector<std::pair<std::string, Json>>;
  static Json object(const Members& members);

  std::string text = "null";
};

}  // namespace tenslet::cli
