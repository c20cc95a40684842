#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>

namespace upflow::onnx {

namespace proto = ::upflow_onnx;

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

// ONNX's own domain has two spellings.
inline std::string DomainName(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

}  // namespace upflow::onnx
