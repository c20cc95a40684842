#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/ascend/program/aclnn_launcher.h"
#include "backends/ascend/program/program.h"
#include "backends/ascend/runtime/context.h"
#include "backends/ascend/target.h"

namespace upflow::ascend {

// A compiled call as CANN wants it spelled, both to compile it and to look it up.
struct OperatorDescription {
  static Result<OperatorDescription> Of(const Cann& cann, const CompiledCall& call);

  std::vector<Owned<aclTensorDesc>> owners;
  std::vector<aclTensorDesc*> inputs;
  std::vector<aclTensorDesc*> outputs;
  Owned<aclopAttr> attributes;
};

// aclopCompile, once for each distinct operator, which CANN does not see to. Any thread may call it.
class Compiler {
 public:
  Compiler(const Context& context, Options options, std::string cache_folder);
  ~Compiler();

  // Unsupported means that CANN refuses the call, cannot compile at all, or would lose precision in this process.
  Status Compile(const CompiledCall& call);
  // For an operator that CANN has since dropped from its memory.
  Status Recompile(const CompiledCall& call);

 private:
  struct Functions;
  struct Entry {
    std::mutex mutex;
    bool is_compiled = false;
  };

  Result<const Functions*> Start();
  Status SetVacantOptions(const Functions& functions) const;

  const Context& context_;
  const Options options_;
  const std::string cache_folder_;
  std::mutex mutex_;  // Guards the next two.
  std::unique_ptr<Functions> functions_;
  std::unordered_map<std::string, Entry> entries_;
  std::mutex serial_mutex_;
};

// Runs one compiled call again and again. Use it inside the context.
class CompiledLauncher {
 public:
  // The arguments outlive the launcher.
  CompiledLauncher(const Cann& cann, Compiler& compiler, const CompiledCall& call)
      : cann_(cann), compiler_(compiler), call_(call) {}

  Status Run(Addresses addresses, Stream& stream);

 private:
  Status Prepare();
  aclError Execute(Stream& stream);

  const Cann& cann_;
  Compiler& compiler_;
  const CompiledCall& call_;
  std::optional<OperatorDescription> description_;
  std::vector<Owned<aclDataBuffer>> owners_;
  std::vector<aclDataBuffer*> buffers_;  // Inputs, then outputs.
};

}  // namespace upflow::ascend
