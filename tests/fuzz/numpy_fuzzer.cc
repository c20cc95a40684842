// Reads a .npy or .npz file as the command line does, and writes each of its arrays back.

#include "plugin/cli/npy.h"
#include "plugin/cli/npz.h"
#include "plugin/cli/values.h"
#include "tests/fuzz/require.h"

namespace upflow::cli {
namespace {

void WriteBack(const uf::Tensor& array) {
  Require(Summary(array).starts_with(TypeText(array)), "an array can be shown");
  if (array.Describe().dtype == UF_STRING) return;
  const uf::Tensor copy = ParseNpy(SerializeNpy(array));
  Require(TypeText(copy) == TypeText(array) && RawBytes(copy) == RawBytes(array), "an array survives its file");
}

std::vector<NamedValue> ArraysOf(std::string_view file) {
  try {
    if (!file.starts_with("PK")) return {{"", ParseNpy(file)}};
    const NpzArchive archive{std::string(file)};
    std::vector<NamedValue> arrays;
    for (const std::string& name : archive.names()) arrays.push_back({name, archive.Read(name)});
    return arrays;
  } catch (const uf::Error& error) {
    Require(error.code() != UF_INTERNAL, std::string("an error names its cause, unlike: ") + error.what());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): an archive may unpack past this host's memory.
  }
  return {};
}

}  // namespace
}  // namespace upflow::cli

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const auto& [name, array] : upflow::cli::ArraysOf({reinterpret_cast<const char*>(data), size})) {
    upflow::cli::WriteBack(array);
  }
  return 0;
}
