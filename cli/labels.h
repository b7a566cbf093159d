#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenslet::cli {

/// The names of classes, from a UTF-8 file with one on each line.
class Labels {
 public:
  Labels() = default;
  /// Throws FormatError if the file is not UTF-8.
  explicit Labels(const std::string& path);

  /// How many lines are not blank.
  std::int64_t count() const;
  /// One name per class, or an empty list if the count does not match. Blank lines count as classes only if there would
  /// be too few names without them.
  std::vector<std::string> for_classes(std::int64_t classes) const;

 private:
  std::vector<std::string> lines_;
};

}  // namespace tenslet::cli
