#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>

namespace upflow::cli {

using Json = nlohmann::ordered_json;

// Names come from model files, which need not hold valid UTF-8.
inline std::string JsonText(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

inline void PrintJson(const Json& json) { std::fputs(JsonText(json).c_str(), stdout); }

inline std::string Text(const Json& object, const char* key) { return object.at(key); }

}  // namespace upflow::cli
