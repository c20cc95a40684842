#include "plugin/cli/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

// Both of its streams go to `output`. Returns an errno.
int Spawn(std::vector<std::string>& command, int output, pid_t& child) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// False if `input` fell silent before its end.
bool ReadToEnd(int input, double patience_seconds, std::string& text) {
  const int milliseconds = static_cast<int>(std::min<double>(1000 * patience_seconds, INT_MAX));
  for (pollfd waiting = {.fd = input, .events = POLLIN}; poll(&waiting, 1, milliseconds) != 0;) {
    char block[4096];
    const ssize_t size = read(input, block, sizeof block);
    if (size <= 0) return true;
    text.append(block, size);
  }
  return false;
}

}  // namespace

Transcript Execute(std::vector<std::string> command, double patience_seconds) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) Refuse("cannot make a pipe: {}", std::strerror(errno));
  pid_t child = 0;
  const int error = Spawn(command, ends[1], child);
  close(ends[1]);
  std::string output;
  const bool ended = ReadToEnd(ends[0], patience_seconds, output);
  close(ends[0]);
  if (error != 0) return {"", fmt::format("could not start: {}", std::strerror(error))};
  if (!ended) kill(child, SIGKILL);
  int status = 0;
  if (waitpid(child, &status, 0) < 0) return {output, fmt::format("was lost: {}", std::strerror(errno))};
  if (!ended) return {output, fmt::format("was stopped after {} s of silence", patience_seconds)};
  if (WIFSIGNALED(status)) return {output, fmt::format("crashed: {}", strsignal(WTERMSIG(status)))};
  return {output, status == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(status))};
}

}  // namespace upflow::cli
