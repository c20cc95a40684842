#include "plugin/cli/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

constexpr size_t kShownElements = 10;

// The texts of the first `shown` of `count` items.
template <typename Text>
std::string List(size_t count, size_t shown, Text text) {
  std::string list;
  for (size_t i = 0; i < std::min(count, shown); ++i) list += (i == 0 ? "" : ", ") + text(i);
  return "[" + list + (count > shown ? ", ...]" : "]");
}

template <typename T>
std::string FirstIntegers(const uf::Tensor& tensor) {
  const std::vector<T> values = tensor.Download<T>();
  return List(values.size(), kShownElements, [&](size_t i) { return std::to_string(values[i]); });
}

template <typename Part>
std::vector<std::array<double, 2>> PairsOf(const uf::Tensor& tensor) {
  const uf_tensor_info info = tensor.Describe();
  std::vector<std::array<Part, 2>> stored(info.size / (2 * sizeof(Part)));
  uf::Check(uf_tensor_download(tensor.get(), info.dtype, stored.data(), info.size));
  std::vector<std::array<double, 2>> pairs;
  pairs.reserve(stored.size());
  for (const auto& [real, imaginary] : stored) pairs.push_back({real, imaginary});
  return pairs;
}

std::string Statistics(const std::vector<double>& values) {
  size_t not_numbers = 0, argmax = 0;
  double least = INFINITY, most = -INFINITY, sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) {
      ++not_numbers;
      continue;
    }
    if (values[i] > most) argmax = i;
    least = std::min(least, values[i]);
    most = std::max(most, values[i]);
    sum += values[i];
  }
  if (not_numbers == values.size()) return "all NaN";
  return fmt::format("min {:g}, max {:g} at {}, mean {:g}{}", least, most, argmax, sum / (values.size() - not_numbers),
                     not_numbers == 0 ? "" : fmt::format(", {} NaN", not_numbers));
}

std::string Elements(const uf::Tensor& tensor) {
  if (tensor.Describe().size == 0) return "[]";  // Its other extents may be too large for a wider type.
  const int32_t dtype = tensor.Describe().dtype;
  if (dtype == UF_STRING) {
    const std::vector<std::string> texts = Strings(tensor);
    return List(texts.size(), kShownElements, [&](size_t i) { return '"' + texts[i] + '"'; });
  }
  if (IsComplex(dtype)) {
    const std::vector<std::array<double, 2>> parts = ComplexParts(tensor);
    return List(parts.size(), kShownElements,
                [&](size_t i) { return fmt::format("{:g}{:+g}i", parts[i][0], parts[i][1]); });
  }
  const std::vector<double> values = tensor.Download<double>();
  const size_t count = values.size();
  std::string text;
  if (IsFloat(dtype)) {
    text = List(count, kShownElements, [&](size_t i) { return fmt::format("{:g}", values[i]); });
  } else {  // A double would round 64-bit integers.
    text = dtype == UF_UINT64 ? FirstIntegers<uint64_t>(tensor) : FirstIntegers<int64_t>(tensor);
  }
  if (count > kShownElements) text += "\n  " + Statistics(values);
  return text;
}

}  // namespace

Ports InputsOf(const uf::Model& model) {
  Ports ports(model.input_count());
  for (size_t i = 0; i < ports.size(); ++i) {
    ports[i] = model.Input(i);
    ports[i].map_keys = nullptr;  // Here a map is given as its row of values.
  }
  return ports;
}

Ports OutputsOf(const uf::Model& model) {
  Ports ports(model.output_count());
  for (size_t i = 0; i < ports.size(); ++i) ports[i] = model.Output(i);
  return ports;
}

size_t FindPort(const Ports& ports, std::string_view role, std::string_view name) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].name == name) return i;
  }
  Refuse("the model has no {} \"{}\"; its {}s are {}", role, name, role,
         List(ports.size(), 32, [&](size_t i) { return fmt::format("\"{}\"", ports[i].name); }));
}

bool IsRequired(const uf_port_info& port) {
  return port.has_default == 0 && (port.kind == UF_KIND_TENSOR || port.kind == UF_KIND_SEQUENCE);
}

uf::Tensor KeysOf(const uf_port_info& port) {
  if (port.map_keys != nullptr) uf_tensor_retain(port.map_keys);
  return uf::Tensor(port.map_keys);
}

bool IsFloat(int32_t dtype) { return std::string_view(uf_dtype_name(dtype)).find("float") != std::string_view::npos; }

