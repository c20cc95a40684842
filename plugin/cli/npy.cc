#include "plugin/cli/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "plugin/cli/refuse.h"
#include "plugin/cli/text.h"
#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct NumberType {
  std::string_view code;
  int32_t dtype;
};

constexpr NumberType kNumberTypes[] = {
    {"b1", UF_BOOL},    {"i1", UF_INT8},    {"i2", UF_INT16},     {"i4", UF_INT32},      {"i8", UF_INT64},
    {"u1", UF_UINT8},   {"u2", UF_UINT16},  {"u4", UF_UINT32},    {"u8", UF_UINT64},     {"f2", UF_FLOAT16},
    {"f4", UF_FLOAT32}, {"f8", UF_FLOAT64}, {"c8", UF_COMPLEX64}, {"c16", UF_COMPLEX128}};

struct Element {
  int32_t dtype;
  size_t size;
  size_t word_size;  // The unit that has a byte order: a number, half a complex one, or a character.
  bool big_endian;
};

std::string_view Take(std::string_view& rest, size_t size) {
  if (rest.size() < size) Refuse("the file ends inside its header");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

// Removes the header, a Python dictionary, from `file` and returns it.
std::string_view TakeHeader(std::string_view& file) {
  if (!file.starts_with(kMagic)) Refuse("not a .npy file; write one with numpy.save");
  const int version = Take(file, kMagic.size() + 2)[kMagic.size()];
  if (version < 1 || version > 3) Refuse("the .npy format version is {}, but only 1 to 3 exist", version);
  const std::string_view length_bytes = Take(file, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return Take(file, length);
}

// The text that follows 'key': in the header.
std::string_view After(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = header.find_first_not_of(": ", colon);
  if (start == std::string_view::npos) Refuse("the .npy header has no '{}'", key);
  return header.substr(start);
}

std::string_view Enclosed(std::string_view text, char open, char close, std::string_view expected) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) Refuse("the .npy header lacks {}", expected);
  return text.substr(1, end - 1);
}

Element ParseElement(std::string_view descr) {
  const bool big_endian = descr.starts_with('>');
  const std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  for (const auto& [known, dtype] : kNumberTypes) {
    const size_t size = uf_dtype_size(dtype);
    if (code == known) return {dtype, size, code[0] == 'c' ? size / 2 : size, big_endian};
  }
  uint32_t length = 0;
  if ((code.starts_with('U') || code.starts_with('S')) &&
      std::from_chars(code.begin() + 1, code.end(), length).ptr == code.end() && length > 0) {
    const size_t character_size = code[0] == 'U' ? 4 : 1;
    return {UF_STRING, length * character_size, character_size, big_endian};
  }
  Refuse("NumPy's type '{}' is not an ONNX type; save numbers, booleans or str, or use a .pb file", descr);
}

std::string FromFortranOrder(std::string_view data, const uf::Dims& dims, size_t element_size) {
  const size_t count = data.size() / element_size;
  std::string ordered(data.size(), '\0');
  for (size_t source = 0; source < count; ++source) {
    size_t rest = source, target = 0;
    for (const size_t extent : dims) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    data.copy(&ordered[target * element_size], element_size, source * element_size);
  }
  return ordered;
}

void AppendUtf8(uint32_t code_point, std::string& text) {
  if (code_point > 0x10FFFF) Refuse("the text holds {:#x}, which is not a character", code_point);
  constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  const int tail = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  text += static_cast<char>(kLeads[tail] | code_point >> (6 * tail));
  for (int i = tail; i-- > 0;) text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F));
}

void UploadText(const uf::Tensor& tensor, std::string_view data, const Element& element) {
  std::vector<std::string> texts(data.size() / element.size);
  std::vector<uf_string> views;
  views.reserve(texts.size());
  for (std::string& text : texts) {
    const std::string_view field = Take(data, element.size);
    if (element.word_size == 1) text = field;
    for (size_t at = 0; element.word_size == 4 && at < field.size(); at += 4) {
      uint32_t code_point = 0;
      std::memcpy(&code_point, &field[at], 4);
      AppendUtf8(code_point, text);
    }
    text.erase(text.find_last_not_of('\0') + 1);
    views.push_back({text.data(), text.size()});
  }
  uf::Check(uf_tensor_upload(tensor.get(), UF_STRING, views.data(), views.size() * sizeof(uf_string)));
}

// Bytes that are not UTF-8 become U+FFFD.
std::u32string CodePoints(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    const auto [code, length] = FirstCharacter(text);
    points += length > 0 ? code : U'\uFFFD';
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return points;
}

struct Encoded {
  std::string code, data;
};

// Each text fills a field as wide as the longest.
Encoded EncodeText(const uf::Tensor& tensor) {
  std::vector<std::u32string> texts;
  size_t width = 1;
  for (const std::string& text : Strings(tensor)) width = std::max(width, texts.emplace_back(CodePoints(text)).size());
  Encoded encoded{.code = fmt::format("U{}", width)};
  for (std::u32string& text : texts) {
    text.resize(width);
    encoded.data.append(reinterpret_cast<const char*>(text.data()), width * sizeof(char32_t));
  }
  return encoded;
}

Encoded Encode(const uf::Tensor& tensor) {
  const int32_t dtype = tensor.Describe().dtype;
  if (dtype == UF_STRING) return EncodeText(tensor);
  const NumberType* type = std::ranges::find(kNumberTypes, dtype, &NumberType::dtype);
  if (type == std::end(kNumberTypes)) Refuse("{} cannot be written as .npy; use a .pb file", uf_dtype_name(dtype));
  return {std::string(type->code), RawBytes(tensor)};
}

}  // namespace

uf::Tensor ParseNpy(std::string_view file) {
  const std::string_view header = TakeHeader(file);
  const Element element = ParseElement(Enclosed(After(header, "descr"), '\'', '\'', "a plain element type"));
  const uf::Dims dims = ParseDims(Enclosed(After(header, "shape"), '(', ')', "a shape"));
  size_t size = element.size;
  for (const int64_t extent : dims) {
    if (__builtin_mul_overflow(size, extent, &size)) Refuse("the shape {} is too large", ShapeText(dims));
  }
  if (file.size() < size) {
    Refuse("the file is cut short: {} {} takes {} bytes, but {} follow the header", uf_dtype_name(element.dtype),
           ShapeText(dims), size, file.size());
  }

  std::string data(file.substr(0, size));
  if (After(header, "fortran_order").starts_with("True")) data = FromFortranOrder(data, dims, element.size);
  for (size_t at = 0; element.big_endian && at < size; at += element.word_size) {
    std::reverse(&data[at], &data[at] + element.word_size);
  }
  uf::Tensor tensor = uf::Tensor::Zeros(element.dtype, dims);
  if (element.dtype == UF_STRING) {
    UploadText(tensor, data, element);
  } else {
    uf::Check(uf_tensor_upload(tensor.get(), element.dtype, data.data(), size));
  }
  return tensor;
}

std::string SerializeNpy(const uf::Tensor& tensor) {
  if (!tensor || IsSequence(tensor)) Refuse("a .npy file holds one tensor; use a .pb file");
  const auto [code, data] = Encode(tensor);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': (", code);
  for (const int64_t extent : tensor.dims()) header += fmt::format("{},", extent);
  header += ")}";

  constexpr size_t kAlignment = 64, kPrefixSize = kMagic.size() + 4;
  header.append(kAlignment - 1 - (kPrefixSize + header.size()) % kAlignment, ' ');
  header += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return std::string(kMagic).append(version_and_length, 4) + header + data;
}

}  // namespace upflow::cli
