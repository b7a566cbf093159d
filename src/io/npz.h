#pragma once

#include "io/source.h"
#include "tenslet/tensor_dict.h"

// NumPy's format for named arrays: a zip archive of .npy files.

namespace tenslet::detail {

TensorDict read_npz(Source& source);

/// Throws if the format cannot hold a tensor's name or dtype.
void check_npz_entries(const TensorDict& tensors);

void write_npz(StagedFile& file, const TensorDict& tensors, bool compress);

}  // namespace tenslet::detail
