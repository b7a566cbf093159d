#pragma once

#include <vector>

#include "io/source.h"
#include "io/zip_records.h"

namespace tenslet::detail::zip {

/// Reads the central directory, in order. It checks that the members' data lies within the file and does not overlap,
/// and that no member claims a size that its data could not inflate to.
std::vector<Member> read_directory(const Source& source);

}  // namespace tenslet::detail::zip
