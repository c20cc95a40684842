#include "plugin/triton/configuration.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace upflow::triton {
namespace {

using Json = nlohmann::json;

// One of the model's inputs or outputs.
struct Port {
  std::string name;
  size_t index;
  uf_port_info info;
  std::optional<uf::Dims> dims;  // Of a sequence, with a first axis for its items.

  bool is_sequence() const { return info.kind == UF_KIND_SEQUENCE || info.kind == UF_KIND_OPTIONAL_SEQUENCE; }
  bool is_scalar() const { return dims && dims->empty(); }
  bool Declares(int64_t axis) const {
    if (is_sequence()) --axis;
    return is_scalar() || (axis >= 0 && axis < info.declared_rank && info.declared_dims[axis] >= 0);
  }
  bool may_be_absent() const { return info.has_default != 0 || info.kind >= UF_KIND_OPTIONAL_TENSOR; }
};

// What inference has found, and where it has found nothing, what the file declares.
std::optional<uf::Dims> KnownDims(const uf_port_info& info) {
  if (info.rank < 0 && info.declared_rank < 0) return std::nullopt;
  if (info.rank < 0) return uf::Dims(info.declared_dims, info.declared_dims + info.declared_rank);
  uf::Dims dims(info.dims, info.dims + info.rank);
  if (info.declared_rank != info.rank) return dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] < 0) dims[axis] = info.declared_dims[axis];
  }
  return dims;
}

// The model's inputs, or its outputs. `role` is also their key in a configuration.
struct Side {
  static Side Inputs(const uf::Model& model) { return {"input", model, model.input_count(), &uf::Model::Input}; }
  static Side Outputs(const uf::Model& model) { return {"output", model, model.output_count(), &uf::Model::Output}; }

  Side(const char* its_role, const uf::Model& model, size_t count, uf_port_info (uf::Model::*describe)(size_t) const)
      : role(its_role) {
    for (size_t index = 0; index < count; ++index) {
      const uf_port_info info = (model.*describe)(index);
      Port& port = ports.emplace_back(Port{info.name, index, info, KnownDims(info)});
      if (port.is_sequence() && port.dims) port.dims->insert(port.dims->begin(), -1);
    }
  }

  const Port& Named(const std::string& name) const {
    const auto found = std::ranges::find(ports, name, &Port::name);
    if (found != ports.end()) return *found;
    std::vector<std::string_view> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(port.name);
    Refuse("the configuration has the {} \"{}\", but the model's are {}", role, name, names);
  }

  const ElementType& TypeOf(const Port& port) const {
    if (const ElementType* type = FindElementType(port.info.dtype)) return *type;
    Refuse("the model's {} \"{}\" is {}, which Triton lacks", role, port.name, uf_dtype_name(port.info.dtype));
  }

  const ElementType& CheckType(const Port& port, const std::string& configured) const {
    const ElementType& type = TypeOf(port);
    if (type.name == configured) return type;
    Refuse("the {} \"{}\" is {} in the configuration, but {} in the model", role, port.name, configured, type.name);
  }

  const char* role;
  std::vector<Port> ports;
};

Json ListAt(const Json& config, const char* path) { return config.value(Json::json_pointer(path), Json::array()); }

// Without the batch axis, and as the model sees it.
uf::Dims ConfiguredDims(const Json& tensor) {
  return (tensor.contains("reshape") ? tensor["reshape"].at("shape") : tensor.at("dims")).get<uf::Dims>();
}

// The inputs that no client sends, and the outputs that none needs.
std::set<std::string> ServersOwnTensors(const Json& config) {
  std::set<std::string> names;
  for (const Json& control : ListAt(config, "/sequence_batching/control_input")) {
    names.insert(control.at("name").get<std::string>());
  }
  for (const Json& state : ListAt(config, "/sequence_batching/state")) {
    names.insert({state.at("input_name").get<std::string>(), state.at("output_name").get<std::string>()});
  }
  return names;
}

bool CanBatch(const Side& side, const Json& configured) {
  const auto has_batch_axis = [](const Port& port) {
    if (port.is_sequence()) return false;  // Its items are seldom independent.
    return port.info.has_default != 0 || (port.dims && !port.dims->empty() && port.dims->front() < 0);
  };
  const auto leaves_it_out = [&](const Json& tensor) {
    const Port& port = side.Named(tensor.at("name").get<std::string>());
    return port.dims && ConfiguredDims(tensor).size() < port.dims->size();
  };
  return std::ranges::all_of(side.ports, has_batch_axis) &&
         std::all_of(configured.begin(), configured.end(), leaves_it_out);
}

Json Describe(const Side& side, const Port& port, bool is_batched) {
  Json tensor = {{"name", port.name}, {"data_type", side.TypeOf(port).name}};
  // Triton holds no output to its dims.
  if (!port.dims && side.role == std::string_view("input")) {
    Refuse("the model does not say the rank of its input \"{}\"; list the inputs in config.pbtxt", port.name);
  }
  uf::Dims dims = port.dims.value_or(uf::Dims(is_batched ? 2 : 1, -1));
  if (is_batched && !dims.empty()) dims.erase(dims.begin());
  // Triton has no empty dims.
  if (is_batched && dims.empty()) tensor["reshape"]["shape"] = Json::array();
  tensor["dims"] = dims.empty() ? uf::Dims{1} : dims;
  if (port.may_be_absent() && side.role == std::string_view("input")) tensor["optional"] = true;
  return tensor;
}

