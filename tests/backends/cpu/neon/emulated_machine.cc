// Linked into a copy of the CPU backend in place of host_target.cc and code_space.cc. That copy plans, packs and
// compiles for `neon` as it would on AArch64, and each call into generated code goes to guest.c under qemu-user.

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "backends/cpu/code_space.h"
#include "tests/backends/cpu/neon/wire.h"

namespace upflow::cpu {
namespace {

// Generated code has no way to report a failure.
void Require(bool condition, const char* failure) {
  if (condition) return;
  std::fprintf(stderr, "emulated NEON: %s\n", failure);
  std::abort();
}

int StartGuest() {
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
  const int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
  Require(memory >= 0, "cannot open this process's memory");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, memory, STDOUT_FILENO);
  // An unlimited stack makes Linux put qemu's own mappings far from ours, whose addresses the guest needs.
  const char* command[] = {
      "sh", "-c", R"(ulimit -s unlimited && exec qemu-execve-aarch64 -cpu cortex-a76 "$UPFLOW_NEON_GUEST")", nullptr};
  pid_t pid = 0;
  Require(posix_spawnp(&pid, "sh", &actions, nullptr, const_cast<char**>(command), environ) == 0, "cannot start sh");
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  close(memory);
  // If that stack could still grow, it would grow over ours rather than fault.
  Notice started{};
  Require(recv(ends[0], &started, sizeof started, MSG_WAITALL) == sizeof started, "the guest did not start");
  constexpr rlimit kSmallStack = {256 << 10, 256 << 10};
  Require(prlimit(pid, RLIMIT_STACK, &kSmallStack, nullptr) == 0, "cannot limit qemu's stack");
  return ends[0];
}

void CallGuest(const void* arguments, int64_t begin, int64_t end, const std::string* code) {
  static std::mutex mutex;
  static const int kGuest = StartGuest();
  const auto send_all = [](const auto& data) {
    Require(send(kGuest, &data, sizeof data, MSG_NOSIGNAL) == sizeof data, "the guest has ended");
  };
  const auto receive = [](auto& data) {
    Require(recv(kGuest, &data, sizeof data, MSG_WAITALL) == sizeof data, "the guest has ended");
  };
  const std::lock_guard lock(mutex);
  send_all(
      Call{reinterpret_cast<uint64_t>(code->data()), code->size(), reinterpret_cast<uint64_t>(arguments), begin, end});
  Notice notice{};
  // NOLINTBEGIN(performance-no-int-to-ptr)
  for (receive(notice); notice.kind != NOTICE_DONE; receive(notice)) {
    if (notice.kind == NOTICE_LIBRARY_CALL) {
      send_all(reinterpret_cast<double (*)(double, double)>(notice.address)(notice.x, notice.y));
      continue;
    }
    char versions[2][PAGE_BYTES];
    receive(versions);
    // Other threads may have written to the rest of the page meanwhile.
    for (int i = 0; i < PAGE_BYTES; ++i) {
      if (versions[0][i] != versions[1][i]) reinterpret_cast<volatile char*>(notice.address)[i] = versions[1][i];
    }
  }
  // NOLINTEND(performance-no-int-to-ptr)
}

// x86-64 code that adds a fourth argument to those of an EntryPoint.
struct [[gnu::packed]] Trampoline {
  uint8_t load_rcx[2] = {0x48, 0xb9};
  const std::string* code;
  uint8_t load_rax[2] = {0x48, 0xb8};
  decltype(&CallGuest) function = CallGuest;
  uint8_t jump_to_rax[2] = {0xff, 0xe0};
};

}  // namespace

bool HostRuns(const Target& target) { return target.isa == Isa::kNeon; }

// The guest knows code by its address, so none is ever freed.
Result<CodeSpace::Code> CodeSpace::Map(std::string_view code) {
  static std::mutex mutex;
  static auto* entry_points = new std::map<std::string, void*>;
  const std::lock_guard lock(mutex);
  auto& [lasting_code, page] = *entry_points->try_emplace(std::string(code)).first;
  if (page == nullptr) {
    page = mmap(nullptr, PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(page != MAP_FAILED, "cannot map a trampoline");
    new (page) Trampoline{.code = &lasting_code};
  }
  return Code(static_cast<const char*>(page), [](const char*) {});
}

}  // namespace upflow::cpu
