#include "tenslet/checkpoint.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_map>

#include "base/fail.h"
#include "io/file_format.h"
#include "io/quoting.h"
#include "io/safetensors.h"
#include "io/shards.h"
#include "optim/state_archive.h"
#include "optim/undo.h"

namespace tenslet {
namespace {

using namespace detail;

constexpr std::string_view reserved_prefix = "tenslet_";
constexpr const char* checkpoint_version_key = "tenslet_checkpoint_version";
constexpr const char* checkpoint_parts_key = "tenslet_checkpoint_parts";
constexpr std::string_view checkpoint_version = "1";
constexpr const char* default_generator_part = "default_generator";

Generator archive_generator(StateArchive& archive, const Generator& generator) {
  std::uint64_t seed = generator.seed();
  std::uint64_t draws = generator.draws();
  archive.field("seed", seed);
  archive.field("draws", draws);
  return Generator(seed, draws);
}

Generator read_generator(const TensorDict& state) {
  StateArchive archive(state);
  const Generator generator = archive_generator(archive, Generator(0));
  archive.finish("Generator");
  return generator;
}

std::set<std::string> checked_names(std::string_view op, const std::vector<CheckpointPart>& parts) {
  std::set<std::string> names;
  for (const CheckpointPart& part : parts) {
    if (part.name.empty() || part.name.find_first_of(".,") != std::string::npos) {
      fail<ArgumentError>("{}: expected a part's name to have letters, and no dot or comma, got {}", op,
                          in_quotes(part.name));
    }
    if (!names.insert(part.name).second)
      fail<ArgumentError>("{}: expected distinct names, got {} twice", op, in_quotes(part.name));
  }
  return names;
}

void check_encoding(const std::string& words) {
  if (!is_utf8(words))
    fail<ArgumentError>("save_checkpoint: expected names and metadata in UTF-8, got {}", in_quotes(words));
}

/// The names of a file's parts. Throws FormatError unless it is a checkpoint that this release reads.
std::set<std::string> stored_parts(const std::string& origin, const Metadata& metadata) {
  const auto version = metadata.find(checkpoint_version_key);
  if (version == metadata.end()) {
    fail<FormatError>("{}: it is not a checkpoint, since its metadata lacks '{}'; read weights with load", origin,
                      checkpoint_version_key);
  }
  if (version->second != checkpoint_version) {
    fail<FormatError>("{}: expected checkpoint version {}, got version {}, which needs a newer Tenslet", origin,
                      checkpoint_version, legible(version->second));
  }
  const auto parts = metadata.find(checkpoint_parts_key);
  if (parts == metadata.end()) fail<FormatError>("{}: its metadata lacks '{}'", origin, checkpoint_parts_key);

  std::set<std::string> names;
  const std::string& list = parts->second;
  for (std::size_t begin = 0, end = 0; begin < list.size(); begin = end + 1) {
    end = std::min(list.find(',', begin), list.size());
    names.insert(list.substr(begin, end - begin));
  }
  return names;
}

/// The state of each part, in the order of `parts`.
std::vector<TensorDict> read_states(Source& source, const SafetensorsHeader& header,
                                    const std::vector<CheckpointPart>& parts) {
  std::vector<TensorDict> states(parts.size());
  std::unordered_map<std::string_view, TensorDict*> by_name;
  for (std::size_t index = 0; index < parts.size(); ++index) by_name[parts[index].name] = &states[index];
  BatchReader reader(source);
  for (const SafetensorsEntry& entry : header.entries) {
    const std::size_t dot = entry.name.find('.');
    const auto found = by_name.find(std::string_view(entry.name).substr(0, dot));
    if (dot != std::string::npos && found != by_name.end())
      (*found->second)[entry.name.substr(dot + 1)] = add_safetensors_entry(reader, entry);
  }
  reader.finish();
  return states;
}

}  // namespace

CheckpointPart::CheckpointPart(std::string part_name, Generator& generator)
    : name(std::move(part_name)),
      state_dict([&generator] {
        StateArchive archive;
        archive_generator(archive, generator);
        return std::move(archive).written();
      }),
      check_state_dict(read_generator),
      load_state_dict(UndoableLoader{[&generator](const TensorDict& state, UndoLog& log) {
        log.emplace_back([&generator, before = generator] { generator = before; });
        generator = read_generator(state);
      }}) {}

void save_checkpoint(const Path& path, const std::vector<CheckpointPart>& parts, const CheckpointOptions& options) {
  check_path("save_checkpoint", path);
  std::vector<CheckpointPart> saved = parts;
  if (!checked_names("save_checkpoint", parts).contains(default_generator_part))
    saved.emplace_back(default_generator_part, default_generator());

  Metadata metadata = options.metadata;
  for (const auto& [key, value] : metadata) {
    check_encoding(key);
    check_encoding(value);
    if (key.starts_with(reserved_prefix)) {
      fail<ArgumentError>("save_checkpoint: expected keys of metadata that do not start with '{}', got {}",
                          reserved_prefix, in_quotes(key));
    }
  }
  metadata.emplace(checkpoint_version_key, checkpoint_version);

  TensorDict tensors;
  std::string& names = metadata[checkpoint_parts_key];
  for (const CheckpointPart& part : saved) {
    check_encoding(part.name);
    names.append(names.empty() ? "" : ",").append(part.name);
    for (const auto& [own_key, tensor] : part.state_dict()) {
      const std::string key = part.name + "." + own_key;
      check_encoding(key);
      if (!tensor.defined())
        fail<ArgumentError>("save_checkpoint: expected a tensor for {}, got an undefined one", in_quotes(key));
      tensors[key] = tensor.detach();
    }
  }
  check_safetensors_entries(tensors);

  write_unsharded(path, tensors, metadata);
}

Metadata load_checkpoint(const Path& path, const std::vector<CheckpointPart>& parts) {
  check_path("load_checkpoint", path);
  const std::set<std::string> wanted = checked_names("load_checkpoint", parts);
  // One open file serves the header and the tensors, so a concurrent save cannot mix two checkpoints.
  Source source("load_checkpoint", path, false);
  if (recognise_format(source) != FileFormat::safetensors)
    fail<FormatError>("{}: it is not a checkpoint, which is one safetensors file", source.origin());
  SafetensorsHeader header = read_safetensors_header(source);
  const std::set<std::string> stored = stored_parts(source.origin(), header.metadata);

  std::vector<CheckpointPart> loaded = parts;
  std::vector<std::string> left_out;
  std::ranges::set_difference(stored, wanted, std::back_inserter(left_out));
  if (left_out.size() == 1 && left_out[0] == default_generator_part)
    loaded.emplace_back(default_generator_part, default_generator());

  std::vector<TensorDict> states = read_states(source, header, loaded);
  std::string problems;
  for (std::size_t index = 0; index < loaded.size(); ++index) {
    const CheckpointPart& part = loaded[index];
    if (!stored.contains(part.name)) {
      problems += text("\npart {} is missing: the file has {}", in_quotes(part.name),
                       in_quotes(header.metadata[checkpoint_parts_key]));
      continue;
    }
    try {
      part.check_state_dict(states[index]);
    } catch (const Error& error) {
      problems += text("\npart {}: {}", in_quotes(part.name), error.what());
    }
  }
  if (!problems.empty())
    fail<ArgumentError>("{}: it does not fit, so nothing was loaded:{}", source.origin(), problems);

  load_all_or_none(loaded, std::move(states));
  std::erase_if(header.metadata, [](const auto& entry) { return entry.first.starts_with(reserved_prefix); });
  return std::move(header.metadata);
}

}  // namespace tenslet
