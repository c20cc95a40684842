#pragma once

// How the CPU backend talks to upflow-cpu-compiler.
//
// The worker's standard input is one end of a stream socket. It reads a CompileRequest, writes a CompileReply to the
// same socket, and repeats until the other end closes. Each message is a 32-bit length and then its archive.
//
// The code in a reply is position-independent and refers to nothing outside itself. Copy it to an executable address
// that is a multiple of kCodeAlignment; its first byte is an EntryPoint.

#include <cstdint>
#include <string>
#include <string_view>

#include "backends/cpu/compiler/target.h"
#include "graph/base/archive.h"
#include "graph/base/status.h"

namespace upflow::cpu {

inline constexpr size_t kCodeAlignment = 64;

// Does the work items from `begin` up to `end`. Each family defines its struct of arguments and what an item is.
using EntryPoint = void (*)(const void* arguments, int64_t begin, int64_t end);

// Equal requests give equal code.
struct CompileRequest {
  std::string target;
  std::string family;
  std::string parameters;
  void Fields(auto& visit) { visit(target, family, parameters); }
};

struct CompileReply {
  std::string code;
  std::string error;  // Empty on success.
  void Fields(auto& visit) { visit(code, error); }
};

// `Parameters` is the encodable struct of a kernel family, which names that family in `kFamily`.
template <class Parameters>
CompileRequest RequestFor(const Target& target, const Parameters& parameters) {
  return {std::string(target.name), std::string(Parameters::kFamily), Serialize(parameters)};
}

template <class T>
Result<T> Decode(std::string_view bytes) {
  if (std::optional<T> value = Deserialize<T>(bytes)) return *std::move(value);
  return Internal("{} bytes do not hold the expected fields", bytes.size());
}

// Both block, and neither raises SIGPIPE. A peer that has closed its end is kCancelled; an expired SO_RCVTIMEO or
// SO_SNDTIMEO is kTimedOut.
Status SendMessage(int socket, std::string_view message);
Result<std::string> ReceiveMessage(int socket);

}  // namespace upflow::cpu
