#include "backends/cpu/generate/philox.h"

#include <tuple>

#include "base/uniform_bounds.h"

namespace tenslet::detail {

UniformRange::UniformRange(const RandomAttributes& attributes)
    : low_(attributes.first.as<double>()), width_(attributes.second.as<double>() - low_) {
  std::tie(least_, greatest_) = uniform_bounds(attributes.dtype, low_, attributes.second.as<double>());
}

}  // namespace tenslet::detail
