#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/npy.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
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

}  // namespace

int Run(const Request& request) {
  for (const auto& [name, path] : request.output_files) {
    if (!path.ends_with(".npy") && !path.ends_with(".pb")) Refuse("{}: expected a .npy or a .pb file", path);
  }
  const std::vector<InputSet> input_sets = ReadInputSets(request);
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const Ports ports = OutputsOf(model);
  const bool summarize = request.output_folders.empty() && request.output_files.empty();

  StagedFiles files;
  std::string summary;
  for (size_t set = 0; set < input_sets.size(); ++set) {
    const std::string& source = request.input_folders.empty() ? request.model : request.input_folders[set];
    const uf::Tensors outputs =
        Within(source, [&] { return model.Run(input_sets[set].Bind(model), session.run_options()); });
    for (const auto& [name, path] : request.output_files) {
      const size_t i = FindPort(ports, "output", name);
      Stage(files, path, ports[i], outputs[i]);
    }
    if (summarize && input_sets.size() > 1) summary += fmt::format("== {} ==\n", source);
    for (size_t i = 0; i < ports.size(); ++i) {
      if (summarize) summary += fmt::format("{}: {}\n", ports[i].name, Summary(outputs[i]));
      if (request.output_folders.empty()) continue;
      Stage(files, fmt::format("{}/output_{}.pb", request.output_folders[set], i), ports[i], outputs[i]);
    }
  }
  files.Commit();
  fmt::print("{}", summary);
  return kSuccess;
}

}  // namespace upflow::cli
