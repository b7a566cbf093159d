#pragma once

#include "tenslet/error.h"

namespace tenslet::detail {

/// The IoError for a path that does not exist. Python raises it as FileNotFoundError.
class MissingFileError : public IoError {
 public:
  using IoError::IoError;
};

}  // namespace tenslet::detail
