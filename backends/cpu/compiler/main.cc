// upflow-cpu-compiler: the worker process of the CPU backend. protocol.h describes the conversation.

#include <unistd.h>

#include <cstdio>

#include "backends/cpu/compiler/families.h"
#include "backends/cpu/compiler/protocol.h"

namespace upflow::cpu {
namespace {

CompileReply Answer(std::string_view message) {
  Result<std::string> code = Guarded([&]() -> Result<std::string> {
    UF_ASSIGN_OR_RETURN(const CompileRequest request, Decode<CompileRequest>(message));
    return Compile(request).In("{} for {}", request.family, request.target);
  });
  if (!code.ok()) return {.error = code.status().message()};
  return {.code = *std::move(code)};
}

Status Serve(int socket) {
  while (true) {
    UF_ASSIGN_OR_RETURN(const std::string message, ReceiveMessage(socket));
    UF_RETURN_IF_ERROR(SendMessage(socket, Serialize(Answer(message))));
  }
}

}  // namespace
}  // namespace upflow::cpu

int main() {
  const upflow::Status end = upflow::cpu::Serve(STDIN_FILENO);
  // The backend waits for this process, and LLVM's static destructors would only keep it waiting.
  if (end.code() == upflow::ErrorCode::kCancelled) _exit(0);
  std::fprintf(stderr, "upflow-cpu-compiler serves Upflow's CPU backend over a socket: %s\n", end.message().c_str());
  return 1;
}
