#pragma once

#include <optional>

#include "layout/view_algebra.h"
#include "tenslet/op.h"

namespace tenslet::detail {

/// Whether an op is a built-in view whose choice of elements does not depend on its source's strides.
bool is_plain_view(const OpDef& op);

/// Applies such a view to any source layout. Returns nothing for a reshape that would need a copy.
std::optional<ViewLayout> layout_of_view(const OpDef& op, const Attributes& attributes, const TensorSpec& source);

}  // namespace tenslet::detail
