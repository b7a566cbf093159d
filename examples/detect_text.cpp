// Draws a box around each line of text in a picture, with a PP-OCR detector in ONNX's or Paddle's format.

#include <stb_image_write.h>
#include <tenslet/model.h>
#include <tenslet/tenslet.h>

#include <algorithm>

#include "command_line.h"
#include "media/picture.h"

namespace tl = tenslet;
namespace functional = tenslet::nn::functional;
using tl::Slice;

namespace {

/// The far sides are not part of it.
struct Box {
  std::int64_t left, top, right, bottom;
};

/// The detector takes blue first, values from -1 to 1, and sides that are multiples of 32. It works best up to 1280.
tl::Tensor prepare(const tl::Tensor& picture) {
  const double shrink = std::min(1.0, 1280.0 / static_cast<double>(std::max(picture.size(0), picture.size(1))));
  const auto side = [&](int axis) {
    return 32 * std::max<std::int64_t>(std::llround(static_cast<double>(picture.size(axis)) * shrink / 32), 1);
  };
  const tl::Tensor planes = picture.flip(2).permute({2, 0, 1}).unsqueeze(0);
  const tl::Tensor resized = functional::interpolate(
      planes, {.size = tl::nn::Extents{side(0), side(1)}, .mode = tl::nn::Interpolation::bilinear, .antialias = true});
  return resized / 127.5 - 1;
}

/// Gives each true pixel the position of the last one that it is connected to. A pixel takes the greatest label around
/// it, and then the label of the pixel which that one names, so labels cross a long line in a few rounds.
tl::Tensor label_regions(const tl::Tensor& mask) {
  tl::Tensor labels = tl::arange(mask.size()).reshape(mask.shape()) * mask;
  while (true) {
    tl::Tensor nearby = tl::pad(labels, {{1, 1}, {1, 1}});
    for (const int axis : {0, 1}) nearby = tl::max(nearby.sliding_window(axis, 3), -1);
    const tl::Tensor next = tl::take((nearby * mask).flatten(), nearby) * mask;
    if (tl::all(next == labels).item<bool>()) return labels;
    labels = next;
  }
}

/// The boxes in a map of the chance that each pixel is text, scaled to the picture.
std::vector<Box> find_boxes(const tl::Tensor& chances, const tl::Tensor& picture) {
  const tl::Tensor mask = chances > 0.3;
  const tl::TensorList places = tl::nonzero(mask);
  const tl::Tensor labels = label_regions(mask)(mask);
  const tl::Tensor text_chances = chances(mask);
  const auto scaled = [&](double position, int axis) {
    const double factor = static_cast<double>(picture.size(axis)) / static_cast<double>(chances.size(axis));
    return std::clamp<std::int64_t>(std::llround(position * factor), 0, picture.size(axis));
  };

  std::vector<Box> boxes;
  for (const tl::Tensor& label : tl::unstack(tl::unique_values(labels))) {
    const tl::Tensor inside = labels == label;
    const auto top = tl::min(places[0](inside)).item<double>();
    const auto left = tl::min(places[1](inside)).item<double>();
    const double height = tl::max(places[0](inside)).item<double>() + 1 - top;
    const double width = tl::max(places[1](inside)).item<double>() + 1 - left;
    if (std::min(height, width) < 3 || tl::mean(text_chances(inside)).item<double>() < 0.6) continue;
    // The detector marks only the core of a line, which lacks a margin in proportion to its area over its perimeter.
    const double margin = 1.6 * height * width / (2 * (height + width));
    boxes.push_back({scaled(left - margin, 1), scaled(top - margin, 0), scaled(left + width + margin, 1),
                     scaled(top + height + margin, 0)});
  }
  return boxes;
}

void draw(const tl::Tensor& picture, const Box& box) {
  const tl::Tensor red = tl::tensor<std::uint8_t>({255, 0, 0});
  const tl::Tensor area = picture(Slice{box.top, box.bottom}, Slice{box.left, box.right});
  for (const int axis : {0, 1}) {
    area.slice(axis, 0, 2).assign(red);
    area.slice(axis, -2).assign(red);
  }
}

}  // namespace

int main(int count, char** arguments) {
  std::string detector;
  std::string input;
  std::string output;
  CLI::App command("Prints the left, top, right and bottom of each line of text in a picture.", "detect_text");
  command.add_option("detector", detector, "ocr_detector.onnx, or ocr_detector.pdmodel")->required();
  command.add_option("picture", input, "A PNG, JPEG, WebP, BMP or GIF file")->required();
  command.add_option("output", output, "A PNG file for the picture with its boxes")->required();
  return run_command(command, count, arguments, [&] {
    const tl::Model model = tl::Model::load(detector);
    const tl::Tensor picture = tl::cli::read_picture(input).pixels;
    const tl::Tensor chances = model.run({{"x", prepare(picture)}}).begin()->second(0, 0);
    tl::Tensor drawing = tl::empty(picture.shape(), tl::DType::uint8);
    drawing.assign(tl::round(picture).astype(tl::DType::uint8));
    for (const Box& box : find_boxes(chances, picture)) {
      std::cout << box.left << ' ' << box.top << ' ' << box.right << ' ' << box.bottom << '\n';
      draw(drawing, box);
    }
    const auto height = static_cast<int>(picture.size(0));
    const auto width = static_cast<int>(picture.size(1));
    if (stbi_write_png(output.c_str(), width, height, 3, drawing.data(), 0) == 0)
      throw tl::IoError(output + ": cannot write the picture");
  });
}
