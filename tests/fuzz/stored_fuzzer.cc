// What Upflow stores: precompiled models, cache entries and saved plans. An input's first byte says which it is.

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "graph/onnx/loader.h"
#include "scheduler/os/disk_cache.h"
#include "scheduler/store/precompiled_model.h"
#include "scheduler/store/saved_plan.h"
#include "tests/fuzz/require.h"

namespace upflow {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() { fs::create_directories(folder / "entries"); }
  ~Scratch() { fs::remove_all(folder); }

  const fs::path folder = fs::temp_directory_path() / fmt::format("upflow-fuzz-{}", getpid());
};

const Scratch kScratch;

Status ReadPrecompiled(std::string_view file) {
  const ModelSource source{.bytes = std::as_bytes(std::span(file)), .may_be_precompiled = true};
  InputFile input(source.bytes);
  UF_ASSIGN_OR_RETURN(const std::optional<PrecompiledModel> model, PrecompiledModel::Open(source, input));
  if (!model) return Ok();
  UF_ASSIGN_OR_RETURN(OnnxFiles files, model->ReadFiles());
  UF_RETURN_IF_ERROR(Sections::Parse(input)->ReadAllUnder("", files.owners).status());
  ModelFiles in_memory(files.model, files.external);
  ImportOptions changes;
  UF_RETURN_IF_ERROR(model->AddChanges(changes));
  return LoadOnnx(in_memory, changes).status();
}

// No mutation gets past a digest, so this signs its input: a name, a newline and the contents, with "@@" between parts.
Status SignAndReadPrecompiled(std::string_view parts) {
  SectionMap sections;
  while (parts.find('\n') != std::string_view::npos) {
    const std::string name(parts.substr(0, parts.find('\n')));
    parts.remove_prefix(name.size() + 1);
    sections[name] = parts.substr(0, parts.find("@@"));
    parts.remove_prefix(std::min(sections[name].size() + 2, parts.size()));
  }
  const fs::path path = kScratch.folder / "model.upflow";
  UF_RETURN_IF_ERROR(WriteSections(path, sections));
  std::string file(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(file.data(), std::ssize(file));
  InputFile input(std::as_bytes(std::span(file)));
  Owners owners;
  Require(*Sections::Parse(input)->ReadAllUnder("", owners) == sections, "sections survive their file");
  return ReadPrecompiled(file);
}

Status ReadEntry(std::string_view entry) {
  constexpr size_t kKeyOffset = 8, kHeaderSize = kKeyOffset + 2 * sizeof(Digest);
  static const Log kLog(LogLevel::kError, nullptr);
  const DiskCache cache(kScratch.folder, uint64_t{1} << 30, kLog);
  Digest key;
  entry.substr(std::min(kKeyOffset, entry.size())).copy(reinterpret_cast<char*>(&key), sizeof key);
  Require(cache.TryWriteFile(key, {&entry, 1}, nullptr).ok(), "the cache can be written");
  const std::optional<std::string> payload = cache.Read(key);
  Require(!payload || *payload == entry.substr(kHeaderSize), "an entry is whole or absent");
  cache.Write(key, entry);
  Require(cache.Read(key) == entry, "a damaged entry can be replaced");
  return cache.Clear();
}

Status ReadPlan(std::string_view bytes) {
  UF_ASSIGN_OR_RETURN(const SavedModel model, SavedModel::FromBytes(bytes));
  Require(SavedModel::FromBytes(model.ToBytes()).ok(), "a plan that was read can be written and read again");
  return Ok();
}

Status Read(char kind, std::string_view bytes) {
  switch (kind) {
    case 'P':
      return ReadPrecompiled(bytes);
    case 'S':
      return SignAndReadPrecompiled(bytes);
    case 'E':
      return ReadEntry(bytes);
    default:
      return ReadPlan(bytes);
  }
}

}  // namespace
}  // namespace upflow

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (input.empty()) return 0;
  const upflow::Status status = upflow::Guarded([&] { return upflow::Read(input[0], input.substr(1)); });
  upflow::Require(status.code() != upflow::ErrorCode::kInternal,
                  "an error names its cause, unlike: " + status.message());
  return 0;
}
