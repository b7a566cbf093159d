#pragma once

#include "ops/binary_table.h"
#include "ops/elementwise.h"
#include "tenslet/op.h"

namespace tenslet::detail {

/// A binary op with the Typing that its plain-number operands follow.
struct BinaryOp {
  OpDef definition;
  Typing typing;

  /// The operands as the op's inputs. It sets `attributes` if the call needs any.
  TensorList inputs(Operand& x1, Operand& x2, Attributes& attributes) const;
};

#define TENSLET_DECLARE(name, ...) extern const BinaryOp name##_op;
TENSLET_BINARY_OPS(TENSLET_DECLARE)
#undef TENSLET_DECLARE

}  // namespace tenslet::detail
