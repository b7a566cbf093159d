#pragma once

#include <vector>

#include "io/source.h"
#include "io/zip_records.h"

namespace tenslet::detail::zip {

/// The members of an archive, in its order. Their data lies in the file and does not overlap, and each is no larger
/// than its data could inflate to.
std::vector<Member> read_directory(const Source& source);

}  // namespace tenslet::detail::zip
