#pragma once

#include <memory>

#include "base/fail.h"
#include "bindings.h"
#include "tenslet/nn/module.h"

namespace tenslet::python {

/// The C++ half of a `tenslet.nn.Module`. One class stands for every layer, which keeps the bindings small.
struct NativeModule {
  std::shared_ptr<nn::Module> module;

  template <class Layer>
  Layer& as() const {
    auto* const layer = dynamic_cast<Layer*>(module.get());
    if (layer == nullptr) detail::fail<ArgumentError>("forward: the module is not the layer that this method is for");
    return *layer;
  }
};

/// Binds a static method that makes each layer, and the calls that take more than one tensor.
void bind_layers(nb::class_<NativeModule>& native);

}  // namespace tenslet::python
