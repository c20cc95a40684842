#include "graph/onnx/raw_data.h"

#include <sys/mman.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <vector>

#include "graph/base/machine_memory.h"
#include "graph/onnx/model_bytes.h"
#include "graph/tensor/tensor.h"

namespace upflow::onnx {
namespace {

namespace fs = std::filesystem;

// Smaller weights would waste most of their pages, and a process may only have so many mappings.
constexpr size_t kSmallestMapped = size_t{64} << 10;
// A smaller file is read, so that nothing which happens to it later can reach the loaded model.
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

// A large weight gets pages of its own: malloc would keep them after a free, and would fault them in one at a time.
// They are not huge pages, which a virtual machine that returns its free memory provides several times more slowly.
Result<Tensor> AllocateBytes(size_t size) {
  Extents dims = {static_cast<int64_t>(size)};
  if (size < kSmallestMapped) return Tensor::Allocate(DType::kUint8, std::move(dims));
  UF_RETURN_IF_ERROR(CheckRoomOnMachine(size).In("allocating {} bytes", size));
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (data == MAP_FAILED) return OutOfMemory("the host has no {} bytes for it", size);
  return Tensor(DType::kUint8, std::move(dims), data, {data, [size](void* start) { munmap(start, size); }});
}

Result<SharedBytes> Copy(const void* data, size_t size) {
  UF_ASSIGN_OR_RETURN(const Tensor copy, AllocateBytes(size));
  std::copy_n(static_cast<const std::byte*>(data), size, copy.mutable_data());
  return SharedBytes{{copy.data(), size}, copy.owner()};
}

Result<SharedBytes> Read(const File& file, uint64_t offset, size_t size) {
  UF_ASSIGN_OR_RETURN(const Tensor copy, AllocateBytes(size));
  UF_RETURN_IF_ERROR(file.Read(offset, {copy.mutable_data(), size}));
  return SharedBytes{{copy.data(), size}, copy.owner()};
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Where a model's data may really lie, with all links resolved.
std::vector<fs::path> TrustedFolders(const std::string& folder, const std::string& model_path) {
  std::error_code ignored;  // A failure gives an empty path, which holds nothing.
  const fs::path real_folder = fs::canonical(folder, ignored);
  std::vector<fs::path> trusted = {real_folder, fs::canonical(model_path, ignored).parent_path()};
  // In Hugging Face's cache, the files under <repository>/snapshots are links into <repository>/blobs.
  for (fs::path above = real_folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "snapshots") trusted.push_back(above.parent_path() / "blobs");
  }
  return trusted;
}

}  // namespace

RawDataSource::RawDataSource(const File& model, std::string model_path, const std::string& folder)
    : file_(&model),
      model_path_(std::move(model_path)),
      folder_(folder.empty() ? fs::path(model_path_).parent_path().string() : folder) {
  if (folder_.empty()) folder_.push_back('.');
  budget_.AddFile(model_path_, model.size());
}

RawDataSource::RawDataSource(std::span<const std::byte> model, std::string folder)
    : bytes_(model), folder_(std::move(folder)) {
  budget_.AddFile("", model.size());
}

bool RawDataSource::HasRawData(const proto::TensorProto& tensor) {
  return !tensor.raw_data().empty() || tensor.data_location() == proto::TensorProto::EXTERNAL ||
         FindEntry(tensor, kEmbeddedOffset) != nullptr;
}

Result<SharedBytes> RawDataSource::Get(const proto::TensorProto& tensor, size_t size, size_t element_size) {
  if (FindEntry(tensor, kEmbeddedOffset) != nullptr) return GetEmbedded(tensor, size);
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
    const std::string* location = FindEntry(tensor, "location");
    if (location == nullptr) return InvalidModel("its data is external, but it names no location");
    return GetExternal(tensor, *location, size, element_size).In("external data \"{}\"", *location);
  }
  UF_RETURN_IF_ERROR(CheckLength(tensor.raw_data().size(), size));
  return Copy(tensor.raw_data().data(), size);
}

Result<SharedBytes> RawDataSource::GetEmbedded(const proto::TensorProto& tensor, size_t size) {
  UF_ASSIGN_OR_RETURN(const uint64_t offset, NumberEntry(tensor, kEmbeddedOffset, 0));
  UF_ASSIGN_OR_RETURN(const uint64_t length, NumberEntry(tensor, kEmbeddedLength, 0));
  UF_RETURN_IF_ERROR(CheckLength(length, size));
  UF_RETURN_IF_ERROR(CheckRange(offset, size, file_ != nullptr ? file_->size() : bytes_.size()));
  UF_RETURN_IF_ERROR(budget_.SpendBytes(size));
  return file_ != nullptr ? Read(*file_, offset, size) : Copy(bytes_.data() + offset, size);
}

Result<SharedBytes> RawDataSource::GetExternal(const proto::TensorProto& tensor, const std::string& location,
                                               size_t size, size_t element_size) {
  UF_ASSIGN_OR_RETURN(const uint64_t offset, NumberEntry(tensor, "offset", 0));
  UF_ASSIGN_OR_RETURN(const uint64_t length, NumberEntry(tensor, "length", size));
  UF_RETURN_IF_ERROR(CheckLength(length, size));
  if (external_in_memory_ != nullptr) {
    const auto found = external_in_memory_->find(location);
    if (found == external_in_memory_->end()) return InvalidModel("it is missing");
    UF_RETURN_IF_ERROR(CheckRange(offset, size, found->second.size()));
    return Copy(found->second.data() + offset, size);
  }
  if (open_file_ == nullptr || location != open_location_) {
    UF_ASSIGN_OR_RETURN(const std::string path, Resolve(location));
    UF_ASSIGN_OR_RETURN(open_file_, File::Open(path));
    open_location_ = location;
    locations_.insert(location);
    budget_.AddFile(path, open_file_->size());
  }
  UF_RETURN_IF_ERROR(CheckRange(offset, size, open_file_->size()));
  UF_RETURN_IF_ERROR(budget_.SpendBytes(size));
  const bool mappable =
      open_file_->size() >= kSmallestMappedFile && size >= kSmallestMapped && offset % element_size == 0;
  return mappable ? open_file_->Map(offset, size) : Read(*open_file_, offset, size);
}

Result<std::string> RawDataSource::Resolve(const std::string& location) const {
  if (folder_.empty()) return InvalidArgument("no folder is known; load from a path, or name the folder of the data");
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    return InvalidModel("it is outside the model's folder; a location must be a relative path within {}", folder_);
  }
  std::error_code error;
  const fs::path real = fs::canonical(folder_ / relative, error);
  if (error) return NotFound("cannot find it in {}: {}; copy it along with the model", folder_, error.message());
  for (const fs::path& trusted : TrustedFolders(folder_, model_path_)) {
    if (IsWithin(real, trusted)) return real.string();
  }
  return InvalidModel("it is a link to {}, outside the model's folder; put the file itself in {}", real.string(),
                      folder_);
}

}  // namespace upflow::onnx
