#pragma once

#include <string>
#include <vector>

#include "io/elements.h"
#include "io/source.h"
#include "io/zip_records.h"
#include "tenslet/tensor_dict.h"

// NumPy's format for named arrays: a zip archive of .npy files.

namespace tenslet::detail {

struct NpzMember {
  /// The array's name, without ".npy".
  std::string name;
  zip::Member stored;
};

std::vector<NpzMember> npz_members(const Source& source);

/// Each throws FormatError for a member that is not an array that Tenslet reads.
StoredTensor read_npz_header(const Source& source, const zip::Member& member);
Tensor read_npz_member(Source& source, const zip::Member& member);

TensorDict read_npz(Source& source);

/// Throws if the format cannot hold a tensor's name or dtype.
void check_npz_entries(const TensorDict& tensors);

void write_npz(StagedFile& file, const TensorDict& tensors, bool compress);

}  // namespace tenslet::detail
