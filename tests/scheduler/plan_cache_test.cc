// The cache's second level: whole plans with their packed weights.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "tests/scheduler/rig.h"
#include "tests/support/onnx_text.h"

namespace upflow::testing {
namespace {

constexpr int kWidth = 600;  // Enough weights for the plan to be cached.

class PlanCache : public ::testing::Test {
 protected:
  // y = Flatten(x) W, where each weight is `digit`.
  void WriteModel(char digit) const {
    std::string weights(2 * kWidth * kWidth - 1, ',');
    for (size_t index = 0; index < weights.size(); index += 2) weights[index] = digit;
    const std::string bytes =
        OnnxFromText(fmt::format("g (float[N, 2, {1}] x) => (y, n) <float[{0}, {0}] w = {{{2}}}> {{ f = Flatten(x) y = "
                                 "MatMul(f, w) n = Shape(x) }}",
                                 kWidth, kWidth / 2, weights));
    FILE* file = std::fopen(path_.c_str(), "w");
    std::fwrite(bytes.data(), 1, bytes.size(), file);
    std::fclose(file);
  }

  // Returns whether the weights came mapped from the cache, rather than into memory of this process's own.
  bool StartsWarm(float weight) const {
    const Rig rig("cpu", {.cache_dir = cache_.path().c_str()});
    const auto model = uf::Model::Load(rig.device, path_);
    const bool is_mapped = rig.device.Memory().live_bytes < kWidth * kWidth;
    const uf::Tensors outputs = model.Run({uf::Tensor::From({3, 2, kWidth / 2}, Floats(3 * kWidth, 1))});
    EXPECT_EQ(First(outputs), Floats(3 * kWidth, weight * kWidth));
    EXPECT_THAT(outputs[1].Download<int64_t>(), ElementsAre(3, 2, kWidth / 2));
    EXPECT_STREQ(model.Input(0).dim_names[0], "N");
    return is_mapped;
  }

  const TempFolder cache_;
  const TempFolder models_;
  const std::string path_ = models_.path() + "/model.onnx";
};

TEST_F(PlanCache, AModelReplacedByOneOfTheSameSizeAndTimeIsNoticed) {
  WriteModel('1');
  EXPECT_FALSE(StartsWarm(1));
  EXPECT_TRUE(StartsWarm(1));
  struct stat facts{};
  stat(path_.c_str(), &facts);
  WriteModel('2');
  const timespec times[] = {facts.st_atim, facts.st_mtim};
  utimensat(AT_FDCWD, path_.c_str(), times, 0);
  EXPECT_FALSE(StartsWarm(2));
  EXPECT_TRUE(StartsWarm(2));
}

TEST_F(PlanCache, DamagedOrMissingWeightsArePackedAgain) {
  WriteModel('3');
  StartsWarm(3);
  const std::vector<std::string> files = cache_.Files();
  const auto is_large = [](const std::string& path) {
    struct stat facts{};
    return stat(path.c_str(), &facts) == 0 && facts.st_size > kWidth * kWidth;
  };
  const std::string weights = *std::find_if(files.begin(), files.end(), is_large);
  const auto overwrite = [&] {
    const int file = open(weights.c_str(), O_WRONLY | O_CLOEXEC);
    return pwrite(file, "junk", 4, 4096) == 4 ? close(file) : -1;
  };
  const std::function<int()> damages[] = {overwrite, [&] { return truncate(weights.c_str(), 4096); },
                                          [&] { return unlink(weights.c_str()); }};
  for (const auto& damage : damages) {
    ASSERT_EQ(damage(), 0);
    EXPECT_FALSE(StartsWarm(3));
    EXPECT_TRUE(StartsWarm(3));
  }
}

}  // namespace
}  // namespace upflow::testing
