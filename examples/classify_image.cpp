// Classifies an image with ResNet-18, from weights with PyTorch's names, such as those of timm/resnet18.a1_in1k.

#include <tenslet/tenslet.h>

#include "command_line.h"
#include "media/picture.h"

namespace tl = tenslet;
namespace nn = tenslet::nn;

namespace {

nn::Conv2d convolution(int inputs, int outputs, int size, int stride) {
  return {inputs, outputs, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

struct Block : nn::Module {
  Block(int inputs, int outputs, int stride)
      : conv1(add("conv1", convolution(inputs, outputs, 3, stride))),
        bn1(add<nn::BatchNorm2d>("bn1", outputs)),
        conv2(add("conv2", convolution(outputs, outputs, 3, 1))),
        bn2(add<nn::BatchNorm2d>("bn2", outputs)),
        downsample(add("downsample", stride == 1 ? nn::Sequential()
                                                 : nn::Sequential(convolution(inputs, outputs, 1, stride),
                                                                  nn::BatchNorm2d(outputs)))) {}

  tl::Tensor forward(const tl::Tensor& x) override {
    return tl::relu(bn2(conv2(tl::relu(bn1(conv1(x))))) + downsample(x));
  }

  Module &conv1, &bn1, &conv2, &bn2, &downsample;
};

struct ResNet18 : nn::Module {
  Module& conv1 = add("conv1", convolution(3, 64, 7, 2));
  Module& bn1 = add<nn::BatchNorm2d>("bn1", 64);
  Module& layer1 = add("layer1", nn::Sequential(Block(64, 64, 1), Block(64, 64, 1)));
  Module& layer2 = add("layer2", nn::Sequential(Block(64, 128, 2), Block(128, 128, 1)));
  Module& layer3 = add("layer3", nn::Sequential(Block(128, 256, 2), Block(256, 256, 1)));
  Module& layer4 = add("layer4", nn::Sequential(Block(256, 512, 2), Block(512, 512, 1)));
  Module& fc = add<nn::Linear>("fc", 512, 1000);

  tl::Tensor forward(const tl::Tensor& x) override {
    const tl::Tensor stem = nn::functional::max_pool2d(tl::relu(bn1(conv1(x))), 3, {.stride = 2, .padding = 1});
    return fc(tl::mean(layer4(layer3(layer2(layer1(stem)))), {2, 3}));
  }
};

/// The middle of an image as a batch of one, 224 x 224, normalised as ImageNet's were.
tl::Tensor read_image(const std::string& path) {
  const tl::Tensor pixels = tl::cli::read_picture(path).pixels;
  const std::int64_t height = pixels.size(0);
  const std::int64_t width = pixels.size(1);
  const std::int64_t side = std::max<std::int64_t>(std::min(width, height) * 95 / 100, 1);
  const tl::Tensor middle =
      pixels(tl::Slice{(height - side) / 2, (height + side) / 2}, tl::Slice{(width - side) / 2, (width + side) / 2});
  const tl::Tensor resized = nn::functional::interpolate(
      middle.permute({2, 0, 1}).unsqueeze(0), {.size = 224, .mode = nn::Interpolation::bicubic, .antialias = true});
  return (resized / 255 - tl::tensor({0.485F, 0.456F, 0.406F}, {3, 1, 1})) /
         tl::tensor({0.229F, 0.224F, 0.225F}, {3, 1, 1});
}

}  // namespace

int main(int count, char** arguments) {
  std::string weights;
  std::string image;
  std::string output;
  CLI::App command("Prints an image's five likeliest ImageNet classes, by number.", "classify_image");
  command.add_option("weights", weights, "ResNet-18's model.safetensors")->required();
  command.add_option("image", image, "A PNG, JPEG, WebP, BMP or GIF file")->required();
  command.add_option("--save", output, "A .npz file for the network's input and logits");
  return run_command(command, count, arguments, [&] {
    const tl::NoGrad no_grad;
    ResNet18 network;
    network.load_state_dict(tl::load(weights));
    const tl::Tensor input = read_image(image);
    const tl::Tensor logits = network.eval()(input)(0);
    const auto [chances, classes] = tl::top_k(tl::softmax(logits), 5);
    for (int place = 0; place < 5; ++place)
      std::printf("class %3d: %.3f\n", classes(place).item<int>(), chances(place).item<double>());
    if (!output.empty()) tl::save(output, {{"input", input}, {"logits", logits}});
  });
}
