// Puts a new head on a pretrained backbone, trains both on Fashion-MNIST, and writes them as one ONNX file.

#include <tenslet/export.h>
#include <tenslet/model.h>
#include <tenslet/tenslet.h>

#include "command_line.h"
#include "fashion_mnist.h"

namespace tl = tenslet;
namespace functional = tenslet::nn::functional;

namespace {

struct Settings {
  std::string backbone;
  std::string output;
  /// The last pool of PP-OCR's classifier of text direction, which is a MobileNetV3.
  std::string features = "pool2d_10.tmp_0";
  std::string folder = fashion_mnist_folder;
  std::string device = "cpu";
  std::int64_t images = 60000;
  int epochs = 1;
};

/// Of shape [count, 1, 28, 28], from 0 to 1.
tl::Tensor to_pictures(const tl::Tensor& images) { return images.unsqueeze(1) / 255; }

/// A row for each picture, which is made into what the backbone knows: larger, in colour, and from -1 to 1.
tl::Tensor features_of(const tl::Model& backbone, const tl::Tensor& pictures) {
  const tl::Tensor large = functional::interpolate(2 * pictures - 1, {.scale_factor = 2});
  const tl::TensorDict outputs = backbone.run({{backbone.input_names()[0], tl::concat({large, large, large}, 1)}});
  return outputs.at(backbone.output_names()[0]).reshape({pictures.size(0), -1});
}

void fine_tune(const Settings& settings) {
  const tl::Device device(settings.device);
  const FashionMnist training = load_fashion_mnist(settings.folder, "train").to(device);
  const FashionMnist test = load_fashion_mnist(settings.folder, "t10k").to(device);
  tl::manual_seed(0);
  tl::Model backbone = tl::Model::load(settings.backbone, {.device = device}).with_outputs({settings.features});
  const tl::Tensor example = to_pictures(test.images.slice(0, 0, 2));
  tl::nn::Linear head(features_of(backbone, example).size(1), 10);
  head.to(device);

  tl::Batcher batcher({training.images.slice(0, 0, settings.images), training.labels.slice(0, 0, settings.images)},
                      {.batch_size = 32});
  tl::TensorList parameters = backbone.parameters();
  for (const tl::Tensor& parameter : head.parameters()) parameters.push_back(parameter);
  tl::optim::AdamW optimizer(parameters);
  tl::optim::lr_scheduler::OneCycleLR schedule(optimizer,
                                               {.max_lr = 3e-3, .total_steps = settings.epochs * batcher.size()});

  backbone.train();
  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    tl::Tensor total_loss = tl::zeros({}, tl::DType::float32, device);
    for (const tl::TensorList& batch : batcher) {
      const tl::Tensor loss = functional::cross_entropy(head(features_of(backbone, to_pictures(batch[0]))), batch[1]);
      optimizer.zero_grad();
      loss.backward();
      tl::nn::utils::clip_grad_norm_(parameters, 1.0);
      optimizer.step();
      schedule.step();
      total_loss += loss.detach();
    }
    std::printf("epoch %d of %d: loss %.4f\n", epoch, settings.epochs,
                total_loss.item<double>() / static_cast<double>(batcher.size()));
    std::fflush(stdout);
  }
  backbone.eval();

  tl::export_onnx([&](const tl::TensorList& inputs) { return tl::TensorList{head(features_of(backbone, inputs[0]))}; },
                  {example}, settings.output,
                  {.input_names = {"pictures"},
                   .output_names = {"scores"},
                   .dynamic_batch = true,
                   .parameters = backbone.named_parameters()});

  // The accuracy is that of the file.
  const tl::Model exported = tl::Model::load(settings.output, {.device = device});
  double right = 0;
  for (const tl::TensorList& batch : tl::Batcher({test.images, test.labels}, {.batch_size = 50})) {
    const tl::Tensor scores = exported.run({{"pictures", to_pictures(batch[0])}}).at("scores");
    right += tl::sum(tl::argmax(scores, 1) == batch[1]).item<double>();
  }
  std::printf("test accuracy: %.4f\n", right / static_cast<double>(test.labels.size()));
}

}  // namespace

int main(int count, char** arguments) {
  Settings settings;
  CLI::App command("Fine-tunes a pretrained backbone on Fashion-MNIST, and exports it.", "fine_tune");
  command.option_defaults()->always_capture_default();
  command.add_option("backbone", settings.backbone, "An ONNX or Paddle model that takes 56 x 56 pictures")->required();
  command.add_option("output", settings.output, "The ONNX file to write")->required();
  command.add_option("--features", settings.features, "The backbone's value that the new head reads");
  command.add_option("--data", settings.folder, "The folder with the four IDX files");
  command.add_option("--device", settings.device, "Where to train, such as cuda or opencl:1");
  command.add_option("--images", settings.images, "How many of the training set to use")->check(CLI::PositiveNumber);
  command.add_option("--epochs", settings.epochs, "Passes over those")->check(CLI::PositiveNumber);
  return run_command(command, count, arguments, [&] { fine_tune(settings); });
}
