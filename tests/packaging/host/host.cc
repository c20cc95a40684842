// host CASE DEVICE: runs each data set of a case in ONNX's test layout from the host's own TBB tasks, and prints the
// largest error of each as JSON, by way of the host's own protobuf.
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <oneapi/tbb/parallel_for.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <upflow/upflow.hpp>

namespace {

namespace fs = std::filesystem;

uf::Tensor Read(const fs::path& data_set, const std::string& role, size_t index) {
  std::ostringstream bytes;
  bytes << std::ifstream(data_set / (role + "_" + std::to_string(index) + ".pb"), std::ios::binary).rdbuf();
  return uf::Tensor::ParseOnnx(UF_KIND_TENSOR, bytes.str());
}

double LargestError(const uf::Model& model, const fs::path& data_set) {
  uf::Tensors inputs;
  for (size_t index = 0; index < model.input_count(); ++index) inputs.push_back(Read(data_set, "input", index));
  const std::vector<double> actual = model.Run(inputs)[0].Download<double>();
  const std::vector<double> expected = Read(data_set, "output", 0).Download<double>();
  if (actual.size() != expected.size()) throw std::runtime_error("the output has another size");
  double largest = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    const double error = std::abs(actual[index] - expected[index]);
    if (std::isnan(error)) throw std::runtime_error("the output holds a NaN");
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: host CASE DEVICE");
  google::protobuf::ListValue report;
  std::vector<fs::path> data_sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(argv[1])) {
    if (!entry.is_directory()) continue;
    data_sets.push_back(entry.path());
    report.add_values();
  }

  const auto device = uf::Device::Open(uf::Runtime::Create(), argv[2]);
  const auto model = uf::Model::Load(device, fs::path(argv[1]) / "model.onnx");
  tbb::parallel_for(0, report.values_size(), [&](int index) {
    report.mutable_values(index)->set_number_value(LargestError(model, data_sets[index]));
  });

  std::string json;
  if (!google::protobuf::util::MessageToJsonString(report, &json).ok()) throw std::runtime_error("no JSON");
  std::cout << json << "\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
