#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/onnx/model_files.h"
#include "scheduler/build/kernel_bundle.h"
#include "scheduler/device/device.h"
#include "scheduler/plan/compile_options.h"
#include "scheduler/store/model_source.h"
#include "scheduler/store/sections.h"

namespace upflow {

inline constexpr std::string_view kPrecompiledSuffix = ".upflow";

// The files of an ONNX model, in memory.
struct OnnxFiles {
  std::string_view model;
  SectionMap external;  // By location.
  Owners owners;

  // The very bytes that a load has read.
  static Result<OnnxFiles> Read(ModelFiles& files);
};

// A device like `device` that builds kernels for `target`, and runs none.
Result<std::shared_ptr<Device>> OpenCompilerFor(const Device& device, const std::string& target);

// An ONNX model's files, and the kernels that one build of Upflow made of it for one target. Kernels are found by their
// build keys, so any other build can still open it: that finds none, and makes its own.
class PrecompiledModel {
 public:
  // Nothing if `file`, which is that of `source`, is something else. It must outlive the result.
  static Result<std::optional<PrecompiledModel>> Open(const ModelSource& source, InputFile& file);
  static Status Write(const std::string& path, const OnnxFiles& files, const ImportOptions& changes,
                      const CompileOptions& options);

  Result<OnnxFiles> ReadFiles() const;
  // Adds the changes that the model was compiled with, except where `changes` has its own.
  Status AddChanges(ImportOptions& changes) const;
  // The device to load it on: `given`, with the file's choice for the options that it leaves open. Any other difference
  // between the targets is refused.
  Result<std::shared_ptr<Device>> ChooseDevice(const std::shared_ptr<Device>& given) const;
  // Turns off the passes if they were off, and adds the placements unless `options` has its own.
  Status AddChoices(CompileOptions& options) const;
  Result<std::shared_ptr<KernelBundle>> ReadKernels() const;

 private:
  explicit PrecompiledModel(Sections sections) : sections_(std::move(sections)) {}

  Sections sections_;
};

}  // namespace upflow
