// The CPU backend's compiler processes, with shell scripts standing in for broken ones.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <upflow/upflow.hpp>

#include "tests/support/onnx_text.h"

namespace upflow {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr const char* kRealCompiler = "exec '" UPFLOW_CPU_COMPILER "'";

// Running or not yet waited for.
bool HasChildren() {
  siginfo_t child{};
  return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

class CpuCompiler : public ::testing::Test {
 protected:
  ~CpuCompiler() override {
    unlink(path_.c_str());
    unlink((path_ + ".stock").c_str());
  }

  static std::string Head(const char* path, size_t size) {
    std::string bytes(size, '\0');
    bytes.resize(std::ifstream(path).read(bytes.data(), size).gcount());
    return bytes;
  }

  void StandIn(const std::string& script) const {
    std::ofstream(path_) << "#!/bin/sh\n" << script << "\n";
    chmod(path_.c_str(), S_IRWXU);
  }

  uf::Device Open(const char* timeout = "600") const {
    return uf::Device::Open(uf::Runtime::Create({.threads = 2, .cache_dir = ""}), "cpu",
                            {{"compiler", path_.c_str()}, {"compile_timeout", timeout}});
  }

  static uf::Model Load(const uf::Device& device,
                        const std::string& text = "g (float[N] x) => (y) { [rectify] y = Relu(x) }") {
    return uf::Model::FromMemory(device, testing::OnnxFromText(text), {.flags = UF_MODEL_NO_FALLBACK});
  }

  static void ExpectFailure(const uf::Device& device, const std::string& words) {
    EXPECT_THAT([&] { Load(device); }, ThrowsMessage<uf::Error>(AllOf(HasSubstr("rectify"), HasSubstr(words))));
  }

  void ExpectRecovery(const uf::Device& device) const {
    EXPECT_FALSE(HasChildren());
    StandIn(kRealCompiler);
    EXPECT_THAT(Load(device).Run({uf::Tensor::From<float>({2}, {-1, 2})})[0].Download<float>(), ElementsAre(0, 2));
  }

  const std::string path_ = ::testing::TempDir() + "upflow-stand-in-" + std::to_string(getpid());
};

TEST_F(CpuCompiler, OneThatExitsIsQuoted) {
  StandIn("echo out of registers >&2; exit 3");
  const uf::Device device = Open();
  ExpectFailure(device, "exited with status 3; it said: out of registers");
  ExpectRecovery(device);
}

TEST_F(CpuCompiler, OneThatCrashesIsAnError) {
  StandIn("ulimit -c 0; kill -SEGV $$");
  const uf::Device device = Open();
  ExpectFailure(device, "was ended by signal 11");
  ExpectRecovery(device);
}

TEST_F(CpuCompiler, OneThatHangsIsEnded) {
  StandIn("sleep 600");
  const uf::Device device = Open("0.05");
  ExpectFailure(device, "gave no answer in 0.05 s");
  EXPECT_FALSE(HasChildren());
}

TEST_F(CpuCompiler, OneThatTalksNonsenseIsEnded) {
  StandIn("echo nonsense >&0; sleep 600");
  const uf::Device device = Open();
  ExpectFailure(device, "garbled");
  ExpectRecovery(device);
}

TEST_F(CpuCompiler, OneThatIsMissingIsNamed) {
  const uf::Device device = Open();
  ExpectFailure(device, "cannot start the compiler " + path_);
  ExpectRecovery(device);
}

TEST_F(CpuCompiler, ARefusalIsPassedOn) {
  // A reply of 12 bytes: no code, and an error of 4 characters.
  StandIn(R"(printf '\014\0\0\0\0\0\0\0\004\0\0\0nope' >&0; sleep 600)");
  ExpectFailure(Open(), "the compiler failed: nope");
  EXPECT_FALSE(HasChildren());
}

TEST_F(CpuCompiler, IdleWorkersEndAndKernelsThatShareCodeNeedNoOther) {
  StandIn(kRealCompiler);
  const uf::Device device = Open();
  Load(device);
  while (HasChildren()) usleep(10'000);
  StandIn("exit 1");
  EXPECT_EQ(Load(device, "g (float[4, 7] x) => (y) { y = Relu(x) }").BuildStats().kernels_built, 1);
}

TEST_F(CpuCompiler, AWorkerKeepsNoDescriptorOfTheApplicationOpen) {
  StandIn(kRealCompiler);
  const uf::Device device = Open();
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_NONBLOCK), 0);
  Load(device);
  close(ends[1]);
  char byte = 0;
  EXPECT_EQ(read(ends[0], &byte, 1), 0) << "the pipe still has a writer";
  close(ends[0]);
}

TEST_F(CpuCompiler, ItsOwnIntactStockServesCommonKernelsWithNoWorker) {
  const std::string layer = R"(g (float[8, 2] x, float[2] scale, int64[N] i, float[1, 4, 9, 9] image) =>
      (y, picked, sum, mean) <float[2, 2] w = {1, 2, 3, 4}> {
    product = MatMul(x, w)
    y = LayerNormalization(product, scale, scale)
    picked = Gather(x, i)
    sum = Add(x, scale)
    mean = GlobalAveragePool(image)
  })";
  const auto is_served = [&](const std::string& stock) {
    std::ofstream(path_ + ".stock") << stock;
    try {
      return Load(Open(), layer).BuildStats().kernels_built == 5;
    } catch (const uf::Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("compiler"));
      return false;
    }
  };
  const std::string stock = Head(UPFLOW_CPU_COMPILER ".stock", 4 << 20);
  std::string damaged = stock;
  for (size_t at = stock.size() / 8; at < stock.size(); at += 64) damaged[at] ^= 1;

  std::ofstream(path_) << Head(UPFLOW_CPU_COMPILER, 4096);  // It has the build id, and cannot run.
  EXPECT_TRUE(is_served(stock));
  EXPECT_FALSE(is_served(damaged));
  EXPECT_FALSE(is_served(stock.substr(0, 1000)));
  StandIn("exit 1");
  EXPECT_FALSE(is_served(stock));
}

TEST_F(CpuCompiler, ATimeoutMustBeAPositiveNumber) {
  for (const char* timeout : {"", "soon", "0", "-1", "nan", "5s"}) {
    EXPECT_THAT([&] { Open(timeout); }, ThrowsMessage<uf::Error>(HasSubstr("must be seconds above 0"))) << timeout;
  }
}

}  // namespace
}  // namespace upflow