class Matcher {
 public:
  Matcher(const uf::Model& model, const Json& config)
      : inputs_(Side::Inputs(model)),
        outputs_(Side::Outputs(model)),
        max_batch_size_(config.value("max_batch_size", 0)),
        signature_{.is_batched = max_batch_size_ > 0} {
    for (const Json& input : ListAt(config, "/input")) AddInput(input);
    for (const Json& input : ListAt(config, "/batch_input")) AddBatchInput(input);
    for (const Json& control : ListAt(config, "/sequence_batching/control_input")) AddControl(control);
    const Json batch_outputs = ListAt(config, "/batch_output");
    for (const Json& output : ListAt(config, "/output")) AddOutput(output, batch_outputs);
    for (const Json& state : ListAt(config, "/sequence_batching/state")) AddState(state);
    for (const Port& port : inputs_.ports) {
      if (fed_.contains(port.index) || port.may_be_absent()) continue;
      Refuse("the model needs the input \"{}\", which the configuration lacks", port.name);
    }
  }

  const Signature& signature() const { return signature_; }

 private:
  // Whether a configured -1 may stand for an extent that the model's file fixes. One that only inference has fixed is
  // always allowed, as ONNX Runtime may not have found it.
  enum class Wildcards { kAsDeclared, kAnywhere };

  uf::Dims WithBatchAxis(uf::Dims dims) const {
    if (signature_.is_batched) dims.insert(dims.begin(), -1);
    return dims;
  }

  void CheckBatchAxis(const Side& side, const Port& port) const {
    if (port.is_scalar() && &side == &inputs_) return;  // The rows share it.
    const int64_t rows = port.is_scalar() ? 1 : port.dims->front();
    if (rows < 0 || (rows == 1 && max_batch_size_ == 1)) return;
    Refuse("max_batch_size is {}, but the model's {} \"{}\" is {}, with no first extent that varies; set it to 0",
           max_batch_size_, side.role, port.name, FormatDims(*port.dims));
  }

  void CheckDims(const Side& side, const Port& port, const uf::Dims& configured, Wildcards wildcards) const {
    if (!port.dims) return;
    if (signature_.is_batched) CheckBatchAxis(side, port);
    const uf::Dims given = WithBatchAxis(configured);
    const uf::Dims own = port.is_scalar() ? uf::Dims(given.size(), 1) : *port.dims;
    bool fits = given.size() == own.size();
    for (size_t axis = signature_.is_batched ? 1 : 0; fits && axis < own.size(); ++axis) {
      const bool may_be_open = wildcards == Wildcards::kAnywhere || !port.Declares(axis);
      fits = own[axis] < 0 || given[axis] == own[axis] || (given[axis] < 0 && may_be_open);
    }
    if (fits) return;
    Refuse("the {} \"{}\" is {} in the configuration{}, but {} in the model", side.role, port.name, FormatDims(given),
           signature_.is_batched ? ", with the axis of max_batch_size" : "", FormatDims(*port.dims));
  }

  static void CheckRank(const Port& port, size_t rank, std::string_view what) {
    if (!port.dims || port.dims->size() == rank) return;
    Refuse("{} gives the input \"{}\" rank {}, but it is {} in the model", what, port.name, rank,
           FormatDims(*port.dims));
  }

  const Port& Feed(const Json& name, const std::string& type) {
    const Port& port = inputs_.Named(name.get<std::string>());
    inputs_.CheckType(port, type);
    if (!fed_.insert(port.index).second) Refuse("the configuration has the input \"{}\" twice", port.name);
    return port;
  }

  void ExpectInRequests(const Port& port, bool is_ragged = false) {
    using enum Input::Joining;
    const Input::Joining joining = is_ragged ? kRagged : port.is_scalar() ? kScalar : kRows;
    signature_.inputs.push_back({port.name, port.index, &inputs_.TypeOf(port), joining, port.is_sequence()});
  }

  // Triton has made sure that it is a configured input.
  size_t SourceOf(const Json& batch_tensor) const {
    const auto name = batch_tensor.at("source_input").at(0).get<std::string>();
    const Port& port = inputs_.Named(name);
    return std::ranges::find(signature_.inputs, port.index, &Input::port) - signature_.inputs.begin();
  }

  void AddInput(const Json& input) {
    const Port& port = Feed(input.at("name"), input.at("data_type").get<std::string>());
    if (input.value("optional", false) && !port.may_be_absent()) {
      Refuse("the input \"{}\" is optional in the configuration, but the model has no default for it", port.name);
    }
    const bool is_ragged = input.value("allow_ragged_batch", false);
    if (is_ragged) {
      CheckRank(port, 1, "allow_ragged_batch");
    } else {
      CheckDims(inputs_, port, ConfiguredDims(input), Wildcards::kAsDeclared);
    }
    ExpectInRequests(port, is_ragged);
  }

