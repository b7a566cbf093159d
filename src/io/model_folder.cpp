#include "io/model_folder.h"

#include <map>
#include <set>

#include "base/fail.h"
#include "io/quoting.h"

namespace tenslet::detail {

Path model_file(std::string_view op, const Path& path) {
  check_path(op, path);
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return path;
  const std::string origin = text("{}: {}", op, in_quotes(path.native()));

  std::map<std::string, std::set<Path>> by_extension;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    const Path name = entry->path().filename();
    // Skip hidden files: archives made on macOS add a "._name" AppleDouble file for each real one.
    if (!name.native().starts_with('.')) by_extension[lower_case(name.extension().native())].insert(name);
  }
  if (error) fail<IoError>("{}: cannot list the directory: {}", origin, error.message());

  for (const char* const extension : {".pdmodel", ".onnx"}) {
    const std::set<Path>& names = by_extension[extension];
    if (names.size() == 1) return path / *names.begin();
    if (names.empty()) continue;
    fail<IoError>("{}: the directory holds {} models, such as {} and {}; give the path of one", origin, names.size(),
                  in_quotes(names.begin()->native()), in_quotes(names.rbegin()->native()));
  }
  // Paddle 3 stores its program as JSON. Return that, since the error from reading it tells the user what to do.
  for (Path name : by_extension[".pdiparams"]) {
    if (by_extension[".json"].contains(name.replace_extension(".json"))) return path / name;
  }
  fail<IoError>("{}: it is a directory that holds no .pdmodel or .onnx file", origin);
}

}  // namespace tenslet::detail
