#include "graph/ops/dims.h"

#include <algorithm>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

Result<Dims> Dims::Parse(const Attributes& attributes) {
  Dims dims{};
  UF_ASSIGN_OR_RETURN(dims.dtype, DTypeAttribute(attributes, "to"));
  UF_ASSIGN_OR_RETURN(dims.scalar, attributes.Flag("scalar", false));
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> sources, attributes.Ints("sources"));
  for (size_t i = 0; i + 1 < sources.size(); i += 2) {
    dims.sources.push_back({.input = static_cast<size_t>(sources[i]), .axis = static_cast<size_t>(sources[i + 1])});
  }
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> encoded, attributes.Ints("elements"));
  const auto has_source = [&](SymbolId symbol) { return static_cast<size_t>(symbol) < dims.sources.size(); };
  for (std::span<const int64_t> words = encoded; !words.empty();) {
    const std::optional<Dim> element = Dim::Decode(words);
    if (!element || !std::ranges::all_of(element->Symbols(), has_source)) {
      return InvalidModel("element {} is not an expression over the sources", dims.elements.size());
    }
    dims.elements.push_back(*element);
  }
  if (!Contains(kIndices | kBools, dims.dtype) || std::ssize(dims.elements) > kMaxTrackedElements ||
      (dims.scalar && dims.elements.size() != 1)) {
    return InvalidModel("{} elements of {} are not a result of shape arithmetic", dims.elements.size(), dims.dtype);
  }
  return dims;
}

Attributes Dims::ToAttributes() const {
  std::vector<int64_t> pairs;
  for (const Source& source : sources) {
    pairs.insert(pairs.end(), {static_cast<int64_t>(source.input), static_cast<int64_t>(source.axis)});
  }
  std::vector<int64_t> encoded;
  for (const Dim& element : elements) element.Encode(encoded);
  Attributes attributes;
  attributes.Set("to", static_cast<int64_t>(dtype)).Set("scalar", static_cast<int64_t>(scalar));
  attributes.Set("sources", std::move(pairs)).Set("elements", std::move(encoded));
  return attributes;
}

std::optional<Tensor> StaticValue(const Type& type) {
  const std::optional<Extents> elements = type.contents ? StaticExtents(*type.contents) : std::nullopt;
  if (!elements) return std::nullopt;
  return Tensor::FromInts(type.dtype, type.rank() == 0 ? Extents() : Extents{std::ssize(*elements)}, *elements);
}

namespace {

Result<Types> InferDims(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(Dims dims, Dims::Parse(context.attributes()));
  std::vector<Dim> extents;
  for (const auto [input, axis] : dims.sources) {
    if (!context.has_input(input) || !context.input(input).shape || axis >= context.input(input).rank()) {
      return InvalidModel("input {} has no axis {}", input, axis);
    }
    extents.push_back(context.input(input)[axis]);
  }
  for (Dim& element : dims.elements) element = element.Substitute([&](SymbolId symbol) { return extents[symbol]; });
  if (StaticExtents(extents) && !StaticExtents(dims.elements)) {
    return InvalidModel("with the extents [{}], a Div or Mod among them divides by zero", Joined(extents));
  }
  Shape shape = dims.scalar ? Shape() : Shape{std::ssize(dims.elements)};
  return Single(dims.dtype, std::move(shape), std::move(dims.elements));
}

constexpr OpDef kOps[] = {{.name = "Dims", .domain = kUpflowDomain, .max_inputs = kVariadic, .infer = InferDims}};

}  // namespace

std::span<const OpDef> DimsOps() { return kOps; }

}  // namespace upflow::ops
