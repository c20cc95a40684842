#pragma once

#include <gmock/gmock.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <upflow/upflow.hpp>
#include <vector>

#include "tests/scheduler/probe.h"

namespace upflow::testing {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

// Orders a test. A call is named as "launch", or as "launch Neg" for one kernel.
class Director : public ProbeHooks {
 public:
  Status Before(std::string_view call, std::string_view ops) override;

  int Count(const std::string& call);
  // Fails the call that is `skipped` calls away, once.
  void Fail(const std::string& call, int skipped = 0, ErrorCode code = ErrorCode::kDeviceFailure);
  // Returns whether a failure was still to come.
  bool Disarm();
  // Fails every such call from now on.
  void Break(const std::string& call);
  void Hold(const std::string& call, const std::string& other_call = "");
  void Release();
  // Whether that many calls have begun. It gives up after a time that only a deadlock takes.
  bool Reaches(const std::string& call, int count);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, int> counts_;
  std::map<std::string, int> failures_;
  ErrorCode failure_code_ = ErrorCode::kDeviceFailure;
  std::string broken_;
  std::vector<std::string> held_;
};

class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  const std::string& path() const { return path_; }
  std::vector<std::string> Files() const;

 private:
  std::string path_;
};

// A runtime with the probe backend and one device. Unless told otherwise it has 2 threads and no cache.
struct Rig {
  explicit Rig(const std::string& device_name = "probe", uf_runtime_options options = {},
               const std::vector<uf_option>& device_options = {});
  ~Rig() { director.Release(); }

  uf::Device Open(const std::string& name, std::vector<uf_option> options = {});
  // Without the passes, which would rearrange the very nodes that a test is about.
  uf::Model Load(std::string_view text, uf_model_options options = {.flags = UF_MODEL_NO_OPTIMIZE}) const;
  uf::Op Op(const char* name) const { return uf::Op::Create(device, {.name = name}); }
  uf::Tensor OnDevice(const Floats& elements) const;

  Director director;
  std::vector<std::string> warnings;
  uf::Runtime runtime;
  uf::Device device;
};

uf::Tensor Vector(const Floats& elements);
Floats First(const uf::Tensors& outputs);
// "ok", or the message that `call` throws.
std::string ErrorOf(const std::function<void()>& call);
// Nodes that take `input` through `ops` in turn, over and over; each value is named `prefix` and its number.
std::string Chain(const std::string& input, const std::string& prefix, const std::vector<std::string>& ops, int length);

// For suites that hold on every device.
inline auto EveryDevice() { return ::testing::Values("probe", "cpu", "ascend-emu"); }

}  // namespace upflow::testing
