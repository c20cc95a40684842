#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/build/kernel_bundle.h"
#include "scheduler/device/device.h"
#include "scheduler/model_source.h"
#include "scheduler/precompiled/sections.h"

namespace upflow {

inline constexpr std::string_view kPrecompiledSuffix = ".upflow";

// The files of an ONNX model, in memory.
struct OnnxFiles {
  std::string_view model;
  SectionMap external;  // By location.
  std::vector<std::shared_ptr<const void>> owners;

  static Result<OnnxFiles> Map(const ModelSource& source, const std::vector<std::string>& external_locations);
};

// An ONNX model's files, and the kernels that one build of Upflow made of it for one target. Kernels are found by their
// build keys, so any other build can still open it: that finds none, and makes its own.
class PrecompiledModel {
 public:
  // Nothing if `source` is something else. The result may refer to `source.bytes`.
  static Result<std::optional<PrecompiledModel>> Open(const ModelSource& source);
  static Status Write(const std::string& path, const OnnxFiles& files, const Device& device,
                      const KernelBundle& kernels);

  Result<OnnxFiles> ReadFiles() const;
  // Refuses a device with another target.
  Result<std::shared_ptr<KernelBundle>> ReadKernelsFor(const Device& device) const;

 private:
  PrecompiledModel(Sections sections, std::shared_ptr<const void> owner)
      : sections_(std::move(sections)), owner_(std::move(owner)) {}

  Sections sections_;
  std::shared_ptr<const void> owner_;
};

}  // namespace upflow
