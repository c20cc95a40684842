#include "plugin/cli/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "plugin/cli/refuse.h"

namespace upflow::cli {
namespace {

// Starts a process that writes to `output`. Returns an errno.
using Starter = std::function<int(int output, pid_t& child)>;

int Spawn(std::vector<std::string>& command, int output, int errors, pid_t& child) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (errors != STDERR_FILENO) posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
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

Transcript Follow(const Starter& start, double patience_seconds) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) Refuse("cannot make a pipe: {}", std::strerror(errno));
  pid_t child = 0;
  const int error = start(ends[1], child);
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

// The destructors of what the parent owns, such as a temporary folder, must not run here.
[[noreturn]] void WorkAndExit(const std::function<std::string()>& work, int output) {
  std::string text;
  int status = 0;
  try {
    text = work();
  } catch (const std::exception& error) {
    text = error.what();
    status = 1;
  }
  std::FILE* stream = fdopen(output, "w");
  if (stream == nullptr || std::fputs(text.c_str(), stream) < 0 || std::fclose(stream) != 0) status = 1;
  _exit(status);
}

}  // namespace

Transcript Execute(std::vector<std::string> command, double patience_seconds) {
  return Follow([&](int output, pid_t& child) { return Spawn(command, output, output, child); }, patience_seconds);
}

Transcript ExecuteAloud(std::vector<std::string> command) {
  return Follow([&](int output, pid_t& child) { return Spawn(command, output, STDERR_FILENO, child); }, INFINITY);
}

std::string InChildProcess(const std::function<std::string()>& work) {
  const auto start = [&](int output, pid_t& child) {
    child = fork();
    if (child == 0) WorkAndExit(work, output);
    return child < 0 ? errno : 0;
  };
  const auto [output, fault] = Follow(start, INFINITY);
  if (!fault.empty()) Refuse("{}", output.empty() ? "Upflow's process " + fault : output);
  return output;
}

}  // namespace upflow::cli
