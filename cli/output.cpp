#include "output.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/fail.h"
#include "io/json.h"
#include "io/quoting.h"

namespace tenslet::cli {

void print_line(std::string_view line) {
  // A failure is noticed when the stream is flushed.
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stdout));
  static_cast<void>(std::fputc('\n', stdout));
}

void print_remark(std::string_view message) {
  static_cast<void>(std::fputs(detail::text("tenslet: {}\n", detail::escaped(message)).c_str(), stderr));
}

void print_table(std::string_view alignments, const std::vector<Row>& rows, std::string_view indent) {
  std::vector<std::size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const Row& row : rows) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += alignments[column] == '>' ? padding + row[column] : row[column] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(line);
  }
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string whole;
  for (const std::string& part : parts) whole.append(&part == parts.data() ? "" : separator).append(part);
  return whole;
}

std::string format_bytes(double bytes) {
  if (bytes >= 1e9) return detail::text("{:.1f} GB", bytes / 1e9);
  if (bytes >= 1e6) return detail::text("{:.1f} MB", bytes / 1e6);
  if (bytes >= 1e3) return detail::text("{:.1f} kB", bytes / 1e3);
  return detail::text("{:.0f} B", bytes);
}

Json Json::string(std::string_view words) {
  const std::string plain = detail::json_string(detail::is_utf8(words) ? words : detail::escaped(words));
  return {detail::escaped(plain)};
}

Json Json::integer(std::int64_t number) { return {std::to_string(number)}; }

Json Json::real(double number) { return std::isfinite(number) ? Json{detail::text("{}", number)} : Json{}; }

Json Json::shape(const Shape& extents) { return {to_string(extents)}; }

Json Json::array(const std::vector<Json>& items) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const Json& item : items) parts.push_back(item.text);
  return {detail::text("[{}]", joined(parts, ", "))};
}

Json Json::object(const Members& members) {
  std::vector<std::string> parts;
  parts.reserve(members.size());
  for (const auto& [key, value] : members) parts.push_back(detail::text("{}: {}", string(key).text, value.text));
  return {detail::text("{{{}}}", joined(parts, ", "))};
}

}  // namespace tenslet::cli
