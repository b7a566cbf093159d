// The reference readers and writers are met in tests/python. These run the same code under the sanitizers.

#include <fcntl.h>
#include <tenslet/files.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>

#include "support/checks.h"
#include "support/layouts.h"

namespace {
bool has_hard_links = true;
}

/// Takes the place of the system's call, to stand for a file system that lacks it.
extern "C" int link(const char* from, const char* to) noexcept {
  if (has_hard_links) return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
  errno = EPERM;
  return -1;
}

namespace tenslet::testing {
namespace {

using Path = std::filesystem::path;
using FileBytes = std::vector<std::byte>;

class Files : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(std::filesystem::create_directory(folder)); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::ptrdiff_t file_count() const { return std::distance(std::filesystem::directory_iterator(folder), {}); }

  const Path folder = Path(::testing::TempDir()) / ("tenslet-" + std::to_string(std::random_device()()));
};

FileBytes read_file(const Path& path) {
  FileBytes bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

std::vector<std::string> names_of(const TensorDict& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

AssertionResult same_tensors(const TensorDict& actual, const TensorDict& expected) {
  if (names_of(actual) != names_of(expected)) return AssertionFailure() << "the names differ";
  for (const auto& [name, tensor] : expected) {
    if (AssertionResult same = agrees(actual.at(name), tensor); !same) return same << " in " << name;
  }
  return AssertionSuccess();
}

TensorDict small_tensors() {
  return {{"weight", make({1, 2, 3, 4, 5, 6}, {2, 3}).t()},
          {"mask", make({1, 0, 1}, {3}, DType::boolean)},
          {"step", full({}, 7)},
          {"none", zeros({0, 3})}};
}

TEST(TensorDict, KeepsTheOrderOfInsertion) {
  TensorDict tensors{{"z", make({1})}, {"a", make({2})}};
  tensors["m"] = tensors["z"];
  tensors["z"] = make({3});
  EXPECT_EQ(names_of(tensors), (std::vector<std::string>{"z", "a", "m"}));
  EXPECT_TRUE(tensors.erase("z"));
  EXPECT_FALSE(tensors.erase("z"));
  EXPECT_TRUE(same_tensors(tensors, {{"a", make({2})}, {"m", make({1})}}));
  EXPECT_ERROR(ArgumentError, "'z'", tensors.at("z"));
  EXPECT_ERROR(ArgumentError, "'a' twice", TensorDict{{"a", make({1})}, {"a", make({2})}});
}

TEST_F(Files, KeepEveryDTypeAndLayout) {
  std::mt19937_64 random(1);
  TensorDict for_numpy;
  TensorDict for_safetensors;
  for (const DType dtype : all_dtypes) {
    for (const Layout layout : all_layouts) {
      for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{5}, Shape{3, 2, 7}}) {
        const Tensor x = random_tensor(shape, dtype, layout, {}, random);
        if (dtype != DType::bfloat16) for_numpy[std::to_string(random())] = x;
        if (dtype != DType::complex128) for_safetensors[std::to_string(random())] = x;
      }
    }
  }
  for (const bool compress : {false, true}) {
    save(folder / "a.npz", for_numpy, {.compress = compress});
    EXPECT_TRUE(same_tensors(load(folder / "a.npz"), for_numpy));
  }
  save(folder / "a.safetensors", for_safetensors);
  EXPECT_TRUE(same_tensors(load(folder / "a.safetensors"), for_safetensors));
  EXPECT_TRUE(same_tensors(load(read_file(folder / "a.safetensors")), for_safetensors));
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Files, SayWhetherTheyHoldOneTensor) {
  save(folder / "a.npy", leaf({1, 2}));
  save(folder / "a.npz", leaf({1, 2}));
  const Tensor single = load(folder / "a.npy");
  const TensorDict named = load(folder / "a.npz");
  EXPECT_TRUE(holds(single, {2}, {1, 2}));
  EXPECT_TRUE(holds(named.at("arr_0"), {2}, {1, 2}));
  EXPECT_ERROR(FormatError, "a.npy': expected tensors with names", load(folder / "a.npy").tensors());
  EXPECT_ERROR(FormatError, "a.npz': expected a single tensor", load(folder / "a.npz").tensor());
}

TEST_F(Files, RefuseWhatOnlyCppCanPass) {
  EXPECT_ERROR(ArgumentError, "'a', got an undefined", save(folder / "a.npz", {{"a", Tensor()}}));
  EXPECT_ERROR(ArgumentError, "\\xff", save(folder / "a.safetensors", {{"\xff", make({1})}}));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, OutliveASaveOverThem) {
  const Path path = folder / "a.safetensors";
  const Tensor values = arange(3 << 20, DType::int32).view({3, -1}).t();
  save(path, {{"x", values}, {"none", zeros({0})}});
  Tensor mapped = load(path, {.mmap = true}).tensors().at("x");
  const Tensor read = load(path).tensors().at("x");
  save(path, {{"x", mapped.flip()}});
  mapped += 1;
  EXPECT_TRUE(all(read == values).item<bool>());
  EXPECT_TRUE(all(mapped == values + 1).item<bool>());
  EXPECT_TRUE(all(load(path).tensors().at("x") == values.flip()).item<bool>());
}

TEST_F(Files, AreReadIntoMemory) {
  const Tensor values = arange(2 << 20, DType::int32);
  save(folder / "a.npy", values);
  const Tensor loaded = load(folder / "a.npy");
  std::filesystem::resize_file(folder / "a.npy", 0);
  EXPECT_TRUE(all(loaded == values).item<bool>());
}

TEST_F(Files, AreShardedWithoutHardLinks) {
  const Path path = folder / "model.safetensors";
  const TensorDict tensors{{"large", arange(300'000)}, {"small", make({1})}};
  has_hard_links = false;
  for (int round = 0; round < 2; ++round) save(path, tensors, {.max_shard_bytes = 1});
  has_hard_links = true;
  EXPECT_TRUE(same_tensors(load(path), tensors));
  EXPECT_EQ(file_count(), 3);
}

TEST(TensorDict, ErasesWithoutMovingTheRestAndIsCopiedApart) {
  TensorDict tensors{{"a", make({1})}, {"b", make({2})}, {"c", make({3})}, {"d", make({4})}};
  const TensorDict copy = tensors;
  const std::array handles{&tensors["a"], &tensors["d"]};
  EXPECT_TRUE(tensors.erase("b") && tensors.erase("c") && !tensors.erase("b"));
  EXPECT_EQ(handles, (std::array{&tensors["a"], &tensors["d"]}));
  tensors["b"] = make({5});
  EXPECT_EQ(names_of(tensors), (std::vector<std::string>{"a", "d", "b"}));
  tensors = copy;
  EXPECT_EQ(tensors.at("b").item<int>(), 2);
}

TEST_F(Files, AreShardedAndReplaced) {
  const Path path = folder / "model.safetensors";
  const Metadata metadata{{"epoch", "3"}};
  for (const std::int64_t limit : {11, 11, 1000}) {
    save(path, small_tensors(), {.metadata = metadata, .max_shard_bytes = limit});
    EXPECT_TRUE(same_tensors(load(path), small_tensors()));
    EXPECT_EQ(load_metadata(path), metadata);
    EXPECT_EQ(file_count(), limit == 11 ? 3 : 2);
  }
  save(path, small_tensors());
  EXPECT_EQ(file_count(), 1);
}

/// Every prefix is refused. Changed bytes are refused or read, and with a checksum they are never read wrongly.
void sweep(const FileBytes& whole, const TensorDict* checked) {
  for (auto end = whole.begin(); end != whole.end(); ++end)
    EXPECT_ERROR(FormatError, "cut off", load(FileBytes(whole.begin(), end))) << end - whole.begin();

  std::mt19937_64 random(2);
  for (std::size_t round = 0; round < 4 * whole.size(); ++round) {
    FileBytes damaged = whole;
    std::byte& byte = damaged[round / 4];
    const auto digit = static_cast<std::byte>('0' + random() % 10);
    const auto bit = static_cast<std::byte>(1U << random() % 8);
    byte = std::array{byte ^ bit, digit, std::byte{0}, std::byte{0xFF}}[round % 4];
    try {
      const FileContents contents = load(damaged);
      const TensorDict tensors = contents.is_tensor() ? TensorDict{{"", contents.tensor()}} : contents.tensors();
      for (const auto& [name, tensor] : tensors) EXPECT_LE(elements(tensor).size(), whole.size());
      EXPECT_TRUE(checked == nullptr || same_tensors(tensors, *checked)) << round / 4;
    } catch (const FormatError& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("load: the bytes in memory")) << error.what();
    }
  }
}

TEST_F(Files, SurviveDamage) {
  const TensorDict tensors = small_tensors();
  save(folder / "a.npy", tensors.at("weight"));
  sweep(read_file(folder / "a.npy"), nullptr);
  save(folder / "a.safetensors", tensors, {.metadata = {{"key", "value"}}});
  sweep(read_file(folder / "a.safetensors"), nullptr);
  for (const bool compress : {false, true}) {
    save(folder / "a.npz", tensors, {.compress = compress});
    sweep(read_file(folder / "a.npz"), &tensors);
  }
}

}  // namespace
}  // namespace tenslet::testing
