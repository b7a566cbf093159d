#include "ops/op_rows.h"

namespace tenslet::testing {

std::vector<OpRow> optim_rows() { return {}; }

}  // namespace tenslet::testing
