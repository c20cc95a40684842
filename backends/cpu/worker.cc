#include "backends/cpu/worker.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

namespace upflow::cpu {
namespace {

std::string Explain(int error) { return std::generic_category().message(error); }

// An application may have closed its standard streams, and then new descriptors take the numbers that the child's must
// get.
int AboveStandardStreams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  return moved;
}

}  // namespace

Result<std::unique_ptr<Worker>> Worker::Start(const std::string& path, double timeout_seconds) {
  std::unique_ptr<Worker> worker(new Worker(path, timeout_seconds));
  int ends[2];
  worker->output_ = AboveStandardStreams(memfd_create("upflow-cpu-compiler", MFD_CLOEXEC));
  if (worker->output_ < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return BuildFailure("cannot connect to a compiler: {}", Explain(errno));
  }
  worker->socket_ = AboveStandardStreams(ends[0]);
  const int its_socket = AboveStandardStreams(ends[1]);
  const int64_t microseconds = std::max<int64_t>(timeout_seconds * 1e6, 1);
  const timeval timeout{.tv_sec = microseconds / 1000000, .tv_usec = microseconds % 1000000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(worker->socket_, SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  const Status spawned = worker->Spawn(its_socket);
  close(its_socket);
  UF_RETURN_IF_ERROR(spawned);
  return worker;
}

Status Worker::Spawn(int its_socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, its_socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_, STDERR_FILENO);
  // In a group of its own, it misses a Ctrl-C that the application handles, and End() reaches whatever it has started.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  char* const arguments[] = {path_.data(), nullptr};
  const int error = posix_spawn(&pid_, path_.c_str(), &actions, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return Ok();
  pid_ = 0;
  return BuildFailure("cannot start the compiler {}: {}; reinstall it, or name it with the option compiler=PATH", path_,
                      Explain(error));
}

Worker::~Worker() {
  if (pid_ != 0) End();
  if (socket_ >= 0) close(socket_);
  if (output_ >= 0) close(output_);
}

Result<CompileReply> Worker::Ask(std::string_view request) {
  Result<CompileReply> reply = [&]() -> Result<CompileReply> {
    UF_RETURN_IF_ERROR(SendMessage(socket_, request));
    UF_ASSIGN_OR_RETURN(const std::string message, ReceiveMessage(socket_));
    return Decode<CompileReply>(message);
  }();
  if (reply.ok()) return reply;
  const std::string ending = End();
  switch (reply.status().code()) {
    case ErrorCode::kTimedOut:
      return BuildFailure("the compiler {} gave no answer in {} s; the option compile_timeout=SECONDS allows more{}",
                          path_, timeout_seconds_, LastWords());
    case ErrorCode::kCancelled:
      return BuildFailure("the compiler {} {}{}", path_, ending, LastWords());
    default:
      return BuildFailure("the compiler {} gave a garbled answer: {}{}", path_, reply.status().message(), LastWords());
  }
}

std::string Worker::End() {
  const pid_t pid = std::exchange(pid_, 0);
  // If the application collects children itself, or we are its forked copy, the number is not ours to signal.
  siginfo_t state{};
  if (waitid(P_PID, pid, &state, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
  kill(-pid, SIGKILL);
  int status = 0;
  while (waitpid(pid, &status, 0) < 0) {
    if (errno != EINTR) return "ended";
  }
  if (WIFSIGNALED(status)) return fmt::format("was ended by signal {}", WTERMSIG(status));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::string Worker::LastWords() const {
  std::string words(2000, '\0');
  words.resize(std::max<ssize_t>(pread(output_, words.data(), words.size(), 0), 0));
  words.erase(words.find_last_not_of('\n') + 1);
  return words.empty() ? "" : "; it said: " + words;
}

}  // namespace upflow::cpu
