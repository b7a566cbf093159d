#include "tenslet/nn.h"

#include "ops/nn/convolution.h"
#include "ops/nn/dense.h"
#include "ops/nn/normalization.h"
#include "ops/nn/spatial.h"
#include "ops/optimizer_steps.h"

void tenslet::nn::register_ops() {
  using namespace detail;
  for (const auto add :
       {register_convolution, register_dense, register_normalization, register_spatial, register_optim})
    add();
}
