// The commands that take no model: devices and cache.

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {

int Devices(const Request& request) {
  const Json devices = Json::parse(CreateRuntime(request.runtime).ListDevices());
  if (request.json) {
    PrintJson(devices);
    return kSuccess;
  }
  for (const Json& device : devices) {
    Print("{:<12} {}\n{:<12} {}{}\n", Text(device, "name"), Text(device, "description"), "",
          device.at("available") ? "" : "not available: ", Text(device, "detail"));
  }
  return kSuccess;
}

int Cache(const Request& request) {
  const uf::Runtime runtime = CreateRuntime(request.runtime);
  if (request.clear_cache) runtime.ClearCache();
  const Json cache = Json::parse(runtime.DescribeCache());
  if (request.json) {
    PrintJson(cache);
  } else if (Text(cache, "folder").empty()) {
    Print("The cache is off.\n");
  } else {
    Print("{}\n  {} entries, {} of at most {}\n  {} kept by vendors' compilers\n", Text(cache, "folder"),
          cache.at("entries").get<uint64_t>(), SizeText(cache.at("bytes")), SizeText(cache.at("limit")),
          SizeText(cache.at("vendor_bytes")));
  }
  return kSuccess;
}

}  // namespace upflow::cli
