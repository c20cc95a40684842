#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace upflow::cli {

using Json = nlohmann::ordered_json;

// Names come from model files, which need not hold valid UTF-8.
inline std::string JsonText(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace upflow::cli
