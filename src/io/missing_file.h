#pragma once

#include "tenslet/error.h"

namespace tenslet::detail {

/// The IoError for a path that leads nowhere, which Python has a class of its own for.
class MissingFileError : public IoError {
 public:
  using IoError::IoError;
};

}  // namespace tenslet::detail
