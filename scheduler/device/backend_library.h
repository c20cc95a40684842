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

// The shared object that holds this code, and the folder `upflow` beside it.
std::string OwnLibrary();
std::string InstalledBackendFolder();
std::vector<std::string> BackendsIn(const std::string& folder);

}  // namespace upflow
