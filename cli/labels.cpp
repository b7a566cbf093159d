#include "labels.h"

#include <algorithm>

#include "base/fail.h"
#include "io/quoting.h"
#include "io/source.h"

namespace tenslet::cli {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

}  // namespace

Labels::Labels(const std::string& path) {
  const detail::Source source("--labels", path, false);
  const std::string contents = source.read_text(0, source.size());
  std::string_view rest = contents;
  if (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    // A null byte suggests UTF-16, whose ASCII text would otherwise pass as UTF-8.
    if (!detail::is_utf8(line) || line.find('\0') != std::string_view::npos)
      detail::fail<FormatError>("{}: line {} is not UTF-8; save the file as UTF-8", source.origin(), lines_.size() + 1);
    lines_.emplace_back(trimmed(line));
    rest.remove_prefix(line.size());
    if (!rest.empty()) rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
}

std::int64_t Labels::count() const { return std::ssize(lines_) - std::ranges::count(lines_, ""); }

std::vector<std::string> Labels::for_classes(std::int64_t classes) const {
  std::vector<std::string> names = lines_;
  if (count() == classes) std::erase(names, "");
  while (!names.empty() && names.back().empty()) names.pop_back();
  return std::ssize(names) == classes ? names : std::vector<std::string>();
}

}  // namespace tenslet::cli
