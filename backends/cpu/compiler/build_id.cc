#include "backends/cpu/compiler/build_id.h"

#include "graph/base/code_digest.h"
#include "graph/base/input_file.h"

namespace upflow::cpu {

std::string BuildIdOf(const std::string& path) {
  if (const std::optional<Digest> id = DigestOfBuildIdIn(path)) return ToString(*id);
  Result<InputFile> file = InputFile::Open(path);
  const Result<Digest> contents = file.ok() ? file->Hash() : file.status();
  return contents.ok() ? ToString(*contents) : "";
}

std::string OwnBuildId() {
  return ToString(DigestOfCodeAt(reinterpret_cast<const void*>(&OwnBuildId)).value_or(Digest()));
}

}  // namespace upflow::cpu
