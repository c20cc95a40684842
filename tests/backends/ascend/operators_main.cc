// upflow-operators: one test for each model of a file of cases, on a card or on the emulator.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>

#include "tests/backends/ascend/harness.h"
#include "tests/graph/ops/operator_cases.h"
#include "tests/support/precision.h"

namespace upflow::testing {
namespace {

class Check : public ::testing::Test {
 public:
  static void Add(const std::string& name, const std::function<void()>& body) {
    ::testing::RegisterTest("Operators", name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [body] { return new Check(body); });
  }

 private:
  explicit Check(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

  std::function<void()> body_;
};

// upflow.h tells nothing about the chip, but the backend gives this as its reason to decline IsInf.
bool Saturates(const uf::Device& device) {
  try {
    LoadText(device, "g (float[2] x) => (y) { y = IsInf(x) }");
    return false;
  } catch (const uf::Error& error) {
    return std::strstr(error.what(), "floats saturate") != nullptr;
  }
}

int Main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  if (argc < 3 || !std::all_of(argv + 3, argv + argc, [](char* word) { return std::strchr(word, '=') != nullptr; })) {
    std::fputs("usage: upflow-operators CASES DEVICE [KEY=VALUE]... [--gtest_filter=PATTERN]\n", stderr);
    return 2;
  }
  std::vector<uf_option> options;
  for (int i = 3; i < argc; ++i) {
    char* equals = std::strchr(argv[i], '=');
    *equals = '\0';
    options.push_back({argv[i], equals + 1});
  }
  const std::vector<OperatorCase> cases = ReadOperatorCases(argv[1]);
  const uf::Runtime runtime = QuietRuntime(1);
  const uf::Device reference = uf::Device::Open(runtime, "reference");
  const uf::Device device = uf::Device::Open(runtime, argv[2], options);
  // Those chips also lack types and calls. Every other chip must take every case.
  const bool saturates = Saturates(device);

  size_t compared = 0;
  for (const OperatorCase& each : cases) {
    Check::Add(each.model.substr(each.model.find('(')), [&] {
      if (saturates && each.HasSpecialFloats()) GTEST_SKIP() << "floats saturate on this chip";
      try {
        const double tolerance = each.HasFloat32Product() ? ToleranceAskedFor(options) : 0;
        EXPECT_EQ(each.FaultOn(device, reference, UF_MODEL_NO_FALLBACK, tolerance), "");
        ++compared;
      } catch (const uf::Error& error) {
        if (saturates && error.code() == UF_UNSUPPORTED) GTEST_SKIP() << error.what();
        FAIL() << error.what();
      }
    });
  }
  Check::Add("MostCasesRan", [&] { EXPECT_GT(compared, cases.size() / 2); });
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace upflow::testing

int main(int argc, char** argv) {
  try {
    return upflow::testing::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "upflow-operators: %s\n", error.what());
    return 1;
  }
}
