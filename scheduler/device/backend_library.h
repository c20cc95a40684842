#pragma once

#include <upflow/backend.h>

#include <string>
#include <vector>

#include "graph/base/status.h"

namespace upflow {

// One name that can be opened as a device, and the backend behind it.
struct DeviceKind {
  ufb_backend api;
  ufb_device_kind facts;
  std::string path;
};

// A backend stays loaded: vendor libraries and their threads do not survive dlclose.
Result<std::vector<DeviceKind>> LoadBackend(const std::string& path);

// The folder `upflow` beside the shared object that holds this code.
std::string InstalledBackendFolder();
std::vector<std::string> BackendsIn(const std::string& folder);

}  // namespace upflow