bool IsComplex(int32_t dtype) { return dtype == UF_COMPLEX64 || dtype == UF_COMPLEX128; }

bool IsSequence(const uf::Tensor& value) { return value.Describe().kind == UF_KIND_SEQUENCE; }

std::string RawBytes(const uf::Tensor& tensor) {
  const uf_tensor_info info = tensor.Describe();
  std::string bytes(info.size, '\0');
  uf::Check(uf_tensor_download(tensor.get(), info.dtype, bytes.data(), bytes.size()));
  return bytes;
}

std::vector<std::array<double, 2>> ComplexParts(const uf::Tensor& tensor) {
  return tensor.Describe().dtype == UF_COMPLEX64 ? PairsOf<float>(tensor) : PairsOf<double>(tensor);
}

std::vector<std::string> Strings(const uf::Tensor& tensor) {
  std::vector<uf_string> views(tensor.Describe().size / sizeof(uf_string));
  uf::Check(uf_tensor_download(tensor.get(), UF_STRING, views.data(), views.size() * sizeof(uf_string)));
  std::vector<std::string> texts;
  texts.reserve(views.size());
  for (const auto& [data, size] : views) texts.emplace_back(data, data + size);
  return texts;
}

uf::Dims ParseDims(std::string_view text) {
  constexpr std::string_view kSeparators = ", xL";  // Python 2 wrote long integers as 3L.
  uf::Dims dims;
  for (size_t at = 0; (at = text.find_first_not_of(kSeparators, at)) != std::string_view::npos;) {
    const auto [end, failure] = std::from_chars(text.data() + at, text.data() + text.size(), dims.emplace_back());
    if (failure != std::errc() || dims.back() < 0) Refuse("\"{}\" is not a shape such as 1,3,224,224", text);
    at = end - text.data();
  }
  return dims;
}

std::string ShapeText(const uf::Dims& dims) {
  return List(dims.size(), dims.size(), [&](size_t i) { return std::to_string(dims[i]); });
}

std::string TypeText(const uf_port_info& port) {
  if (port.map_keys != nullptr) {
    return fmt::format("sequence of maps from {} to float32", uf_dtype_name(KeysOf(port).Describe().dtype));
  }
  constexpr const char* kKinds[] = {"", "sequence of ", "optional ", "optional sequence of "};
  std::string text = fmt::format("{}{}", kKinds[port.kind], uf_dtype_name(port.dtype));
  if (port.rank < 0) return text;
  return text + " " + List(port.rank, port.rank, [&](size_t i) -> std::string {
           if (port.dims[i] >= 0) return std::to_string(port.dims[i]);
           return *port.dim_names[i] != '\0' ? port.dim_names[i] : "?";
         });
}

std::string TypeText(const uf::Tensor& value) {
  if (!value) return "none";
  if (IsSequence(value)) return fmt::format("sequence of {} tensors", value.dims()[0]);
  return fmt::format("{} {}", uf_dtype_name(value.Describe().dtype), ShapeText(value.dims()));
}

std::string Summary(const uf::Tensor& value) {
  std::string text = TypeText(value);
  if (!value) return text;
  if (!IsSequence(value)) return text + "\n  " + Elements(value);
  const size_t length = value.dims()[0];
  for (size_t i = 0; i < std::min(length, kShownElements); ++i) {
    text += fmt::format("\n  item {}: {}", i, Summary(value.SequenceAt(i)));
  }
  return text;
}

std::string SummaryOfMaps(const uf::Tensor& keys, const uf::Tensor& rows) {
  std::vector<std::string> labels;
  if (keys.Describe().dtype == UF_STRING) {
    for (const std::string& key : Strings(keys)) labels.push_back('"' + key + '"');
  } else {
    for (const int64_t key : keys.Download<int64_t>()) labels.push_back(std::to_string(key));
  }
  const std::vector<double> scores = rows.Download<double>();
  const size_t width = labels.size(), count = scores.size() / width;
  std::string text = fmt::format("sequence of {} maps", count);
  for (size_t row = 0; row < std::min(count, kShownElements); ++row) {
    const auto entry = [&](size_t i) { return fmt::format("{}: {:g}", labels[i], scores[row * width + i]); };
    text += fmt::format("\n  item {}: {}", row, List(width, kShownElements, entry));
  }
  return text;
}

}  // namespace upflow::cli
