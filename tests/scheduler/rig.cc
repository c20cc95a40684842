#include "tests/scheduler/rig.h"

#include <cstdlib>
#include <filesystem>

#include "tests/support/onnx_text.h"

namespace upflow::testing {

Status Director::Before(std::string_view call, std::string_view ops) {
  std::unique_lock lock(mutex_);
  Status status;
  const std::string names[] = {std::string(call), fmt::format("{} {}", call, ops)};
  for (const std::string& name : names) {
    ++counts_[name];
    if (name == broken_) status = DeviceFailure("the probe's {} failed", call);
    const auto failure = failures_.find(name);
    if (failure == failures_.end() || failure->second-- > 0) continue;
    failures_.erase(failure);
    status = {failure_code_, fmt::format("the probe's {} failed", call)};
  }
  changed_.notify_all();
  changed_.wait(lock, [&] { return std::find_first_of(held_.begin(), held_.end(), names, names + 2) == held_.end(); });
  return status;
}

int Director::Count(const std::string& call) {
  const std::scoped_lock lock(mutex_);
  return counts_[call];
}

void Director::Fail(const std::string& call, int skipped, ErrorCode code) {
  const std::scoped_lock lock(mutex_);
  failures_[call] = skipped;
  failure_code_ = code;
}

void Director::Break(const std::string& call) {
  const std::scoped_lock lock(mutex_);
  broken_ = call;
}

bool Director::Disarm() {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(failures_, {}).empty();
}

void Director::Hold(const std::string& call, const std::string& other_call) {
  const std::scoped_lock lock(mutex_);
  held_ = {call, other_call};
  changed_.notify_all();
}

void Director::Release() { Hold(""); }

bool Director::Reaches(const std::string& call, int count) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, std::chrono::minutes(2), [&] { return counts_[call] >= count; });
}

TempFolder::TempFolder() : path_(::testing::TempDir() + "upflow-XXXXXX") { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::vector<std::string> TempFolder::Files() const {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  return files;
}

Rig::Rig(const std::string& device_name, uf_runtime_options options, const std::vector<uf_option>& device_options) {
  const std::string probe = std::filesystem::read_symlink("/proc/self/exe").replace_filename(PROBE_BACKEND);
  const char* const paths[] = {probe.c_str()};
  options.backend_paths = paths;
  options.backend_path_count = 1;
  if (options.threads == 0) options.threads = 2;
  if (options.cache_dir == nullptr) options.cache_dir = "";
  options.log = [](void* rig, int32_t, const char* message) { static_cast<Rig*>(rig)->warnings.emplace_back(message); };
  options.log_user_data = this;
  runtime = uf::Runtime::Create(options);
  device = Open(device_name, device_options);
}

uf::Device Rig::Open(const std::string& name, std::vector<uf_option> options) {
  const std::string hooks = std::to_string(reinterpret_cast<uintptr_t>(static_cast<ProbeHooks*>(&director)));
  if (name.starts_with("probe")) options.push_back({"hooks", hooks.c_str()});
  return uf::Device::Open(runtime, name, options);
}

uf::Model Rig::Load(std::string_view text, uf_model_options options) const {
  return uf::Model::FromMemory(device, OnnxFromText(text), options);
}

uf::Tensor Rig::OnDevice(const Floats& elements) const {
  return uf::Tensor::From({std::ssize(elements)}, elements, device);
}

uf::Tensor Vector(const Floats& elements) { return uf::Tensor::From({std::ssize(elements)}, elements); }

Floats First(const uf::Tensors& outputs) { return outputs.at(0).Download<float>(); }

std::string ErrorOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const uf::Error& error) {
    return error.what();
  }
  return "ok";
}

std::string Chain(const std::string& input, const std::string& prefix, const std::vector<std::string>& ops,
                  int length) {
  std::string text;
  for (int index = 0; index < length; ++index) {
    const std::string source = index == 0 ? input : fmt::format("{}{}", prefix, index);
    text += fmt::format("[{0}{1}] {0}{1} = {2}({3})\n", prefix, index + 1, ops[index % ops.size()], source);
  }
  return text;
}

}  // namespace upflow::testing
