#include "graph/ops/shape/dims.h"

#include <algorithm>

namespace upflow::ops {

Result<Dims> Dims::Parse(AttributeReader& read) {
  Dims dims{.dtype = read.ElementType("to"), .scalar = read.Flag("scalar")};
  const std::vector<int64_t> sources = read.Ints("sources");
  const std::vector<int64_t> encoded = read.Ints("elements");
  for (size_t i = 0; i + 1 < sources.size(); i += 2) {
    dims.sources.push_back({.input = static_cast<size_t>(sources[i]), .axis = static_cast<size_t>(sources[i + 1])});
  }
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

Result<Types> Dims::Infer(const InferContext& context) const {
  std::vector<Dim> extents;
  for (const auto [input, axis] : sources) {
    if (!context.has_input(input) || !context.input(input).shape || axis >= context.input(input).rank()) {
      return InvalidModel("input {} has no axis {}", input, axis);
    }
    extents.push_back(context.input(input)[axis]);
  }
  std::vector<Dim> contents = elements;
  for (Dim& element : contents) element = element.Substitute([&](SymbolId symbol) { return extents[symbol]; });
  if (StaticExtents(extents) && !StaticExtents(contents)) {
    return InvalidModel("with the extents [{}], a Div or Mod among them divides by zero", Joined(extents));
  }
  Shape shape = scalar ? Shape() : Shape{std::ssize(contents)};
  return Single(dtype, std::move(shape), std::move(contents));
}

namespace {

constexpr OpDef kOps[] = {Define<Dims>({.name = "Dims", .domain = kUpflowDomain, .max_inputs = kVariadic})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
