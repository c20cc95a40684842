#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "graph/onnx/import_options.h"
#include "scheduler/run/executable.h"

namespace upflow {

// One operator outside a plan: an eager op, a kernel whose build waits for the run, or a constant being folded. It is
// compiled as a graph of one node when it first meets a set of input types and ranks, and keeps the latest executables.
class Op final : public StructuralOp {
 public:
  // Of the node's values, only the number of outputs and which are absent count. `custom` may have its function.
  Op(Node node, const CompileOptions& options, ImportOptions custom = {});
  // For a node of `plan`. Its constants are compiled in, so that weights are packed once, and not at each run.
  Op(const Plan& plan, const Step& step, const CompileOptions& options);

  const Node& node() const { return node_; }
  const CompileOptions& options() const { return options_; }

  // An absent input is null or not present. There is one output for each of the node's.
  Status Run(std::span<const Buffer* const> inputs, const RunOptions& options, std::span<Buffer> outputs) const;
  Result<std::vector<Buffer>> Run(std::span<const Buffer> inputs, RunControl& control) const override;

  // The executable that takes the inputs and outputs as they are. Null if there is none, or only their elements could
  // tell.
  std::shared_ptr<const Executable> PlainExecutableFor(std::span<const Buffer* const> inputs) const;

 private:
  enum class Extent : bool { kAny, kExact };

  struct Entry {
    Extents key;
    std::shared_ptr<const Executable> executable;  // Null if these types need an executable for each shape.
  };

  Result<Extent> PreferredExtent(std::span<const Buffer* const> inputs) const;
  Result<std::shared_ptr<const Executable>> ExecutableFor(std::span<const Buffer* const> inputs, Extent extent) const;
  Result<Extents> KeyOf(std::span<const Buffer* const> inputs, Extent extent) const;
  Result<Graph> GraphFor(std::span<const Buffer* const> inputs, Extent extent) const;

  const Node node_;
  const ImportOptions custom_;
  const OpDef* const definition_;  // Null for an operator that is expanded from its ONNX function.
  std::vector<bool> is_constant_;  // By input; empty outside a plan.
  bool has_filters_ = false;
  CompileOptions options_;
  mutable std::mutex mutex_;
  mutable std::list<Entry> entries_;  // The most recently used comes first.
  mutable Extents first_key_;
};

// Makes an Op of each deferred kernel.
class OpCompiler final : public Compiler {
 public:
  explicit OpCompiler(const CompileOptions& options) : options_(options) {}
  std::unique_ptr<StructuralOp> Defer(const Plan& plan, const Step& step) const override {
    return std::make_unique<Op>(plan, step, options_);
  }

 private:
  const CompileOptions& options_;
};

}  // namespace upflow
