// The static objects of our shared objects, such as ONNX's schemas, are never destroyed: while a process exits, its
// other threads and its own destructors may still call us. The linker sends each registration of a destructor here.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses the name.
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) { return 0; }
