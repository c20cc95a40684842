#include "graph/base/cgroup.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "graph/base/cpu_caches.h"

namespace upflow {
namespace {

namespace fs = std::filesystem;

constexpr char kVersion2[] = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

class FakeTree : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { fs::remove_all(root_); }

  Cgroups With(const std::map<std::string, std::string>& files) const {
    for (const auto& [name, text] : files) {
      fs::create_directories(fs::path(root_ + name).parent_path());
      std::ofstream(root_ + name) << text;
    }
    return Cgroups(root_);
  }

  std::string root_ = fs::temp_directory_path() / "upflow-cgroup-XXXXXX";
};

TEST_F(FakeTree, ACacheIsDividedAmongTheThreadsThatShareIt) {
  const auto add = [&](int cpu, int index, const char* level, const char* type, const char* size, const char* sharers) {
    const std::string folder =
        "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cache/index" + std::to_string(index) + "/";
    With({{folder + "level", level},
          {folder + "type", type},
          {folder + "size", size},
          {folder + "shared_cpu_map", sharers}});
  };
  add(0, 0, "1\n", "Instruction\n", "32K\n", "00000001,00000000,00000001\n");
  add(0, 1, "1\n", "Data\n", "48K\n", "00000001,00000000,00000001\n");
  add(0, 2, "2\n", "Unified\n", "2048K\n", "00000001,00000000,00000001\n");
  add(20, 0, "2\n", "Unified\n", "2048K\n", "00000000,00000000,00f00000\n");  // A cluster of small cores.
  add(30, 0, "2\n", "Unified\n", "", "40000000\n");                           // Some Arm firmware gives no sizes.
  EXPECT_EQ(DataCacheOfEachThread(0, 1, root_), 24 << 10);
  EXPECT_EQ(DataCacheOfEachThread(0, 2, root_), 1 << 20);
  EXPECT_EQ(DataCacheOfEachThread(20, 2, root_), 512 << 10);
  EXPECT_EQ(DataCacheOfEachThread(0, 3, root_), std::nullopt);
  EXPECT_EQ(DataCacheOfEachThread(30, 2, root_), std::nullopt);
  EXPECT_EQ(DataCacheOfEachThread(1, 2, root_), std::nullopt);
}

TEST_F(FakeTree, WithoutCgroupsThereIsNoLimit) {
  EXPECT_EQ(With({}).CpuQuota(), std::nullopt);
  EXPECT_EQ(With({}).MemoryRoom(), std::nullopt);
}

TEST_F(FakeTree, TheTightestGroupOfVersion2Counts) {
  const Cgroups groups = With({{"/proc/self/mountinfo", kVersion2},
                               {"/proc/self/cgroup", "0::/pods/pod/box\n"},
                               {"/sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                               {"/sys/fs/cgroup/pods/pod/cpu.max", "125000 50000\n"},
                               {"/sys/fs/cgroup/pods/pod/box/cpu.max", "max 100000\n"},
                               {"/sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n"},
                               {"/sys/fs/cgroup/pods/memory.max", "1000\n"},
                               {"/sys/fs/cgroup/pods/memory.current", "900\n"},
                               {"/sys/fs/cgroup/pods/memory.stat", "anon 1\ninactive_file 20\nactive_file 10\n"},
                               {"/sys/fs/cgroup/pods/pod/memory.max", "max\n"},
                               {"/sys/fs/cgroup/pods/pod/box/memory.max", "500\n"},
                               {"/sys/fs/cgroup/pods/pod/box/memory.current", "100\n"}});
  EXPECT_EQ(groups.CpuQuota(), 3U);
  EXPECT_EQ(groups.MemoryRoom(), 130U);
}

TEST_F(FakeTree, ControllersOfVersion1MayShareAMountAnywhere) {
  const Cgroups groups =
      With({{"/proc/self/mountinfo",
             "31 25 0:27 / /my\\040groups/a rw - cgroup cgroup rw,cpuacct,cpu\n"
             "32 25 0:28 / /my\\040groups/b rw - cgroup cgroup rw,hugetlb,memory\n"
             "33 25 0:29 / /my\\040groups/c rw - cgroup cgroup rw,cpuset\n"},
            {"/proc/self/cgroup", "5:cpuset:/\n4:cpuacct,cpu:/job/step\n3:hugetlb,memory:/user\n0::/\n"},
            {"/my groups/a/job/cpu.cfs_quota_us", "50000\n"},
            {"/my groups/a/job/cpu.cfs_period_us", "100000\n"},
            {"/my groups/a/job/step/cpu.cfs_quota_us", "-1\n"},
            {"/my groups/a/job/step/cpu.cfs_period_us", "100000\n"},
            {"/my groups/b/memory.limit_in_bytes", "9223372036854771712\n"},
            {"/my groups/b/user/memory.limit_in_bytes", "1000\n"},
            {"/my groups/b/user/memory.usage_in_bytes", "1100\n"},
            {"/my groups/b/user/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n"}});
  EXPECT_EQ(groups.CpuQuota(), 1U);
  EXPECT_EQ(groups.MemoryRoom(), 200U);
}

TEST_F(FakeTree, AContainerSeesOnlyItsOwnPartOfTheTree) {
  const Cgroups groups =
      With({{"/proc/self/mountinfo", "31 25 0:27 /docker/box /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n"},
            {"/proc/self/cgroup", "4:cpu:/docker/box/worker\n"},
            {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n"},
            {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(groups.CpuQuota(), 4U);
  With({{"/sys/fs/cgroup/cpu/worker/cpu.cfs_quota_us", "200000\n"},
        {"/sys/fs/cgroup/cpu/worker/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(groups.CpuQuota(), 2U);
}

TEST_F(FakeTree, FilesInTheUsualPlaceCountWithoutAMount) {
  EXPECT_EQ(With({{"/sys/fs/cgroup/cpu.max", "200000 100000\n"}}).CpuQuota(), 2U);
}

TEST_F(FakeTree, NonsenseIsNoLimit) {
  const Cgroups groups =
      With({{"/proc/self/mountinfo", std::string(" - cgroup\n1 2 3 \\ \\4 - cgroup x\n") + kVersion2},
            {"/proc/self/cgroup", "junk\n:\n0::/a\n"},
            {"/sys/fs/cgroup/cpu.max", "100000 0\n"},
            {"/sys/fs/cgroup/a/cpu.max", "100000"},
            {"/sys/fs/cgroup/a/memory.max", ""}});
  EXPECT_EQ(groups.CpuQuota(), std::nullopt);
  EXPECT_EQ(groups.MemoryRoom(), std::nullopt);
}

}  // namespace
}  // namespace upflow
