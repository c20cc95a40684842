#include "graph/onnx/body_writer.h"

#include <string>
#include <utility>

namespace upflow::onnx {

BodyWriter::BodyWriter(Graph& graph, const Node& node, Expander expand, const Subgraphs& subgraphs)
    : Builder(graph, node),
      attributes_(node),
      expand_(std::move(expand)),
      subgraphs_(subgraphs),
      was_read_(node.inputs.size()) {
  for (size_t index = 1; index < node.outputs.size(); ++index) Output(index, {kNotComputed});
}

BodyWriter::Settings BodyWriter::PassOn(std::initializer_list<std::string_view> names) {
  Settings settings;
  for (const std::string_view name : names) {
    if (const Attribute* value = attributes_.Find(name)) settings.push_back({std::string(name), *value});
  }
  return settings;
}

std::optional<float> BodyWriter::ReadScale() {
  const float scale = attributes_.Float("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

void BodyWriter::RequireDefault(std::string_view name, int64_t value) {
  const int64_t given = attributes_.Int(name, value);
  if (given != value) Fail(Unsupported("attribute \"{}\" is {}, but only {} is supported", name, given, value));
}

void BodyWriter::RequireDefault(std::string_view name, std::string_view value) {
  const std::string given = attributes_.String(name, value);
  if (given != value) Fail(Unsupported(R"(attribute "{}" is "{}", but only "{}" is supported)", name, given, value));
}

Expr BodyWriter::Input(size_t index) {
  if (!has_input(index)) Fail(InvalidModel("input {} is missing, but is required", index));
  IgnoreInputs({index});
  return Builder::Input(index);
}

void BodyWriter::IgnoreInputs(std::initializer_list<size_t> indices) {
  for (const size_t index : indices) {
    if (has_input(index)) was_read_[index] = true;
  }
}

std::vector<Expr> BodyWriter::Expand(std::string_view op, const std::vector<Expr>& inputs, size_t count,
                                     Settings attributes) {
  const size_t dot = op.rfind('.');
  Node call{.name = node().name,
            .domain = std::string(dot == std::string_view::npos ? "" : op.substr(0, dot)),
            .op = std::string(op.substr(dot + 1)),
            .outputs = std::vector<ValueId>(count)};
  for (Attributes::Entry& entry : attributes) call.attributes.Set(entry.name, std::move(entry.value));
  for (const Expr input : inputs) call.inputs.push_back(input.id);
  const Result<std::vector<ValueId>> values = expand_(call);
  Fail(values.status());
  std::vector<Expr> results(count);
  for (size_t index = 0; index < count && values.ok(); ++index) results[index].id = (*values)[index];
  return results;
}

Result<std::vector<ValueId>> BodyWriter::Results() {
  UF_RETURN_IF_ERROR(attributes_.status());
  // These come last, as a translation that has failed need not have read on.
  Fail(attributes_.Finish());
  for (size_t index = 0; index < was_read_.size(); ++index) {
    if (has_input(index) && !was_read_[index]) Fail(Unsupported("input {} is not supported here", index));
  }
  return Finish();
}

}  // namespace upflow::onnx
