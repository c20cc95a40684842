#pragma once

#include <map>
#include <string>
#include <string_view>

#include "plugin/onnxruntime/ort.h"

namespace upflow::ort {

// The weights that AddInitializer() replaces. ONNX Runtime puts them in only after the providers have compiled, and
// until then shows the stored values. So Upflow has to take them as inputs.
class AddedInitializers {
 public:
  explicit AddedInitializers(const OrtSessionOptions* options);

  bool Has(std::string_view name) const;

 private:
  float element_ = 0;
  Owned<OrtValue> dummy_;
  Owned<OrtSessionOptions> copy_;
  mutable std::map<std::string, bool> answers_;
};

}  // namespace upflow::ort
