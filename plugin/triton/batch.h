// Joins requests into one run of a model, and divides its results among them.
#pragma once

#include <span>

#include "plugin/triton/configuration.h"
#include "plugin/triton/server.h"

namespace upflow::triton {

// Shared by all instances of a model.
struct ServedModel {
  uf::Model model;
  Signature signature;
  double timeout_seconds = 0;
};

// Responds to each request and releases it. If this throws, all of them are still the server's.
void Execute(const ServedModel& served, handle::Instance* instance, std::span<handle::Request* const> handles);

}  // namespace upflow::triton
