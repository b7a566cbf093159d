#include "ops/op_rows.h"

namespace tenslet::testing {

std::vector<OpRow> spatial_rows() { return {}; }

}  // namespace tenslet::testing
