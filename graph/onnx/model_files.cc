#include "graph/onnx/model_files.h"

#include <algorithm>
#include <filesystem>
#include <utility>

namespace upflow {
namespace {

namespace fs = std::filesystem;

// Some models have a file for each weight.
constexpr size_t kMostOpen = 32;

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Where a model's data may really lie, with all links resolved.
std::vector<fs::path> TrustedFolders(const std::string& folder, const std::string& model_path) {
  std::error_code ignored;  // A failure gives an empty path, which holds nothing.
  const fs::path real_folder = fs::canonical(folder, ignored);
  std::vector<fs::path> trusted = {real_folder, fs::canonical(model_path, ignored).parent_path()};
  // In Hugging Face's cache, the files under models--ORG--NAME/snapshots are links into that repository's blobs, which
  // may be links into the blobs that all repositories share.
  for (fs::path above = real_folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() != "snapshots") continue;
    const fs::path repository = above.parent_path();
    trusted.push_back(repository / "blobs");
    if (repository.filename().native().find("--") != std::string::npos) {
      trusted.push_back(repository.parent_path() / "blobs");
    }
  }
  return trusted;
}

}  // namespace

Result<ModelFiles> ModelFiles::Open(const std::string& path, const std::string& data_folder) {
  UF_ASSIGN_OR_RETURN(InputFile model, InputFile::Open(path));
  const std::string folder = data_folder.empty() ? fs::path(path).parent_path().string() : data_folder;
  return ModelFiles(std::move(model), folder.empty() ? "." : folder);
}

ModelFiles::ModelFiles(std::span<const std::byte> model, std::string data_folder)
    : ModelFiles(InputFile(model), std::move(data_folder)) {}

ModelFiles::ModelFiles(std::string_view model, const std::map<std::string, std::string_view>& data_by_location)
    : model_(std::as_bytes(std::span(model))), has_data_in_memory_(true) {
  for (const auto& [location, bytes] : data_by_location) {
    by_location_[location] = &by_real_path_.try_emplace(location, std::as_bytes(std::span(bytes))).first->second;
  }
}

Result<InputFile*> ModelFiles::External(const std::string& location) {
  const auto known = by_location_.find(location);
  if (has_data_in_memory_) {
    if (known == by_location_.end()) return InvalidModel("it is missing");
    return known->second;
  }
  UF_ASSIGN_OR_RETURN(InputFile* const file, known != by_location_.end() ? known->second : OpenExternal(location));
  if (std::ranges::count(open_, file) != 0) return file;
  if (open_.size() == kMostOpen) {
    UF_RETURN_IF_ERROR(open_.front()->Close().In("{}", open_.front()->path()));
    open_.erase(open_.begin());
  }
  if (!file->is_open()) UF_RETURN_IF_ERROR(file->Reopen());
  return open_.emplace_back(file);
}

Status ModelFiles::CheckUnchanged() {
  UF_RETURN_IF_ERROR(model_.CheckUnchanged());
  for (InputFile* file : open_) UF_RETURN_IF_ERROR(file->CheckUnchanged().In("{}", file->path()));
  if (model_.path().empty() || open_.empty()) return Ok();
  // The data was found by its path, later than the model.
  struct stat facts{};
  if (stat(model_.path().c_str(), &facts) != 0 || FileStamp::Of(facts).IsOfSameFileAs(model_.stamp())) return Ok();
  return InvalidModel("the model was replaced while its external data was being read; try again");
}

Result<InputFile*> ModelFiles::OpenExternal(const std::string& location) {
  UF_ASSIGN_OR_RETURN(const std::string path, Resolve(location));
  if (!by_real_path_.contains(path)) {
    UF_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
    by_real_path_.emplace(path, std::move(file));
  }
  return by_location_[location] = &by_real_path_.at(path);
}

Result<std::string> ModelFiles::Resolve(const std::string& location) const {
  if (folder_.empty()) return InvalidArgument("no folder is known; load from a path, or name the folder of the data");
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    return InvalidModel("it is outside the model's folder; a location must be a relative path within {}", folder_);
  }
  std::error_code error;
  const fs::path real = fs::canonical(folder_ / relative, error);
  if (error) return NotFound("cannot find it in {}: {}; copy it along with the model", folder_, error.message());
  for (const fs::path& trusted : TrustedFolders(folder_, model_.path())) {
    if (IsWithin(real, trusted)) return real.string();
  }
  return InvalidModel("it is a link to {}, outside the model's folder; put the file itself in {}", real.string(),
                      folder_);
}

}  // namespace upflow
