#include "plugin/cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

std::string ReadFile(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents;
  char block[1 << 16];
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(block, std::fread(block, 1, sizeof block, file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) Refuse("cannot read {}: {}", path, std::strerror(errno));
  return contents;
}

std::vector<NumberedEntry> ListNumbered(const std::string& folder, std::string_view prefix, std::string_view suffix) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) Refuse("cannot list {}: {}", folder, error.message());
  std::vector<NumberedEntry> found;
  for (const fs::path& path : entries) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix)) continue;
    size_t number = 0;
    const auto [rest, failure] = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (failure == std::errc() && rest == suffix) found.push_back({number, path});
  }
  std::ranges::sort(found, {}, &NumberedEntry::number);
  return found;
}

TemporaryFolder::TemporaryFolder() : path_(fs::temp_directory_path() / "upflow-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) Refuse("cannot create the folder {}: {}", path_, std::strerror(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

StagedFiles::~StagedFiles() {
  for (const Staged& file : files_) unlink(file.temporary.c_str());
  for (size_t i = new_folders_.size(); i-- > 0;) rmdir(new_folders_[i].c_str());
}

void StagedFiles::CreateFolder(const std::string& folder) {
  fs::path partial;
  for (const fs::path& part : fs::path(folder)) {
    partial /= part;
    std::error_code error;
    if (fs::create_directory(partial, error)) new_folders_.push_back(partial);
    if (error) Refuse("cannot create the folder {}: {}", partial.string(), error.message());
  }
}

void StagedFiles::Add(const std::string& path, std::string_view contents) {
  // Renaming would replace a pipe or a device, and fail on a folder after other files have appeared.
  if (fs::exists(path) && !fs::is_regular_file(path)) Refuse("cannot write {}: it is not a regular file", path);
  CreateFolder(fs::path(path).parent_path());
  files_.push_back({fmt::format("{}.{}-{}.partial", path, getpid(), files_.size()), path});
  File file(std::fopen(files_.back().temporary.c_str(), "wb"));
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fclose(file.release()) != 0) {
    Refuse("cannot write {}: {}", path, std::strerror(errno));
  }
}

void StagedFiles::Commit() {
  for (const auto& [temporary, destination] : files_) {
    if (std::rename(temporary.c_str(), destination.c_str()) != 0) {
      Refuse("cannot write {}: {}", destination, std::strerror(errno));
    }
  }
  files_.clear();
  new_folders_.clear();
}

}  // namespace upflow::cli
