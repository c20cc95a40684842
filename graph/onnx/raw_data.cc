#include "graph/onnx/raw_data.h"

#include <charconv>

#include "graph/base/cancellation.h"
#include "graph/onnx/model_bytes.h"

namespace upflow::onnx {
namespace {

// Smaller weights would waste most of their pages, and a process may only have so many mappings.
constexpr size_t kSmallestMapped = size_t{64} << 10;
// A smaller file is read: a mapping holds up those who would write to the file.
constexpr uint64_t kSmallestMappedFile = uint64_t{1} << 30;

const std::string* FindEntry(const proto::TensorProto& tensor, std::string_view key) {
  for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

Result<uint64_t> NumberEntry(const proto::TensorProto& tensor, std::string_view key, uint64_t if_absent) {
  const std::string* text = FindEntry(tensor, key);
  if (text == nullptr) return if_absent;
  uint64_t number = 0;
  const char* const end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, number);
  if (error != std::errc() || stop != end) return InvalidModel("{} is \"{}\", not a count of bytes", key, *text);
  return number;
}

Status CheckLength(uint64_t found, size_t needed) {
  return found == needed ? Ok() : InvalidModel("it has {} bytes of data, but its shape needs {}", found, needed);
}

Status CheckRange(uint64_t offset, size_t size, uint64_t file_size) {
  if (offset <= file_size && size <= file_size - offset) return Ok();
  return InvalidModel("the file is too short: it has {} bytes, but {} are needed from byte {} on", file_size, size,
                      offset);
}

}  // namespace

RawDataSource::RawDataSource(ModelFiles& files) : files_(&files) {
  budget_.AddFile(files.model().path(), files.model().size());
}

bool RawDataSource::HasRawData(const proto::TensorProto& tensor) {
  return !tensor.raw_data().empty() || tensor.data_location() == proto::TensorProto::EXTERNAL ||
         FindEntry(tensor, kEmbeddedOffset) != nullptr;
}

Result<SharedBytes> RawDataSource::Get(const proto::TensorProto& tensor, size_t size, size_t element_size) {
  UF_RETURN_IF_ERROR(Cancellation::Check());
  const bool is_embedded = FindEntry(tensor, kEmbeddedOffset) != nullptr;
  if (files_ == nullptr && (is_embedded || tensor.data_location() == proto::TensorProto::EXTERNAL)) {
    return InvalidArgument("its data is external, but a lone tensor must hold its own");
  }
  if (is_embedded) return GetEmbedded(tensor, size);
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
    const std::string* location = FindEntry(tensor, "location");
    if (location == nullptr) return InvalidModel("its data is external, but it names no location");
    return GetExternal(tensor, *location, size, element_size).In("external data \"{}\"", *location);
  }
  UF_RETURN_IF_ERROR(CheckLength(tensor.raw_data().size(), size));
  return InputFile(std::as_bytes(std::span(tensor.raw_data()))).Copy(0, size);
}

Result<SharedBytes> RawDataSource::GetEmbedded(const proto::TensorProto& tensor, size_t size) {
  UF_ASSIGN_OR_RETURN(const uint64_t offset, NumberEntry(tensor, kEmbeddedOffset, 0));
  UF_ASSIGN_OR_RETURN(const uint64_t length, NumberEntry(tensor, kEmbeddedLength, 0));
  UF_RETURN_IF_ERROR(CheckLength(length, size));
  UF_RETURN_IF_ERROR(CheckRange(offset, size, files_->model().size()));
  UF_RETURN_IF_ERROR(budget_.SpendBytes(size));
  return files_->model().Copy(offset, size);
}

Result<SharedBytes> RawDataSource::GetExternal(const proto::TensorProto& tensor, const std::string& location,
                                               size_t size, size_t element_size) {
  UF_ASSIGN_OR_RETURN(const uint64_t offset, NumberEntry(tensor, "offset", 0));
  UF_ASSIGN_OR_RETURN(const uint64_t length, NumberEntry(tensor, "length", 0));
  if (length != 0) UF_RETURN_IF_ERROR(CheckLength(length, size));
  UF_ASSIGN_OR_RETURN(InputFile* const file, files_->External(location));
  budget_.AddFile(file->path().empty() ? location : file->path(), file->size());
  UF_RETURN_IF_ERROR(CheckRange(offset, size, file->size()));
  UF_RETURN_IF_ERROR(budget_.SpendBytes(size));
  const bool mappable = file->size() >= kSmallestMappedFile && size >= kSmallestMapped && offset % element_size == 0;
  return mappable ? file->Map(offset, size) : file->Copy(offset, size);
}

}  // namespace upflow::onnx
