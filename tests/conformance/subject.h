#pragma once

#include <string>
#include <vector>

#include "upflow/backend.h"

namespace upflow::conformance {

// The backend and device under test.
struct Subject {
  std::string path;  // Absolute.
  decltype(&uf_backend_query) query;
  ufb_backend backend;  // With the slots beyond its own `struct_size` zeroed.
  std::string device;
  std::vector<ufb_option> options;
};

// From the command line; set before any test starts.
const Subject& TheSubject();

}  // namespace upflow::conformance
