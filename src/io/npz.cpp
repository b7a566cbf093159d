#include "io/npz.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "io/batch_reader.h"
#include "io/npy.h"
#include "io/quoting.h"
#include "io/zip_directory.h"
#include "io/zip_streams.h"
#include "io/zip_writer.h"

namespace tenslet::detail {
namespace {

constexpr std::string_view member_suffix = ".npy";

void check_fills(std::string_view origin, const NpyHeader& header, const zip::Member& member) {
  if (header.data_offset + header.data_bytes != member.size) {
    fail<FormatError>("{}: {} of shape {} needs {} bytes, but there are {}", origin, header.stored.dtype,
                      header.stored.shape, header.data_bytes, member.size - header.data_offset);
  }
}

std::string origin_of(const Source& source, const zip::Member& member) {
  return text("{}, member {}", source.origin(), in_quotes(member.name));
}

/// A member that is being read into a tensor.
struct Array {
  const zip::Member* member;
  std::string origin;
  Tensor* tensor;
  std::uint32_t checksum = 0;
};

void add_stored(BatchReader& reader, Array& array) {
  const zip::Member& member = *array.member;
  std::int64_t offset = member.data_offset;
  const NpyHeader header = read_npy_header(array.origin, member.size, [&](std::span<std::byte> bytes) {
    reader.source().read(std::exchange(offset, offset + std::ssize(bytes)), bytes);
    array.checksum = zip::extend_checksum(array.checksum, bytes);
  });
  check_fills(array.origin, header, member);
  *array.tensor = reader.add(header.stored, offset, &array.checksum);
}

Tensor read_deflated(std::string_view origin, const Source& source, const zip::Member& member) {
  zip::Inflater inflater(origin, source, member);
  const auto read = [&](std::span<std::byte> bytes) { inflater.read(bytes); };
  const NpyHeader header = read_npy_header(origin, member.size, read);
  check_fills(origin, header, member);
  Tensor tensor = read_elements(header.stored, read);
  inflater.finish();
  return tensor;
}

void read_arrays(Source& source, std::vector<Array>& arrays) {
  BatchReader reader(source);
  std::vector<const Array*> deflated;
  for (Array& array : arrays) {
    if (array.member->is_deflated) {
      deflated.push_back(&array);
    } else {
      add_stored(reader, array);
    }
  }
  reader.finish();
  for (const Array& array : arrays) {
    if (!array.member->is_deflated) zip::check_checksum(array.origin, *array.member, array.checksum);
  }
  // A deflate stream must be read sequentially, so the parallelism is across members.
  parallel_for(std::ssize(deflated), 1, [&](std::int64_t begin, std::int64_t end) {
    for (const Array* const array : std::span(deflated.begin() + begin, deflated.begin() + end))
      *array->tensor = read_deflated(array->origin, source, *array->member);
  });
}

}  // namespace

StoredTensor read_npz_header(const Source& source, const zip::Member& member) {
  const std::string origin = origin_of(source, member);
  if (!member.is_deflated) return read_npy_header(origin, member.size, source, member.data_offset).stored;
  zip::Inflater inflater(origin, source, member);
  return read_npy_header(origin, member.size, [&](std::span<std::byte> bytes) { inflater.read(bytes); }).stored;
}

Tensor read_npz_member(Source& source, const zip::Member& member) {
  Tensor tensor;
  std::vector<Array> arrays{{&member, origin_of(source, member), &tensor}};
  read_arrays(source, arrays);
  return tensor;
}

std::vector<NpzMember> npz_members(const Source& source) {
  const std::vector<zip::Member> members = zip::read_directory(source);
  if (std::ranges::any_of(members, [](const zip::Member& member) { return member.name.ends_with("/data.pkl"); })) {
    fail<FormatError>("{}: it is a PyTorch checkpoint, which is a pickle and could run code; convert it to safetensors",
                      source.origin());
  }
  std::vector<NpzMember> named;
  std::unordered_set<std::string> names;
  for (const zip::Member& member : members) {
    // Skip the entries that archivers add for folders.
    if (member.name.ends_with('/') && member.size == 0) continue;
    std::string name = member.name;
    if (name.ends_with(member_suffix)) name.resize(name.size() - member_suffix.size());
    if (!is_utf8(name)) fail<FormatError>("{}: expected names in UTF-8, got {}", source.origin(), in_quotes(name));
    if (!names.insert(name).second) fail<FormatError>("{}: it has the name {} twice", source.origin(), in_quotes(name));
    named.push_back({std::move(name), member});
  }
  return named;
}

TensorDict read_npz(Source& source) {
  const std::vector<NpzMember> members = npz_members(source);
  TensorDict tensors;
  std::vector<Array> arrays;
  arrays.reserve(members.size());
  for (const auto& [name, stored] : members) arrays.push_back({&stored, origin_of(source, stored), &tensors[name]});
  read_arrays(source, arrays);
  return tensors;
}

void check_npz_entries(const TensorDict& tensors) {
  constexpr std::size_t longest_name = zip::full16 - member_suffix.size();
  for (const auto& [name, tensor] : tensors) {
    check_npy_dtype(tensor, in_quotes(name));
    if (name.size() > longest_name || name.find('\0') != std::string::npos) {
      fail<ArgumentError>("save: expected a name of at most {} bytes with no null character, got {}", longest_name,
                          in_quotes(name));
    }
  }
}

void write_npz(StagedFile& file, const TensorDict& tensors, bool compress) {
  zip::Writer archive(file, npy_alignment);
  for (const TensorDict::value_type& entry : tensors) {
    archive.add(entry.first + std::string(member_suffix), compress,
                [&](ByteWriter write) { write_npy(entry.second, write); });
  }
  archive.finish();
}

}  // namespace tenslet::detail
