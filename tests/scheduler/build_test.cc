// The parallel build and the kernel cache.

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <thread>

#include "tests/scheduler/rig.h"

namespace upflow::testing {
namespace {

const std::string kHundredNodes = "g (float[N] x) => (v100) {" + Chain("x", "v", {"Abs", "Relu", "Neg"}, 100) + "}";
constexpr std::string_view kOneNode = "g (float[N] x) => (y) { [first] y = Neg(x) }";

uint64_t BuiltWith(const TempFolder& cache, std::string_view text, const std::vector<uf_option>& options = {}) {
  const Rig rig("probe", {.cache_dir = cache.path().c_str()}, options);
  return rig.Load(text).BuildStats().kernels_built;
}

// Starts this executable again, to run the next test alone.
pid_t StartProcess(const TempFolder& cache, const std::string& device, const std::string& expectation) {
  std::string settings[] = {"CACHE=" + cache.path(), "DEVICE=" + device, "EXPECT=" + expectation};
  std::vector<char*> environment{settings[0].data(), settings[1].data(), settings[2].data()};
  for (char** setting = environ; *setting != nullptr; ++setting) environment.push_back(*setting);
  environment.push_back(nullptr);
  // Under qemu, the link itself is qemu.
  std::string words[] = {std::filesystem::read_symlink("/proc/self/exe"), "--gtest_filter=Build.ALoadInThisProcess*",
                         "--gtest_brief=1"};
  char* const arguments[] = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t child = -1;
  EXPECT_EQ(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environment.data()), 0);
  return child;
}

bool Succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Build, ALoadInThisProcessGivesTheRightAnswer) {
  const auto setting = [](const char* name, const char* otherwise) {
    return getenv(name) != nullptr ? getenv(name) : otherwise;
  };
  const Rig rig(setting("DEVICE", "probe"), {.cache_dir = setting("CACHE", "")});
  const auto model = rig.Load(kHundredNodes);
  EXPECT_THAT(First(model.Run({Vector({-2, 3})})), ElementsAre(2, 3));
  if (setting("EXPECT", "") == std::string_view("cached")) {
    EXPECT_EQ(model.BuildStats().kernels_built, 0);
    EXPECT_EQ(model.BuildStats().kernels_cached, 3);
  }
}

TEST(Build, EachDistinctKernelIsBuiltOnceAndASecondProcessBuildsNone) {
  for (const char* device : {"probe", "cpu"}) {
    const TempFolder cache;
    Rig rig(device, {.cache_dir = cache.path().c_str()});
    const uf_build_stats stats = rig.Load(kHundredNodes).BuildStats();
    EXPECT_EQ(stats.kernels_built, 3);
    EXPECT_EQ(stats.kernels_shared, 97);
    EXPECT_TRUE(Succeeds(StartProcess(cache, device, "cached")));
  }
}

TEST(Build, SeveralProcessesFillOneCacheAtOnce) {
  const TempFolder cache;
  std::vector<pid_t> children(4);
  for (pid_t& child : children) child = StartProcess(cache, "cpu", "");
  for (const pid_t child : children) EXPECT_TRUE(Succeeds(child));
  EXPECT_TRUE(Succeeds(StartProcess(cache, "cpu", "cached")));
}

TEST(Build, SimultaneousLoadsShareTheirCompiles) {
  Rig rig;
  uf::Model models[2];
  rig.director.Hold("build");
  {
    const std::jthread first([&] { models[0] = rig.Load(kHundredNodes); });
    const std::jthread second([&] { models[1] = rig.Load(kHundredNodes); });
    EXPECT_TRUE(rig.director.Reaches("build", 2));
    rig.director.Release();
  }
  EXPECT_EQ(rig.director.Count("build"), 3);
  EXPECT_EQ(models[0].BuildStats().kernels_built + models[1].BuildStats().kernels_built, 3);
}

