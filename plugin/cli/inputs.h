#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plugin/cli/commands.h"
#include "plugin/cli/made_up.h"
#include "plugin/cli/npz.h"
#include "plugin/cli/values.h"
#include "upflow/upflow.hpp"

namespace upflow::cli {

// A .npy, .npz or .pb file. What a .pb file holds depends on the port that it is for, so only a plain tensor can be
// read before the model is loaded.
class ValueFile {
 public:
  // Of a .npz file it takes the array of that name, or the only one.
  explicit ValueFile(std::string path, std::string_view array_name = "");
  NamedValue Read(int32_t kind) const;
  bool is_tensor() const { return as_tensor_.has_value(); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::optional<NamedValue> as_tensor_;
};

// The inputs of one run. Files are read on construction, so that a wrong path is reported before a long build.
class InputSet {
 public:
  enum class Types : bool { kConverted, kAsStored };

  // `source` is a folder, a .npz file, or empty. A `named` file takes the place of one from there.
  InputSet(const std::string& source, const std::vector<Assignment>& named, Types types = Types::kConverted);

  // What the files hold, in the model's order.
  uf::Tensors Given(const Ports& ports) const;
  // With the values that the request spells. Inputs that have a default, and optional ones, may be absent.
  uf::Tensors Bind(const uf::Model& model, const Request& request) const;
  // As above, but invents missing tensors, which takes a run to be sure of.
  FirstRun MakeUpAndRun(const uf::Model& model, const Request& request, const uf_run_options& options) const;

 private:
  std::string source_;
  Types types_;
  std::optional<NpzArchive> archive_;
  std::vector<std::pair<size_t, ValueFile>> numbered_;
  std::vector<std::pair<std::string, ValueFile>> named_;
};

// One set for each --inputs, or a single one without.
std::vector<InputSet> ReadInputSets(const Request& request);

}  // namespace upflow::cli
