/* How the CPU backend on x86-64 has an AArch64 process, under qemu-user, make its calls into generated code.
 *
 * The guest's standard input is a socket, on which it gets a Call and answers with Notices, the last of which is
 * NOTICE_DONE; it also sends one when it has started. Its standard output is the host's memory, open for reading. */
#pragma once

#include <stdint.h>

enum { PAGE_BYTES = 4096 };

struct Call {
  uint64_t code; /* This and `arguments` are addresses in the host. */
  uint64_t code_size;
  uint64_t arguments;
  int64_t begin;
  int64_t end;
};

enum {
  NOTICE_DONE,
  NOTICE_CHANGED_PAGE, /* The page at `address` follows twice: as it was, and as it is. */
  NOTICE_LIBRARY_CALL  /* The code calls the host's function at `address`. The answer is a double. */
};

struct Notice {
  uint64_t kind;
  uint64_t address;
  double x;
  double y;
};