TEST(Build, ExactlyAsManyCompilesOverlapAsThereAreThreads) {
  const std::string text = "g (float[N] x) => (y) { a = Abs(x) b = Neg(a) c = Add(a, b) d = Relu(c) y = Mul(d, x) }";
  for (const uint32_t limit : {1, 2, 3}) {
    Rig rig("probe", {.threads = limit});
    std::vector<uf_build_progress> reports;
    const auto note = [](void* list, const uf_build_progress* progress) {
      static_cast<std::vector<uf_build_progress>*>(list)->push_back(*progress);
    };
    rig.director.Hold("build");
    std::jthread loader(
        [&] { rig.Load(text, {.flags = UF_MODEL_NO_OPTIMIZE, .on_progress = note, .progress_user_data = &reports}); });
    EXPECT_TRUE(rig.director.Reaches("build", limit));
    EXPECT_EQ(rig.director.Count("build"), limit);
    rig.director.Release();
    loader.join();

    ASSERT_EQ(reports.size(), 5);
    for (size_t index = 0; index < reports.size(); ++index) {
      const auto overlaps = [&](const auto& other) {
        return other.start_ms <= reports[index].start_ms && reports[index].start_ms < other.end_ms;
      };
      EXPECT_LE(std::count_if(reports.begin(), reports.end(), overlaps), limit);
      EXPECT_EQ(reports[index].done, index + 1);
      EXPECT_EQ(reports[index].total, 5);
    }
  }
}

TEST(Build, OutputsAreBitIdenticalForOneWorkerAndMany) {
  const auto run_with = [](uint32_t threads) {
    Floats x(96 * 96);
    for (size_t index = 0; index < x.size(); ++index) x[index] = static_cast<float>(index * 7919 % 101) / 97 - 0.5F;
    const Rig rig("cpu", {.threads = threads});
    const auto model =
        rig.Load("g (float[N, 96] x) => (y) { a = MatMul(x, x) b = Softmax(a) c = Erf(b) y = MatMul(c, a) }");
    return First(model.Run({uf::Tensor::From({96, 96}, x)}));
  };
  EXPECT_EQ(run_with(1), run_with(4));
}

TEST(Build, TheFirstFailingNodeIsNamedWhateverTheWorkersAndARetrySucceeds) {
  for (const uint32_t threads : {1, 3}) {
    const TempFolder cache;
    Rig rig("probe", {.threads = threads, .cache_dir = cache.path().c_str()});
    rig.director.Fail("build Relu");
    rig.director.Fail("build Neg");
    EXPECT_THAT(ErrorOf([&] { rig.Load(kHundredNodes); }),
                AllOf(HasSubstr("\"v2\" (Relu)"), HasSubstr("the probe's build failed")));
    EXPECT_EQ(rig.Load(kHundredNodes).BuildStats().kernels_built, 2);
  }
}

TEST(Build, AKernelThatTheBackendPutsOffIsAskedForAgain) {
  Rig rig("probe", {.threads = 1});
  rig.director.Fail("build Abs", 0, ErrorCode::kCancelled);
  EXPECT_EQ(rig.Load(kHundredNodes).BuildStats().kernels_built, 3);
  EXPECT_EQ(rig.director.Count("build Abs"), 2);
}

TEST(Build, AFusedKernelThatFailsFallsBackToItsOperatorsAndSaysSo) {
  Rig rig("probe", {}, {{"fuse", "1"}});
  rig.director.Fail("build Abs+Neg");
  const auto model = rig.Load("g (float[N] x) => (y) { a = Abs(x) b = Neg(a) c = Add(b, x) y = Mul(c, c) }", {});
  EXPECT_THAT(First(model.Run({Vector({-1, 1})})), ElementsAre(4, 0));
  EXPECT_THAT(rig.warnings,
              ElementsAre(AllOf(HasSubstr("Abs+Neg"), HasSubstr("the probe's build failed"), HasSubstr("unfused"))));
  for (const char* kernel : {"launch Abs", "launch Neg", "launch Add+Mul"})
    EXPECT_EQ(rig.director.Count(kernel), 1) << kernel;
  EXPECT_EQ(model.BuildStats().kernels_built, 3);
}

