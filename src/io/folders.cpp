#include "io/folders.h"

#include <algorithm>

namespace tenslet::detail {
namespace {

bool lies_in(const Path& path, const Path& folder) { return std::ranges::mismatch(folder, path).in1 == folder.end(); }

}  // namespace

std::optional<Path> find_beside(const Path& file, const Path& name) {
  const Path relative = name.lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") return std::nullopt;
  const Path folder = resolved(file.has_parent_path() ? file.parent_path() : ".");
  Path path = folder / relative;
  const Path target = resolved(path);
  if (lies_in(target, folder) || lies_in(target, resolved(file).parent_path())) return path;
  return std::nullopt;
}

}  // namespace tenslet::detail
