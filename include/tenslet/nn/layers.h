#pragma once

// The layers, with PyTorch's names, arguments, defaults, initialisation and keys. Each calls the function of
// `nn::functional` that it is named for, whose contract it shares. A parameter that a layer lacks is an undefined
// tensor. A constructor throws ArgumentError or ShapeError for a bad option, and DTypeError unless `dtype` is floating.

#include "tenslet/nn/layers/activations.h"
#include "tenslet/nn/layers/containers.h"
#include "tenslet/nn/layers/convolution.h"
#include "tenslet/nn/layers/dense.h"
#include "tenslet/nn/layers/losses.h"
#include "tenslet/nn/layers/normalization.h"
#include "tenslet/nn/layers/spatial.h"
#include "tenslet/nn/module.h"
