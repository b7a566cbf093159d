#pragma once

// The whole public interface.

// IWYU pragma: begin_exports
#include "tenslet/attributes.h"
#include "tenslet/autograd.h"
#include "tenslet/binary.h"
#include "tenslet/creation.h"
#include "tenslet/dtype.h"
#include "tenslet/error.h"
#include "tenslet/index.h"
#include "tenslet/indexing.h"
#include "tenslet/kernel_call.h"
#include "tenslet/manipulation.h"
#include "tenslet/matmul.h"
#include "tenslet/op.h"
#include "tenslet/op_attributes.h"
#include "tenslet/random.h"
#include "tenslet/reduction.h"
#include "tenslet/registry.h"
#include "tenslet/runtime.h"
#include "tenslet/scalar.h"
#include "tenslet/shape.h"
#include "tenslet/tensor.h"
#include "tenslet/unary.h"
#include "tenslet/view.h"
// IWYU pragma: end_exports
