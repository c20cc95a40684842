#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/base/input_file.h"

namespace upflow {

// The files of one model, each opened once for a whole load. So the cache's key, the parser and a precompiled copy all
// see the same bytes, whatever a deployment does to the paths meanwhile.
class ModelFiles {
 public:
  // An empty `data_folder` means the model's own.
  static Result<ModelFiles> Open(const std::string& path, const std::string& data_folder);
  // These two borrow the bytes. An empty `data_folder` refuses external data.
  ModelFiles(std::span<const std::byte> model, std::string data_folder);
  ModelFiles(std::string_view model, const std::map<std::string, std::string_view>& data_by_location);

  InputFile& model() { return model_; }
  // The file that a tensor's `location` names. Read it before the next call, which may close it.
  Result<InputFile*> External(const std::string& location);
  // Those that have been asked for, by location.
  const std::map<std::string, InputFile*>& externals() const { return by_location_; }

  // An error unless what has been read is of one version of the model.
  Status CheckUnchanged();

 private:
  ModelFiles(InputFile model, std::string data_folder) : model_(std::move(model)), folder_(std::move(data_folder)) {}
  Result<InputFile*> OpenExternal(const std::string& location);
  Result<std::string> Resolve(const std::string& location) const;

  InputFile model_;
  std::string folder_;
  bool has_data_in_memory_ = false;
  std::map<std::string, InputFile> by_real_path_;
  std::map<std::string, InputFile*> by_location_;
  std::vector<InputFile*> open_;
};

}  // namespace upflow