  void AddBatchInput(const Json& input) {
    using enum BatchInput::Kind;
    const std::map<std::string, BatchInput::Kind> kinds = {{"BATCH_ELEMENT_COUNT", kCounts},
                                                           {"BATCH_ACCUMULATED_ELEMENT_COUNT", kEnds},
                                                           {"BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", kZeroAndEnds},
                                                           {"BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", kLargestCountAsShape},
                                                           {"BATCH_ITEM_SHAPE", kShapes},
                                                           {"BATCH_ITEM_SHAPE_FLATTEN", kFlatShapes}};
    const auto name = input.at("kind").get<std::string>();
    const auto kind = kinds.find(name);
    if (kind == kinds.end()) Refuse("Upflow does not know the batch_input of kind {}", name);
    for (const Json& target : input.at("target_name")) {
      const Port& port = Feed(target, input.at("data_type").get<std::string>());
      CheckRank(port, kind->second == kShapes ? 2 : 1, name);
      signature_.batch_inputs.push_back({kind->second, port.index, port.info.dtype, SourceOf(input)});
    }
  }

  void AddControl(const Json& input) {
    const Json& control = input.at("control").at(0);
    const std::string type = !ListAt(control, "/int32_false_true").empty()  ? "TYPE_INT32"
                             : !ListAt(control, "/fp32_false_true").empty() ? "TYPE_FP32"
                             : !ListAt(control, "/bool_false_true").empty() ? "TYPE_BOOL"
                                                                            : control.value("data_type", "");
    const Port& port = Feed(input.at("name"), type);
    CheckDims(inputs_, port, {1}, Wildcards::kAsDeclared);
    ExpectInRequests(port);
  }

  Output OutputOf(const Port& port, const Json& tensor) const {
    return {.name = port.name,
            .port = port.index,
            .type = &outputs_.CheckType(port, tensor.at("data_type").get<std::string>()),
            .dims = WithBatchAxis(ConfiguredDims(tensor)),
            .is_reshaped = tensor.contains("reshape"),
            .is_sequence = port.is_sequence()};
  }

  void AddOutput(const Json& tensor, const Json& batch_outputs) {
    const Port& port = outputs_.Named(tensor.at("name").get<std::string>());
    Output& output = signature_.outputs.emplace_back(OutputOf(port, tensor));
    for (const Json& batch_output : batch_outputs) {
      const auto targets = batch_output.at("target_name").get<std::set<std::string>>();
      if (!targets.contains(port.name)) continue;
      const auto kind = batch_output.at("kind").get<std::string>();
      if (kind != "BATCH_SCATTER_WITH_INPUT_SHAPE") Refuse("Upflow does not know the batch_output of kind {}", kind);
      output.shaped_like = SourceOf(batch_output);
    }
    if (!output.shaped_like) CheckDims(outputs_, port, ConfiguredDims(tensor), Wildcards::kAnywhere);
  }

  void AddState(const Json& state) {
    const Port& before = Feed(state.at("input_name"), state.at("data_type").get<std::string>());
    CheckDims(inputs_, before, ConfiguredDims(state), Wildcards::kAnywhere);
    ExpectInRequests(before);
    const Port& after = outputs_.Named(state.at("output_name").get<std::string>());
    CheckDims(outputs_, after, ConfiguredDims(state), Wildcards::kAnywhere);
    signature_.outputs.emplace_back(OutputOf(after, state)).is_state = true;
  }

  const Side inputs_;
  const Side outputs_;
  const int32_t max_batch_size_;
  Signature signature_;
  std::set<size_t> fed_;
};

}  // namespace

void CompleteConfiguration(const uf::Model& model, int32_t default_max_batch_size, Json& config) {
  const Json given_inputs = ListAt(config, "/input");
  const Json given_outputs = ListAt(config, "/output");
  if (!given_inputs.empty() && !given_outputs.empty()) return;
  const Side inputs = Side::Inputs(model);
  const Side outputs = Side::Outputs(model);

  int32_t max_batch_size = config.value("max_batch_size", 0);
  if (max_batch_size == 0 && CanBatch(inputs, given_inputs) && CanBatch(outputs, given_outputs)) {
    config["max_batch_size"] = max_batch_size = default_max_batch_size;
  }
  if (max_batch_size > 1 && !config.contains("sequence_batching") && !config.contains("dynamic_batching")) {
    config["dynamic_batching"] = Json::object();
  }

  const std::set<std::string> servers_own = ServersOwnTensors(config);
  for (const Side* side : {&inputs, &outputs}) {
    Json& tensors = config[side->role];
    if (!tensors.empty()) continue;
    for (const Port& port : side->ports) {
      if (port.info.has_default != 0 || servers_own.contains(port.name)) continue;
      tensors.push_back(Describe(*side, port, max_batch_size > 0));
    }
  }
}

Signature MatchConfiguration(const uf::Model& model, const Json& config) { return Matcher(model, config).signature(); }

}  // namespace upflow::triton
