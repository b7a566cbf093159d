#pragma once

#include <cstdint>

#include "tenslet/nn/losses.h"
#include "tenslet/nn/module.h"

// Losses as modules, which are called with two tensors: `loss(input, target)`. Their weights are buffers.

namespace tenslet::nn {

class MSELoss : public Module {
 public:
  explicit MSELoss(const functional::LossOptions& options = {}) : options_(options) {}

  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  functional::LossOptions options_;
};

class L1Loss : public Module {
 public:
  explicit L1Loss(const functional::LossOptions& options = {}) : options_(options) {}

  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  functional::LossOptions options_;
};

class HuberLoss : public Module {
 public:
  explicit HuberLoss(const functional::HuberLossOptions& options = {}) : options_(options) {}

  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  functional::HuberLossOptions options_;
};

class CrossEntropyLoss : public Module {
 public:
  explicit CrossEntropyLoss(const functional::CrossEntropyOptions& options = {});

  Tensor operator()(const Tensor& input, const Tensor& target) const;

  Tensor& weight;

 private:
  std::int64_t ignore_index_;
  Reduction reduction_;
  double label_smoothing_;
};

class NLLLoss : public Module {
 public:
  explicit NLLLoss(const functional::NllLossOptions& options = {});

  Tensor operator()(const Tensor& input, const Tensor& target) const;

  Tensor& weight;

 private:
  std::int64_t ignore_index_;
  Reduction reduction_;
};

class BCELoss : public Module {
 public:
  explicit BCELoss(const functional::BinaryCrossEntropyOptions& options = {});

  Tensor operator()(const Tensor& input, const Tensor& target) const;

  Tensor& weight;

 private:
  Reduction reduction_;
};

class BCEWithLogitsLoss : public Module {
 public:
  explicit BCEWithLogitsLoss(const functional::BinaryCrossEntropyWithLogitsOptions& options = {});

  Tensor operator()(const Tensor& input, const Tensor& target) const;

  Tensor& weight;
  Tensor& pos_weight;

 private:
  Reduction reduction_;
};

}  // namespace tenslet::nn
