#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/conformance/subject.h"

namespace upflow::conformance {
namespace {

constexpr char kUsage[] =
    "usage: upflow-conformance PLUGIN [DEVICE [KEY=VALUE]...] [--gtest_filter=PATTERN]\n"
    "Checks a backend against backend.h. DEVICE defaults to the first kind that the plugin lists.\n";

Subject subject;

// Returns why the plugin cannot be tested at all, or "".
std::string OpenPlugin(const char* path) {
  char absolute[PATH_MAX];
  if (realpath(path, absolute) == nullptr) return std::strerror(errno);
  subject.path = absolute;
  void* library = dlopen(absolute, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return dlerror();
  subject.query = reinterpret_cast<decltype(subject.query)>(dlsym(library, "uf_backend_query"));
  if (subject.query == nullptr) return "it does not export uf_backend_query";
  const ufb_backend* table = subject.query(UFB_ABI_MAJOR);
  if (table == nullptr) return "it does not serve backend ABI " + std::to_string(UFB_ABI_MAJOR);
  std::memcpy(&subject.backend, table, std::min(table->struct_size, sizeof(ufb_backend)));
  if (subject.backend.kind_count == 0) return "it lists no device kind";
  subject.device = subject.backend.kinds[0]->name;
  return "";
}

int Main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  const auto is_option = [](const char* word) { return std::strchr(word, '=') != nullptr; };
  if (argc < 2 || argv[1][0] == '-' || !std::all_of(argv + std::min(argc, 3), argv + argc, is_option)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  if (const std::string fault = OpenPlugin(argv[1]); !fault.empty()) {
    std::fprintf(stderr, "%s: %s\n", argv[1], fault.c_str());
    return 1;
  }
  if (argc > 2) subject.device = argv[2];
  for (int i = 3; i < argc; ++i) {
    char* equals = std::strchr(argv[i], '=');
    *equals = '\0';
    subject.options.push_back({argv[i], equals + 1});
  }
  return RUN_ALL_TESTS();
}

}  // namespace

const Subject& TheSubject() { return subject; }

}  // namespace upflow::conformance

int main(int argc, char** argv) { return upflow::conformance::Main(argc, argv); }
