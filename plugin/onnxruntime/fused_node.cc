#include "plugin/onnxruntime/fused_node.h"

#include <algorithm>
#include <list>

#include "plugin/onnxruntime/graph.h"

namespace upflow::ort {
namespace {

using Names = std::vector<std::string_view>;

std::vector<size_t> Positions(const Names& wanted, const Names& among) {
  std::vector<size_t> positions;
  for (const std::string_view name : wanted) {
    positions.push_back(std::ranges::find(among, name) - among.begin());
    if (positions.back() == among.size()) {
      throw uf::Error(UF_INTERNAL,
                      "ONNX Runtime and Upflow disagree on whether \"" + std::string(name) + "\" passes between them");
    }
  }
  return positions;
}

Names NamesOf(const Values& values) {
  Names names;
  for (const OrtValueInfo* value : values) names.push_back(NameOf(value));
  return names;
}

// The memory of a string tensor that Upflow borrows.
struct Strings {
  std::vector<std::string> texts;
  std::vector<uf_string> elements;
};

uf::Tensor Borrow(const OrtValue* value, std::list<Strings>& copies) {
  const auto [dtype, dims] = TypeOf(value);
  if (dtype != UF_STRING) {
    const std::string_view bytes = BytesOf(value);
    return uf::Tensor::Wrap(dtype, dims, const_cast<char*>(bytes.data()), bytes.size());
  }
  Strings& copy = copies.emplace_back(Strings{.texts = StringsOf(value)});
  for (const std::string& text : copy.texts) copy.elements.push_back({text.data(), text.size()});
  return uf::Tensor::Wrap(dtype, dims, copy.elements.data(), copy.elements.size() * sizeof(uf_string));
}

// ONNX Runtime allocates an output once it is told the shape, which in general only the run reveals.
void Deliver(const uf::Tensor& result, OrtKernelContext* context, size_t index) {
  const uf_tensor_info info = result.Describe();
  auto* output = Ask<OrtValue*>(api->KernelContext_GetOutput, context, index, info.dims, info.rank);
  if (output == nullptr || info.size == 0) return;
  if (info.dtype != UF_STRING) {
    uf::Check(uf_tensor_download(result.get(), TypeOf(output).dtype, Ask<void*>(api->GetTensorMutableData, output),
                                 Ask<size_t>(api->GetTensorSizeInBytes, output)));
    return;
  }
  const auto* texts = static_cast<const uf_string*>(info.host_data);
  for (size_t i = 0; i < info.size / sizeof(uf_string); ++i) {
    std::copy_n(texts[i].data, texts[i].size,
                Ask<char*>(api->GetResizedStringTensorElementBuffer, output, i, texts[i].size));
  }
}

}  // namespace

FusedNode::FusedNode(const OrtNode* node, uf::Model model, double timeout_seconds)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      model_(std::move(model)),
      timeout_seconds_(timeout_seconds) {
  Names inputs;
  Names outputs;
  for (size_t index = 0; index < model_.input_count(); ++index) inputs.emplace_back(model_.Input(index).name);
  for (size_t index = 0; index < model_.output_count(); ++index) outputs.emplace_back(model_.Output(index).name);
  inputs_ = Positions(inputs, NamesOf(InputsOf(node)));
  outputs_ = Positions(NamesOf(OutputsOf(node)), outputs);

  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return Guard([&] { static_cast<const FusedNode*>(self)->Run(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void FusedNode::Run(OrtKernelContext* context) const {
  std::list<Strings> strings;
  uf::Tensors inputs;
  inputs.reserve(inputs_.size());
  for (const size_t index : inputs_) {
    inputs.push_back(Borrow(Ask<const OrtValue*>(api->KernelContext_GetInput, context, index), strings));
  }
  // So that a device's results go straight into ONNX Runtime's memory.
  const uf::Tensors results = model_.Run(inputs, {.flags = UF_RUN_KEEP_ON_DEVICE, .timeout_seconds = timeout_seconds_});
  for (size_t index = 0; index < outputs_.size(); ++index) Deliver(results[outputs_[index]], context, index);
}

}  // namespace upflow::ort
