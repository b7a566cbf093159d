#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fail.h"
#include "tenslet/kernel_call.h"
#include "tenslet/optim_attributes.h"

namespace tenslet::detail {

/// A step's attributes, with the rate and the step number read from the last inputs where the call has them there.
template <class Settings>
Settings with_step_inputs(const KernelCall& call) {
  Settings attributes = call.attributes<Settings>();
  std::size_t next = call.input_count() - attributes.inputs.count();
  const auto read_next = [&] {
    const RawTensor& input = call.input(next++);
    return Scalar::load(input.dtype, input.data);
  };
  if (attributes.inputs.lr) attributes.lr = read_next().template as<double>();
  if (attributes.inputs.step) {
    const auto step = read_next().template as<std::int64_t>();
    if (step < 1) fail<ArgumentError>("{}: expected a step of at least 1, got {}", Settings::op, step);
    attributes.set_step(step);
  }
  return attributes;
}

}  // namespace tenslet::detail
