#pragma once

#include <optional>

#include "layout/view_algebra.h"
#include "tenslet/op.h"

namespace tenslet::detail {

/// Whether an op is a built-in view that picks the same elements of its source, whatever that one's strides.
bool is_plain_view(const OpDef& op);

/// The layout that such a view has of any source; nothing for a reshape that no strides can express.
std::optional<ViewLayout> layout_of_view(const OpDef& op, const Attributes& attributes, const TensorSpec& source);

}  // namespace tenslet::detail
