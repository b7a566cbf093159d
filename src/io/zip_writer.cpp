#include "io/zip_writer.h"

#include <algorithm>
#include <optional>

#include "io/zip_streams.h"

namespace tenslet::detail::zip {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

/// Version 4.5 brought zip64. The high byte of the maker's version says that the attributes are Unix's.
constexpr uint16_t needed_version = 45;
constexpr uint16_t maker_version = 0x300U | needed_version;
constexpr uint32_t readable_file = 0100644U << 16U;
constexpr uint16_t utf8_flag = 0x800;
/// 1 January 1980, the earliest date that the format has.
constexpr uint16_t earliest_date = 0x21;
/// The extra field that holds an alignment, and then padding.
constexpr uint16_t alignment_field = 0xD935;

/// The fields that a local header and a directory entry have in common, up to the checksum.
void append_description(std::string& record, const Member& member) {
  append_integer<uint16_t>(record, needed_version);
  append_integer<uint16_t>(record, utf8_flag);
  append_integer<uint16_t>(record, member.is_deflated ? deflate_method : stored_method);
  append_integer<uint16_t>(record, 0);  // The time.
  append_integer<uint16_t>(record, earliest_date);
  append_integer<uint32_t>(record, member.checksum);
}

std::string extra_field(uint16_t kind, const std::string& values) {
  std::string field;
  append_integer<uint16_t>(field, kind);
  append_integer<uint16_t>(field, values.size());
  return field + values;
}

std::string directory_entry(const Member& member) {
  std::string large_values;
  for (const std::int64_t value : {member.size, member.compressed_size, member.header_offset}) {
    if (value >= full32) append_integer<uint64_t>(large_values, value);
  }
  const std::string extra = large_values.empty() ? "" : extra_field(zip64_field, large_values);

  std::string record(directory_signature);
  append_integer<uint16_t>(record, maker_version);
  append_description(record, member);
  append_integer<uint32_t>(record, std::min(member.compressed_size, full32));
  append_integer<uint32_t>(record, std::min(member.size, full32));
  append_integer<uint16_t>(record, member.name.size());
  append_integer<uint16_t>(record, extra.size());
  record.append(6, '\0');  // The comment's length, the disk and the internal attributes.
  append_integer<uint32_t>(record, readable_file);
  append_integer<uint32_t>(record, std::min(member.header_offset, full32));
  return record + member.name + extra;
}

std::string end_records(std::int64_t count, std::int64_t size, std::int64_t offset) {
  std::string records;
  if (count >= full16 || size >= full32 || offset >= full32) {
    records += end64_signature;
    append_integer<uint64_t>(records, end64_bytes - 12);  // What follows this field.
    append_integer<uint16_t>(records, maker_version);
    append_integer<uint16_t>(records, needed_version);
    records.append(8, '\0');  // This disk, and the directory's.
    for (const std::int64_t value : {count, count, size, offset}) append_integer<uint64_t>(records, value);

    records += locator_signature;
    records.append(4, '\0');  // The disk of the record above.
    append_integer<uint64_t>(records, offset + size);
    append_integer<uint32_t>(records, 1);  // The number of disks.
  }
  records += end_signature;
  records.append(4, '\0');  // This disk, and the directory's.
  for (const std::int64_t value : {count, count}) append_integer<uint16_t>(records, std::min(value, full16));
  for (const std::int64_t value : {size, offset}) append_integer<uint32_t>(records, std::min(value, full32));
  append_integer<uint16_t>(records, 0);  // The comment's length.
  return records;
}

}  // namespace

/// It always has zip64 sizes, as NumPy's does, so that its length is fixed before the sizes are known.
std::string Writer::local_header(const Member& member) const {
  std::string sizes;
  append_integer<uint64_t>(sizes, member.size);
  append_integer<uint64_t>(sizes, member.compressed_size);
  std::string extra = extra_field(zip64_field, sizes);
  if (!member.is_deflated) {
    std::string padding;
    append_integer<uint16_t>(padding, alignment_);
    const std::size_t end = static_cast<std::size_t>(member.header_offset + local_bytes) + member.name.size() +
                            extra.size() + extra_field(alignment_field, padding).size();
    extra += extra_field(alignment_field, padding.append(-end % alignment_, '\0'));
  }

  std::string record(local_signature);
  append_description(record, member);
  append_integer<uint32_t>(record, full32);
  append_integer<uint32_t>(record, full32);
  append_integer<uint16_t>(record, member.name.size());
  append_integer<uint16_t>(record, extra.size());
  return record + member.name + extra;
}

void Writer::add(std::string name, bool deflate, FunctionRef<void(ByteWriter)> produce) {
  Member member{.name = std::move(name), .is_deflated = deflate, .header_offset = file_.size()};
  file_.append(bytes_of(local_header(member)));
  member.data_offset = file_.size();

  std::optional<Deflater> deflater;
  if (deflate) deflater.emplace(file_);
  produce([&](Bytes bytes) {
    member.size += std::ssize(bytes);
    member.checksum = extend_checksum(member.checksum, bytes);
    return deflater ? deflater->write(bytes) : file_.append(bytes);
  });
  if (deflater) deflater->finish();

  member.compressed_size = file_.size() - member.data_offset;
  file_.overwrite(member.header_offset, bytes_of(local_header(member)));
  members_.push_back(std::move(member));
}

void Writer::finish() {
  std::string directory;
  for (const Member& member : members_) directory += directory_entry(member);
  file_.append(bytes_of(directory + end_records(std::ssize(members_), std::ssize(directory), file_.size())));
}

}  // namespace tenslet::detail::zip
