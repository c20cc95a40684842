// Greedy decoding whose key/value cache never leaves the device.
//
//   upflow-generate MODEL DEVICE COUNT TOKEN...
//
// The model takes new tokens [1, T] and then the cache. It gives the last token's logits and then the grown cache.

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "upflow/upflow.hpp"

namespace {

uf::Tensor Tokens(const std::vector<int64_t>& tokens) {
  return uf::Tensor::From({1, static_cast<int64_t>(tokens.size())}, tokens);
}

uf::Tensor EmptyCache(const uf_port_info& port, const uf::Device& device) {
  uf::Dims dims(port.dims, port.dims + std::max<int64_t>(port.rank, 0));
  std::ranges::replace(dims, -1, 0);
  return uf::Tensor::Zeros(port.dtype, dims, device);
}

void Generate(const uf::Device& device, const uf::Model& model, const std::vector<int64_t>& prompt, int count) {
  uf::Tensors values = {Tokens(prompt)};
  for (size_t i = 1; i < model.input_count(); ++i) values.push_back(EmptyCache(model.Input(i), device));
  for (int step = 0; step < count; ++step) {
    values = model.Run(values, {.flags = UF_RUN_KEEP_ON_DEVICE});
    const std::vector<float> logits = values[0].Download<float>();
    const int64_t next = std::ranges::max_element(logits) - logits.begin();
    std::printf("%s\n", std::to_string(next).c_str());
    values[0] = Tokens({next});
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) {
    std::fprintf(stderr, "usage: upflow-generate MODEL DEVICE COUNT TOKEN...\n");
    return 2;
  }
  try {
    std::vector<int64_t> prompt(argc - 4);
    std::transform(argv + 4, argv + argc, prompt.begin(), [](const char* word) { return std::stoll(word); });
    const uf::Device device = uf::Device::Open(uf::Runtime::Create(), argv[2]);
    Generate(device, uf::Model::Load(device, argv[1]), prompt, std::stoi(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "upflow-generate: %s\n", error.what());
    return 1;
  }
}
