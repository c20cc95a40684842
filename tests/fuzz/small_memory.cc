// Makes a fuzzer a host with little memory. A large allocation fails as it would there, so the code that reports it is
// fuzzed too. AddressSanitizer's own operator new would abort.

#include <cstdlib>
#include <new>

extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:alloc_dealloc_mismatch=0:quarantine_size_mb=64:"
         "malloc_context_size=4";
}

extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() { return "print_stacktrace=1"; }

void* operator new(size_t size) {
  if (void* block = std::malloc(size)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }
