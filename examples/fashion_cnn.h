#pragma once

#include <tenslet/tenslet.h>

#include "fashion_mnist.h"

/// Two stages of convolution and a small classifier, for uint8 images of shape [count, 28, 28].
struct FashionCnn : tenslet::nn::Module {
  static tenslet::nn::Sequential stage(int inputs, int outputs) {
    using namespace tenslet::nn;
    return Sequential(Conv2d(inputs, outputs, 3, {.padding = 1, .bias = false}), BatchNorm2d(outputs), ReLU(),
                      MaxPool2d(2));
  }

  Module& features = add("features", tenslet::nn::Sequential(stage(1, 32), stage(32, 64), tenslet::nn::Flatten()));
  Module& hidden = add<tenslet::nn::Linear>("hidden", 64 * 7 * 7, 128);
  Module& output = add<tenslet::nn::Linear>("output", 128, 10);

  tenslet::Tensor forward(const tenslet::Tensor& images) override {
    return output(tenslet::relu(hidden(features(images.unsqueeze(1) / 255 - 0.286))));
  }

  /// The share of the images that it gets right. It is left in evaluation mode.
  double accuracy(const FashionMnist& data) {
    const tenslet::NoGrad no_grad;
    eval();
    double right = 0;
    for (const tenslet::TensorList& batch : tenslet::Batcher({data.images, data.labels}, {.batch_size = 100})) {
      right += tenslet::sum(tenslet::argmax(forward(batch[0]), 1) == batch[1]).item<double>();
    }
    return right / static_cast<double>(data.labels.size());
  }
};
