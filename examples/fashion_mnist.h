#pragma once

#include <tenslet/tenslet.h>

#include <filesystem>
#include <string>

/// Fashion-MNIST, by Zalando Research: 28 x 28 grey pictures of ten kinds of clothing.
struct FashionMnist {
  /// uint8, of shape [count, 28, 28].
  tenslet::Tensor images;
  /// uint8, of shape [count].
  tenslet::Tensor labels;

  FashionMnist to(tenslet::Device device) const { return {images.to(device), labels.to(device)}; }
};

/// Where Debian's dataset-fashion-mnist puts the files.
inline constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist";

/// Reads the part named "train" or "t10k" from a folder of IDX files, gzipped or not. Throws IoError or FormatError.
FashionMnist load_fashion_mnist(const std::filesystem::path& folder, const std::string& part);
