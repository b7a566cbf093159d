#pragma once

#include <cstdint>
#include <tuple>

#include "tenslet/modes.h"

// The attributes of the sorting and searching ops, as op_attributes.h has those of the others.

namespace tenslet {

/// For "sort" and "argsort".
struct SortAttributes {
  std::int64_t axis = -1;
  bool descending = false;

  auto fields() const { return std::tie(axis, descending); }
};

/// For "top_k", whose only output is the indices.
struct TopKAttributes {
  std::int64_t k = 1;
  std::int64_t axis = -1;
  bool largest = true;

  auto fields() const { return std::tie(k, axis, largest); }
};

/// For "searchsorted".
struct SearchAttributes {
  Side side = Side::left;

  auto fields() const { return std::tie(side); }
};

}  // namespace tenslet
