/* Runs generated AArch64 code on the memory of another process. Each page is copied to its own address here when the
 * code first touches it, so pointers need no translation, whatever the kernel's arguments are. */

#define _GNU_SOURCE
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include "wire.h"

enum { SOCKET = STDIN_FILENO, HOST_MEMORY = STDOUT_FILENO, MOST_PAGES = 1 << 16, MOST_CODES = 1 << 16 };

typedef void (*EntryPoint)(uint64_t arguments, int64_t begin, int64_t end);

static struct {
  struct Notice notice;
  char before[PAGE_BYTES];
} pages[MOST_PAGES];
static int page_count;

static void Send(const void* data, size_t size) {
  if (send(SOCKET, data, size, 0) != (ssize_t)size) err(1, "cannot reach the host");
}

static void Fetch(void* to, size_t size, uint64_t address) {
  if (pread(HOST_MEMORY, to, size, address) != (ssize_t)size)
    errx(1, "the code touched %#lx, which is unmapped", address);
}

static void* Map(void* address, size_t size, int protection) {
  void* mapped =
      mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1, 0);
  if (mapped == MAP_FAILED || (address && mapped != address)) err(1, "cannot map %p", address);
  return mapped;
}

/* A jump to an address of the host is a call of one of its functions. */
static bool AnswersCall(uint64_t address, mcontext_t* registers) {
#if defined(__aarch64__)
  if (address != registers->pc) return false;
  struct fpsimd_context* floats = (struct fpsimd_context*)registers->__reserved;
  struct Notice notice = {NOTICE_LIBRARY_CALL, address};
  memcpy(&notice.x, &floats->vregs[0], sizeof notice.x);
  memcpy(&notice.y, &floats->vregs[1], sizeof notice.y);
  Send(&notice, sizeof notice);
  if (recv(SOCKET, &floats->vregs[0], sizeof(double), MSG_WAITALL) != sizeof(double)) err(1, "cannot reach the host");
  registers->pc = registers->regs[30];
  return true;
#else
  errx(1, "this program is for AArch64; it faulted at %#lx with registers at %p", address, (void*)registers);
#endif
}

static void OnFault(int signal, siginfo_t* fault, void* context) {
  const uint64_t address = (uint64_t)fault->si_addr;
  (void)signal;
  if (AnswersCall(address, &((ucontext_t*)context)->uc_mcontext)) return;
  if (page_count == MOST_PAGES) errx(1, "one call touched over %d pages", MOST_PAGES);
  const uint64_t page = address & -(uint64_t)PAGE_BYTES;
  pages[page_count].notice = (struct Notice){NOTICE_CHANGED_PAGE, page};
  Fetch(pages[page_count].before, PAGE_BYTES, page);
  memcpy(Map((void*)page, PAGE_BYTES, PROT_READ | PROT_WRITE), pages[page_count++].before, PAGE_BYTES);
}

static void GiveBackPages(void) {
  while (page_count > 0) {
    void* page = (void*)pages[--page_count].notice.address;
    if (memcmp(page, pages[page_count].before, PAGE_BYTES) != 0) {
      Send(&pages[page_count], sizeof *pages);
      Send(page, PAGE_BYTES);
    }
    munmap(page, PAGE_BYTES);
  }
}

static EntryPoint CodeOf(const struct Call* call) {
  static struct {
    uint64_t in_host;
    char* here;
  } codes[MOST_CODES];
  int i = 0;
  while (codes[i].in_host != 0 && codes[i].in_host != call->code) {
    if (++i == MOST_CODES) errx(1, "there are over %d pieces of code", MOST_CODES);
  }
  if (codes[i].in_host == 0) {
    enum { LEAST_ALIGNMENT = 64 }; /* The code may not count on starting a page. */
    char* here = Map(NULL, LEAST_ALIGNMENT + call->code_size, PROT_READ | PROT_WRITE | PROT_EXEC);
    codes[i].in_host = call->code;
    codes[i].here = here + LEAST_ALIGNMENT;
    Fetch(codes[i].here, call->code_size, call->code);
    __builtin___clear_cache(here, codes[i].here + call->code_size);
  }
  return (EntryPoint)codes[i].here;
}

int main(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = OnFault, .sa_flags = SA_SIGINFO}, NULL);
  struct Call call;
  while (true) {
    Send(&(struct Notice){NOTICE_DONE}, sizeof(struct Notice));
    if (recv(SOCKET, &call, sizeof call, MSG_WAITALL) != sizeof call) return 0;
    CodeOf (&call)(call.arguments, call.begin, call.end);
    GiveBackPages();
  }
}