TEST(Build, AFallbackIsReportedAndCanBeForbidden) {
  const Rig rig;
  constexpr std::string_view kText = "g (float[N] x) => (y) { [e] a = Exp(x) b = Neg(a) [s] y = Sign(b) }";
  EXPECT_THAT(First(rig.Load(kText).Run({Vector({0})})), ElementsAre(-1));
  EXPECT_THAT(rig.warnings, ElementsAre(HasSubstr("Exp falls back to cpu"), HasSubstr("Sign falls back to cpu")));
  EXPECT_THAT(ErrorOf([&] { rig.Load(kText, {.flags = UF_MODEL_NO_FALLBACK}); }),
              AllOf(HasSubstr("\"e\" (Exp)"), HasSubstr("\"s\" (Sign)")));
}

TEST(KernelCache, RenamingHitsAndAnotherBackendVersionMisses) {
  const TempFolder cache;
  EXPECT_EQ(BuiltWith(cache, kOneNode), 1);
  EXPECT_EQ(BuiltWith(cache, "other (float[M] in) => (out) { [second] out = Neg(in) }"), 0);
  EXPECT_EQ(BuiltWith(cache, kOneNode, {{"version", "2"}}), 1);
}

TEST(KernelCache, RebuildsEveryKindOfDamagedEntry) {
  const auto overwrite = [](const std::string& path, long offset) {
    FILE* file = std::fopen(path.c_str(), "r+");
    std::fseek(file, offset, offset < 0 ? SEEK_END : SEEK_SET);
    std::fputc('!', file);
    return std::fclose(file);
  };
  const std::pair<const char*, std::function<int(const std::string&)>> damages[] = {
      {"cut short", [](const std::string& path) { return truncate(path.c_str(), 45); }},
      {"empty", [](const std::string& path) { return truncate(path.c_str(), 0); }},
      {"a changed payload", [&](const std::string& path) { return overwrite(path, -1); }},
      {"another version", [&](const std::string& path) { return overwrite(path, 7); }},
      {"writable by others", [](const std::string& path) { return chmod(path.c_str(), 0666); }},
      {"left by a killed writer",
       [](const std::string& path) {
         return truncate(path.c_str(), 45) + rename(path.c_str(), (path + ".partial.abcdef").c_str());
       }},
  };
  for (const auto& [name, damage] : damages) {
    const TempFolder cache;
    BuiltWith(cache, kOneNode);
    for (const std::string& file : cache.Files()) ASSERT_EQ(damage(file), 0);
    EXPECT_EQ(BuiltWith(cache, kOneNode), 1) << name;
    EXPECT_EQ(BuiltWith(cache, kOneNode), 0) << name;
  }
}

TEST(KernelCache, StaysWithinItsLimitAndKeepsEntriesPrivate) {
  const TempFolder cache;
  Rig("probe", {.cache_dir = cache.path().c_str(), .cache_limit = 120}).Load(kHundredNodes);
  ASSERT_EQ(cache.Files().size(), 2) << "each of the three has 55 or 56 bytes";
  struct stat facts{};
  stat(cache.Files()[0].c_str(), &facts);
  EXPECT_EQ(facts.st_mode & 077, 0);
}

TEST(KernelCache, AFolderThatCannotBeWrittenCostsOneWarning) {
  const Rig rig("probe", {.cache_dir = "/dev/null/cache"});
  EXPECT_THAT(First(rig.Load(kHundredNodes).Run({Vector({-2})})), ElementsAre(2));
  EXPECT_THAT(rig.warnings, ElementsAre(HasSubstr("cannot write to the cache")));
}

}  // namespace
}  // namespace upflow::testing
