#pragma once

// Layers, and the functions behind them.

// IWYU pragma: begin_exports
#include "tenslet/nn/attention.h"
#include "tenslet/nn/clip_grad.h"
#include "tenslet/nn/convolution.h"
#include "tenslet/nn/dense.h"
#include "tenslet/nn/init.h"
#include "tenslet/nn/layers.h"
#include "tenslet/nn/losses.h"
#include "tenslet/nn/normalization.h"
#include "tenslet/nn/pooling.h"
#include "tenslet/nn/recurrent.h"
#include "tenslet/nn/resampling.h"
#include "tenslet/nn/transformer.h"
// IWYU pragma: end_exports

namespace tenslet::nn {

/// Adds the ops of the layers and the optimizers, and their kernels, to the global registry, once. Each family does so
/// on first use, so this is needed only to list or replace its kernels before that. Any thread may call it.
void register_ops();

}  // namespace tenslet::nn
