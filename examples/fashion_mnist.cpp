#include "fashion_mnist.h"

#include <zlib.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace tl = tenslet;

namespace {

/// zlib passes a file that is not compressed through as it is.
std::vector<std::uint8_t> read_file(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw tl::IoError("cannot open " + path + "; install dataset-fashion-mnist, or pass --data DIR");
  std::vector<std::uint8_t> bytes;
  std::vector<std::uint8_t> piece(1 << 20);
  int count = 0;
  while ((count = gzread(file.get(), piece.data(), static_cast<unsigned>(piece.size()))) > 0) {
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  }
  int status = Z_OK;
  const char* const message = gzerror(file.get(), &status);
  if (status != Z_OK) throw tl::FormatError(message);
  return bytes;
}

/// An IDX file of bytes is 0, 0, 8, the rank, a big-endian 32-bit extent for each axis, and the elements.
tl::Tensor read_idx(const std::string& name, std::size_t rank) {
  const std::string path = std::filesystem::exists(name) ? name : name + ".gz";
  std::vector<std::uint8_t> bytes = read_file(path);
  const std::size_t header = 4 + 4 * rank;
  if (bytes.size() < header || bytes[0] != 0 || bytes[1] != 0 || bytes[2] != 8 || bytes[3] != rank) {
    throw tl::FormatError(path + ": not an IDX file of bytes with " + std::to_string(rank) + " axes");
  }
  tl::Shape shape;
  shape.resize(rank);
  for (std::size_t byte = 4; byte < header; ++byte) shape[byte / 4 - 1] = 256 * shape[byte / 4 - 1] + bytes[byte];
  try {
    return tl::tensor(std::move(bytes)).slice(0, header).view(shape);
  } catch (const tl::ShapeError&) {
    throw tl::FormatError(path + ": its length does not fit the shape in its header, " + tl::to_string(shape));
  }
}

}  // namespace

FashionMnist load_fashion_mnist(const std::filesystem::path& folder, const std::string& part) {
  FashionMnist data{read_idx(folder / (part + "-images-idx3-ubyte"), 3),
                    read_idx(folder / (part + "-labels-idx1-ubyte"), 1)};
  const std::int64_t count = data.labels.size();
  if (count == 0 || data.images.shape() != tl::Shape{count, 28, 28} || tl::max(data.labels).item<int>() > 9) {
    throw tl::FormatError((folder / part).string() + ": expected 28 x 28 pictures, each with a label from 0 to 9");
  }
  return data;
}
