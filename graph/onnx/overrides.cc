#include "graph/onnx/overrides.h"

#include <strings.h>

#include <algorithm>
#include <optional>
#include <random>
#include <set>

#include "graph/onnx/operator_check.h"
#include "graph/onnx/tensor_proto.h"
#include "graph/ops/op.h"

namespace upflow::onnx {
namespace {

using Dimension = proto::TensorShapeProto::Dimension;

std::optional<int64_t> FixedExtent(const ImportOptions& options, const Dimension& dim) {
  const auto named = options.extents_by_name.find(dim.dim_param());
  if (named != options.extents_by_name.end()) return named->second;
  for (const auto& [denotation, extent] : options.extents_by_denotation) {
    if (strcasecmp(denotation.c_str(), dim.denotation().c_str()) == 0) return extent;
  }
  return std::nullopt;
}

Status FixExtents(const ImportOptions& options, Repeated<proto::ValueInfoProto>& ports, bool are_inputs) {
  for (proto::ValueInfoProto& port : ports) {
    if (!port.type().tensor_type().has_shape()) continue;
    for (Dimension& dim : *port.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      const std::optional<int64_t> extent = FixedExtent(options, dim);
      if (!extent) continue;
      if (are_inputs && dim.has_dim_value() && dim.dim_value() >= 0 && dim.dim_value() != *extent) {
        return InvalidArgument("the {} axis of input \"{}\" is always {}, so it cannot be fixed at {}",
                               dim.denotation(), port.name(), dim.dim_value(), *extent);
      }
      dim.set_dim_value(*extent);
    }
  }
  return Ok();
}

Status CheckReplacements(const ImportOptions& options, const proto::GraphProto& graph,
                         std::set<std::string_view>& matched) {
  for (const proto::TensorProto& stored : graph.initializer()) {
    const auto given = options.initializers.find(stored.name());
    if (given == options.initializers.end()) continue;
    UF_ASSIGN_OR_RETURN(const DType dtype, ReadDType(stored.data_type()));
    const Extents dims(stored.dims().begin(), stored.dims().end());
    if (given->second.dtype() != dtype || given->second.dims() != dims) {
      return InvalidArgument("initializer \"{}\" is {}{}, but its replacement is {}{}", stored.name(), dtype,
                             FormatExtents(dims), given->second.dtype(), FormatExtents(given->second.dims()));
    }
    matched.insert(given->first);
  }
  for (const proto::NodeProto& node : graph.node()) {
    for (const proto::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) UF_RETURN_IF_ERROR(CheckReplacements(options, attribute.g(), matched));
    }
  }
  return Ok();
}

Status AddFunctions(const ImportOptions& options, Repeated<proto::FunctionProto>& functions) {
  const auto is_replaced = [&](const proto::FunctionProto& own) {
    const OperatorName name(DomainName(own.domain()), own.name());
    return options.operators.contains(name) || options.functions.contains(name);
  };
  functions.erase(std::remove_if(functions.begin(), functions.end(), is_replaced), functions.end());
  for (const auto& [name, bytes] : options.functions) {
    proto::FunctionProto& function = *functions.Add();
    if (!function.ParseFromString(bytes) || function.output().empty()) {
      return InvalidArgument("the function of {}.{} is no FunctionProto, or has no output", name.first, name.second);
    }
    function.set_domain(name.first);
    function.set_name(name.second);
    function.clear_overload();
  }
  return Ok();
}

void AddSeeds(Repeated<proto::NodeProto>& nodes, int opset, std::mt19937_64& seeds) {
  constexpr std::string_view kRandomOps[] = {"Bernoulli",        "Multinomial",   "RandomNormal",
                                             "RandomNormalLike", "RandomUniform", "RandomUniformLike"};
  constexpr int kFirstSeededDropout = 12;
  constexpr uint64_t kExactFloats = 1 << 24;  // Most seeds are float32.
  for (proto::NodeProto& node : nodes) {
    bool has_seed = false;
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) AddSeeds(*attribute.mutable_g()->mutable_node(), opset, seeds);
      has_seed = has_seed || attribute.name() == "seed";
    }
    const bool is_dropout = node.op_type() == "Dropout" && opset >= kFirstSeededDropout;
    if (has_seed || !DomainName(node.domain()).empty()) continue;
    if (!is_dropout && std::ranges::count(kRandomOps, node.op_type()) == 0) continue;
    proto::AttributeProto& seed = *node.add_attribute();
    seed.set_name("seed");
    seed.set_type(is_dropout ? proto::AttributeProto::INT : proto::AttributeProto::FLOAT);
    const auto number = static_cast<int64_t>(seeds() % kExactFloats);
    if (is_dropout) {
      seed.set_i(number);
    } else {
      seed.set_f(static_cast<float>(number));
    }
  }
}

Status AddSeeds(uint64_t seed, proto::ModelProto& model) {
  UF_ASSIGN_OR_RETURN(Opsets opsets, OpsetsOf(model));
  std::mt19937_64 seeds(seed);
  AddSeeds(*model.mutable_graph()->mutable_node(), opsets[""], seeds);
  for (proto::FunctionProto& function : *model.mutable_functions()) {
    AddSeeds(*function.mutable_node(), ReadOpsets(function.opset_import(), opsets)[""], seeds);
  }
  return Ok();
}

Digest DigestOfElements(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return DigestOf(std::span(tensor.data(), tensor.byte_size()));
  std::string digests;
  for (const StringRef& text : std::span(tensor.data<StringRef>(), tensor.count())) {
    digests += ToString(DigestOf(text.view()));
  }
  return DigestOf(digests);
}

}  // namespace

Status ApplyOverrides(const ImportOptions& options, proto::ModelProto& model) {
  UF_RETURN_IF_ERROR(AddFunctions(options, *model.mutable_functions()));
  if (options.seed != 0) UF_RETURN_IF_ERROR(AddSeeds(options.seed, model));
  proto::GraphProto& graph = *model.mutable_graph();
  UF_RETURN_IF_ERROR(FixExtents(options, *graph.mutable_input(), /*are_inputs=*/true));
  UF_RETURN_IF_ERROR(FixExtents(options, *graph.mutable_output(), /*are_inputs=*/false));
  if (options.initializers.empty()) return Ok();
  std::set<std::string_view> matched;
  UF_RETURN_IF_ERROR(CheckReplacements(options, graph, matched));
  for (const auto& [name, tensor] : options.initializers) {
    if (!matched.contains(name)) return NotFound("there is no dense initializer \"{}\" to replace", name);
  }
  return Ok();
}

}  // namespace upflow::onnx

std::optional<upflow::Digest> upflow::ImportOptions::digest() const {
  std::string key = fmt::format("seed {}\n", seed);
  for (const auto& [name, op] : operators) {
    if (op->Has(kStructural)) return std::nullopt;
    key += fmt::format("operator {} {}\n", DigestOf(name.first), DigestOf(name.second));
  }
  for (const auto& [name, bytes] : functions) {
    key += fmt::format("function {} {} {}\n", DigestOf(name.first), DigestOf(name.second), DigestOf(bytes));
  }
  for (const auto& [name, tensor] : initializers) {
    key += fmt::format("initializer {} {} {} {}\n", DigestOf(name), tensor.dtype(), FormatExtents(tensor.dims()),
                       onnx::DigestOfElements(tensor));
  }
  for (const auto& [name, extent] : extents_by_name) key += fmt::format("name {} {}\n", DigestOf(name), extent);
  for (const auto& [name, extent] : extents_by_denotation) {
    key += fmt::format("denotation {} {}\n", DigestOf(name), extent);
  }
  return DigestOf(key);
}
