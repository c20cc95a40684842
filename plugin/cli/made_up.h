#pragma once

// Inputs that come from no file: the user spells their values, or leaves them to us.

#include <string>
#include <string_view>
#include <vector>

#include "plugin/cli/commands.h"
#include "plugin/cli/values.h"
#include "upflow/upflow.hpp"

namespace upflow::cli {

// Whether the text after `--input NAME=` is values, such as "16000", "0.667,1,0.8" or "true", and so no file.
bool IsValueList(std::string_view text);

// Adds the inputs whose values the request spells.
uf::Tensors WithSpelledInputs(const uf::Model& model, uf::Tensors given, const Request& request);

struct FirstRun {
  uf::Tensors inputs, outputs;
  double search_seconds = 0;  // What came before the run that succeeded.
};

// Adds those, makes up the other inputs that the model needs, and runs it. While it refuses them, larger ones are
// tried.
FirstRun RunWithMadeUpInputs(const uf::Model& model, uf::Tensors given, const Request& request,
                             const uf_run_options& options);

// The extents that vary, such as "batch=1, length=128".
std::string ExtentsText(const Ports& ports, const uf::Tensors& inputs);

}  // namespace upflow::cli
