#include "io/zip_directory.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "io/quoting.h"

namespace tenslet::detail::zip {
namespace {

constexpr std::uint16_t encrypted_flag = 1;

std::int64_t field16(std::string_view record, std::size_t offset) { return integer_at<std::uint16_t>(record, offset); }
std::int64_t field32(std::string_view record, std::size_t offset) { return integer_at<std::uint32_t>(record, offset); }

/// Clamped so that sums of a few fields cannot overflow. The limit still exceeds any real file's size.
std::int64_t field64(std::string_view record, std::size_t offset) {
  constexpr std::uint64_t limit = std::numeric_limits<std::int64_t>::max() / 4;
  return static_cast<std::int64_t>(std::min(integer_at<std::uint64_t>(record, offset), limit));
}

/// Splits the first bytes off a text, or as many as it has.
std::string_view take(std::string_view& rest, std::int64_t count) {
  const std::string_view first = rest.substr(0, static_cast<std::size_t>(count));
  rest.remove_prefix(first.size());
  return first;
}

[[noreturn]] void fail_damaged(const Source& source, std::string_view fault) {
  fail<FormatError>("{}: the zip archive is damaged: {}", source.origin(), fault);
}

struct Directory {
  std::int64_t count = 0;
  std::int64_t size = 0;
  std::int64_t offset = 0;
};

/// Searches backward for the end-of-central-directory record, which only the archive's comment may follow.
std::int64_t find_end_record(const Source& source) {
  const std::int64_t tail_bytes = std::min(source.size(), end_bytes + full16);
  const std::string tail = source.read_text(source.size() - tail_bytes, tail_bytes);
  for (std::int64_t position = tail_bytes - end_bytes; position >= 0; --position) {
    const std::string_view record = std::string_view(tail).substr(static_cast<std::size_t>(position));
    if (record.starts_with(end_signature) && end_bytes + field16(record, 20) <= std::ssize(record))
      return source.size() - std::ssize(record);
  }
  fail<FormatError>("{}: the file is cut off: it starts as a zip archive, but has no directory at its end",
                    source.origin());
}

Directory find_directory(const Source& source) {
  std::int64_t end = find_end_record(source);
  const std::string record = source.read_text(end, end_bytes);
  if (field16(record, 4) != 0 && field16(record, 4) != full16) fail_damaged(source, "it is one part of several");
  Directory directory{field16(record, 10), field32(record, 12), field32(record, 16)};

  const std::string locator = end >= locator_bytes ? source.read_text(end - locator_bytes, locator_bytes) : "";
  if (locator.starts_with(locator_signature)) {
    const std::int64_t offset = field64(locator, 8);
    const std::string record64 = offset + end64_bytes <= end ? source.read_text(offset, end64_bytes) : "";
    if (!record64.starts_with(end64_signature)) fail_damaged(source, text("no zip64 record is at offset {}", offset));
    directory = {field64(record64, 32), field64(record64, 40), field64(record64, 48)};
    end = offset;
  }
  if (directory.offset + directory.size != end) {
    fail_damaged(source, text("expected its directory to end at offset {}, but it claims {} bytes from {}", end,
                              directory.size, directory.offset));
  }
  return directory;
}

void read_extra_fields(const Source& source, std::string_view extra, Member& member) {
  while (!extra.empty()) {
    const std::string_view heading = take(extra, 4);
    std::string_view values = take(extra, field16(heading, 2));
    if (field16(heading, 0) != zip64_field) continue;
    for (std::int64_t* const value : {&member.size, &member.compressed_size, &member.header_offset}) {
      if (*value != full32) continue;
      if (values.size() < 8) fail_damaged(source, text("the zip64 field of {} is too short", in_quotes(member.name)));
      *value = field64(take(values, 8), 0);
    }
  }
}

Member read_entry(const Source& source, std::string_view& rest) {
  const std::string_view record = take(rest, directory_bytes);
  if (std::ssize(record) < directory_bytes || !record.starts_with(directory_signature) ||
      field16(record, 28) + field16(record, 30) + field16(record, 32) > std::ssize(rest)) {
    fail_damaged(source, "its directory holds something other than whole entries");
  }
  const std::int64_t method = field16(record, 10);
  Member member{.name = std::string(take(rest, field16(record, 28))),
                .is_deflated = method == deflate_method,
                .checksum = integer_at<std::uint32_t>(record, 16),
                .size = field32(record, 24),
                .compressed_size = field32(record, 20),
                .header_offset = field32(record, 42)};
  read_extra_fields(source, take(rest, field16(record, 30)), member);
  take(rest, field16(record, 32));

  if ((field16(record, 8) & encrypted_flag) != 0)
    fail<FormatError>("{}: member {} is encrypted", source.origin(), in_quotes(member.name));
  if (method != stored_method && method != deflate_method) {
    fail<FormatError>("{}: expected member {} to be stored or deflated, got compression method {}", source.origin(),
                      in_quotes(member.name), method);
  }
  if (member.is_deflated ? member.size / greatest_inflation > member.compressed_size
                         : member.size != member.compressed_size) {
    fail_damaged(source, text("member {} claims {} bytes, which its {} cannot hold", in_quotes(member.name),
                              member.size, member.compressed_size));
  }
  return member;
}

/// Finds a member's data offset. It takes nothing else from the local header, whose sizes may be missing.
void find_data(const Source& source, const Directory& directory, Member& member) {
  const std::int64_t length = local_bytes + std::ssize(member.name);
  const std::string header =
      member.header_offset + length <= directory.offset ? source.read_text(member.header_offset, length) : "";
  if (!header.starts_with(local_signature) || field16(header, 26) != std::ssize(member.name) ||
      !header.ends_with(member.name)) {
    fail_damaged(source, text("member {} is not at offset {}", in_quotes(member.name), member.header_offset));
  }
  member.data_offset = member.header_offset + length + field16(header, 28);
}

/// Rejects overlapping members, with which a zip bomb could claim any amount of memory.
void check_apart(const Source& source, const Directory& directory, const std::vector<Member>& members) {
  std::vector<const Member*> last_first;
  last_first.reserve(members.size());
  for (const Member& member : members) last_first.push_back(&member);
  std::ranges::sort(last_first, std::greater(), &Member::header_offset);
  std::int64_t limit = directory.offset;
  for (const Member* const member : last_first) {
    if (member->data_offset + member->compressed_size > limit)
      fail_damaged(source, text("member {} overlaps what follows it", in_quotes(member->name)));
    limit = member->header_offset;
  }
}

}  // namespace

std::vector<Member> read_directory(const Source& source) {
  const Directory directory = find_directory(source);
  const std::string entries = source.read_text(directory.offset, directory.size);
  std::vector<Member> members;
  for (std::string_view rest = entries; !rest.empty();)
    find_data(source, directory, members.emplace_back(read_entry(source, rest)));
  if (std::ssize(members) != directory.count)
    fail_damaged(source, text("expected {} members, but its directory lists {}", directory.count, members.size()));
  check_apart(source, directory, members);
  return members;
}

}  // namespace tenslet::detail::zip
