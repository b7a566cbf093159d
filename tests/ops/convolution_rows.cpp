#include "ops/op_rows.h"

namespace tenslet::testing {

std::vector<OpRow> convolution_rows() { return {}; }

}  // namespace tenslet::testing
