#include "ops/op_rows.h"

namespace tenslet::testing {

std::vector<OpRow> normalization_rows() { return {}; }

}  // namespace tenslet::testing
