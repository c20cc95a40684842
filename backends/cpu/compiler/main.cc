// upflow-cpu-compiler: the worker process of the CPU backend. protocol.h describes the conversation.
// With `--stock FILE` it writes its stock instead.

#include <dirent.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "backends/cpu/compiler/families.h"
#include "backends/cpu/compiler/protocol.h"
#include "backends/cpu/compiler/stock_maker.h"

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

// A pipe, socket or lock that the application has not marked close-on-exec must not stay open in here.
void CloseInheritedDescriptors() {
  DIR* folder = opendir("/proc/self/fd");
  if (folder == nullptr) return;
  while (const dirent* entry = readdir(folder)) {
    const long descriptor = std::strtol(entry->d_name, nullptr, 10);
    if (descriptor > STDERR_FILENO && descriptor != dirfd(folder)) close(static_cast<int>(descriptor));
  }
  closedir(folder);
}

Status Serve(int socket) {
  while (true) {
    UF_ASSIGN_OR_RETURN(const std::string message, ReceiveMessage(socket));
    UF_RETURN_IF_ERROR(SendMessage(socket, Serialize(Answer(message))));
  }
}

Status WriteStock(const char* path) {
  UF_ASSIGN_OR_RETURN(const std::string stock, MakeStock());
  std::ofstream file(path, std::ios::binary);
  return (file << stock).flush() ? Ok() : InvalidArgument("cannot write {}", path);
}

}  // namespace
}  // namespace upflow::cpu

int main(int count, char** arguments) {
  if (count == 3 && std::string_view(arguments[1]) == "--stock") {
    const upflow::Status status = upflow::cpu::WriteStock(arguments[2]);
    if (!status.ok()) std::fprintf(stderr, "upflow-cpu-compiler: %s\n", status.message().c_str());
    _exit(status.ok() ? 0 : 1);
  }
  upflow::cpu::CloseInheritedDescriptors();
  const upflow::Status end = upflow::cpu::Serve(STDIN_FILENO);
  // The backend waits for this process, and LLVM's static destructors would only keep it waiting.
  if (end.code() == upflow::ErrorCode::kCancelled) _exit(0);
  std::fprintf(stderr, "upflow-cpu-compiler serves Upflow's CPU backend over a socket: %s\n", end.message().c_str());
  return 1;
}
