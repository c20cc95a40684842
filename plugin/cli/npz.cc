#include "plugin/cli/npz.h"

#include <fmt/ranges.h>
#include <minizip/unzip.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "plugin/cli/npy.h"
#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

struct CloseArchive {
  void operator()(void* archive) const { unzClose(archive); }
};
using Archive = std::unique_ptr<void, CloseArchive>;

// minizip reads through stdio, so only the way that it opens a file has to change.
Archive OpenInMemory(std::string_view bytes) {
  zlib_filefunc64_def access{};
  fill_fopen64_filefunc(&access);
  access.zopen64_file = [](void* /*opaque*/, const void* view, int /*mode*/) -> void* {
    const auto& memory = *static_cast<const std::string_view*>(view);
    return fmemopen(const_cast<char*>(memory.data()), memory.size(), "rb");
  };
  Archive archive(unzOpen2_64(&bytes, &access));
  if (!archive) Refuse("the archive is cut short or damaged");
  return archive;
}

void Check(int result) {
  if (result < 0) Refuse("the archive is damaged, or uses a compression that NumPy does not (error {})", result);
}

std::string NameOfMember(const Archive& archive) {
  unz_file_info64 facts{};
  Check(unzGetCurrentFileInfo64(archive.get(), &facts, nullptr, 0, nullptr, 0, nullptr, 0));
  std::string name(facts.size_filename, '\0');
  Check(unzGetCurrentFileInfo64(archive.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0));
  return name;
}

// The size that the archive declares is not trusted with an allocation.
std::string ReadMember(const Archive& archive) {
  Check(unzOpenCurrentFile(archive.get()));
  std::string contents;
  char block[1 << 16];
  while (const int count = unzReadCurrentFile(archive.get(), block, sizeof block)) {
    Check(count);
    contents.append(block, count);
  }
  Check(unzCloseCurrentFile(archive.get()));  // Which compares the checksum.
  return contents;
}

}  // namespace

NpzArchive::NpzArchive(std::string file) : file_(std::move(file)) {
  if (!file_.starts_with("PK")) Refuse("not a .npz file; write one with numpy.savez");
  const Archive archive = OpenInMemory(file_);
  unz_global_info64 facts{};
  Check(unzGetGlobalInfo64(archive.get(), &facts));
  for (uint64_t index = 0; index < facts.number_entry; ++index) {
    if (index > 0) Check(unzGoToNextFile(archive.get()));
    std::string& name = names_.emplace_back(NameOfMember(archive));
    if (name.ends_with(".npy")) name.erase(name.rfind('.'));
  }
}

bool NpzArchive::Has(std::string_view name) const { return std::ranges::find(names_, name) != names_.end(); }

uf::Tensor NpzArchive::Read(std::string_view name) const {
  // Of a member that was appended again, the last counts.
  const auto found = std::find(names_.rbegin(), names_.rend(), name);
  if (found == names_.rend()) Refuse("it has no array \"{}\", only: \"{}\"", name, fmt::join(names_, "\" \""));
  const Archive archive = OpenInMemory(file_);
  for (auto earlier = found + 1; earlier != names_.rend(); ++earlier) Check(unzGoToNextFile(archive.get()));
  return Within(name, [&] { return ParseNpy(ReadMember(archive)); });
}

}  // namespace upflow::cli
