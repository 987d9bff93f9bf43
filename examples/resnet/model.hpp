// ResNet-10: four stages of one basic block each (He et al., 2015).
#pragma once

#include <torch/torch.h>

inline torch::nn::Sequential convolution(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride) {
  return torch::nn::Sequential(
      torch::nn::Conv2d(torch::nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false)),
      torch::nn::BatchNorm2d(out));
}

struct Block : torch::nn::Module {
  Block(std::int64_t in, std::int64_t out, std::int64_t stride)
      : first(register_module("first", convolution(in, out, 3, stride))),
        second(register_module("second", convolution(out, out, 3, 1))) {
    if (in != out || stride != 1) shortcut = register_module("shortcut", convolution(in, out, 1, stride));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return torch::relu(second->forward(torch::relu(first->forward(x))) + (shortcut ? shortcut->forward(x) : x));
  }

  torch::nn::Sequential first;
  torch::nn::Sequential second;
  torch::nn::Sequential shortcut{nullptr};
};

inline torch::nn::Sequential resnet(std::int64_t classes, std::int64_t width) {
  torch::nn::Sequential model = convolution(3, width, 3, 2);
  model->push_back(torch::nn::ReLU());
  model->push_back(std::make_shared<Block>(width, width, 1));
  for (int stage = 1; stage < 4; ++stage, width *= 2) model->push_back(std::make_shared<Block>(width, 2 * width, 2));
  model->push_back(torch::nn::AdaptiveAvgPool2d(1));
  model->push_back(torch::nn::Flatten());
  model->push_back(torch::nn::Linear(width, classes));
  return model;
}
