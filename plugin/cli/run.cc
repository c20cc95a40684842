#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/npy.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"
#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

void Stage(StagedFiles& files, const std::string& path, const uf_port_info& port, const uf::Tensor& value) {
  if (path.ends_with(".npy")) {
    files.Add(path, Within(path, [&] { return SerializeNpy(value); }));
  } else {
    files.Add(path, value.SerializeOnnx(port.kind, port.name).view());
  }
}

// Integers stay exact, and JSON has null for NaN and infinity.
Json ElementsJson(const uf::Tensor& value) {
  if (!value) return nullptr;
  Json elements = Json::array();
  if (IsSequence(value)) {
    for (int64_t index = 0; index < value.dims()[0]; ++index) elements.push_back(ElementsJson(value.SequenceAt(index)));
    return elements;
  }
  const int32_t dtype = value.Describe().dtype;
  if (dtype == UF_STRING) {
    elements = Strings(value);
  } else if (IsFloat(dtype)) {
    elements = value.Download<double>();
  } else if (dtype == UF_UINT64) {
    elements = value.Download<uint64_t>();
  } else if (IsComplex(dtype)) {
    elements = ComplexParts(value);
  } else {
    elements = value.Download<int64_t>();
  }
  return {{"dtype", uf_dtype_name(dtype)}, {"shape", value.dims()}, {"elements", std::move(elements)}};
}

}  // namespace

int Run(const Request& request) {
  std::vector<std::string> fetched = request.fetched;
  for (const auto& [name, path] : request.output_files) {
    if (!path.ends_with(".npy") && !path.ends_with(".pb")) Refuse("{}: expected a .npy or a .pb file", path);
    fetched.push_back(name);
  }
  const std::vector<InputSet> input_sets = ReadInputSets(request);
  const Session session(request);
  const uf::Model model = session.Load(request.model, fetched);
  const Ports ports = OutputsOf(model);
  const bool summarize = request.output_folders.empty() && request.output_files.empty();

  StagedFiles files;
  std::string summary;
  Json report = Json::array();
  for (size_t set = 0; set < input_sets.size(); ++set) {
    const std::string source = request.input_folders.empty() ? "" : request.input_folders[set];
    const auto run = [&] { return model.Run(input_sets[set].Bind(model, request), session.run_options()); };
    const uf::Tensors outputs = source.empty() ? run() : Within(source, run);
    for (const auto& [name, path] : request.output_files) {
      const size_t i = FindPort(ports, "output", name);
      Stage(files, path, ports[i], outputs[i]);
    }
    if (summarize && input_sets.size() > 1) summary += fmt::format("== {} ==\n", source);
    Json& described = report.emplace_back(Json::array());
    for (size_t i = 0; i < ports.size(); ++i) {
      described.push_back({{"name", ports[i].name}, {"type", TypeText(outputs[i])}});
      if (summarize && request.json) described.back()["value"] = ElementsJson(outputs[i]);
      const uf::Tensor keys = KeysOf(ports[i]);
      if (keys) described.back()["keys"] = ElementsJson(keys).at("elements");
      if (summarize) {
        summary += fmt::format("{}: {}\n", ports[i].name, keys ? SummaryOfMaps(keys, outputs[i]) : Summary(outputs[i]));
      }
      if (request.output_folders.empty()) continue;
      Stage(files, fmt::format("{}/output_{}.pb", request.output_folders[set], i), ports[i], outputs[i]);
    }
  }
  files.Commit();
  request.json ? PrintJson(report) : Print("{}", summary);
  return kSuccess;
}

}  // namespace upflow::cli
