#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace upflow::cli {

std::string ReadFile(const std::string& path);

// The entry's path, and the N of an entry named <prefix>N<suffix>.
struct NumberedEntry {
  size_t number;
  std::string path;
};

// In order of their numbers.
std::vector<NumberedEntry> ListNumbered(const std::string& folder, std::string_view prefix, std::string_view suffix);

// A private folder, which goes with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Files that appear together or not at all: without Commit(), nothing is left behind, not even new folders.
class StagedFiles {
 public:
  StagedFiles() = default;
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  void Add(const std::string& path, std::string_view contents);
  void Commit();

 private:
  struct Staged {
    std::string temporary, destination;
  };

  void CreateFolder(const std::string& folder);

  std::vector<Staged> files_;
  std::vector<std::string> new_folders_;  // Parents first.
};

}  // namespace upflow::cli
