#include "ops/op_rows.h"

namespace tenslet::testing {

std::vector<OpRow> dense_rows() { return {}; }

}  // namespace tenslet::testing
