#pragma once

#include <cfenv>
#include <cstdint>

namespace upflow {

// Gives this thread IEEE 754's default mode, which rounds to nearest, keeps denormals and traps nothing, and then puts
// back the mode that it had. So no result, folded constant or packed weight depends on the thread that made it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : was_default_(IsDefault()) {
    if (was_default_) return;
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  // A callback, or a library that was built with -ffast-math and has been loaded meanwhile, may have changed it.
  ~DefaultFloatMode() {
    if (!was_default_ || !IsDefault()) std::fesetenv(was_default_ ? FE_DFL_ENV : &saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  // Reading the control registers takes a few cycles, and fegetenv() hundreds.
  static bool IsDefault() {
#if defined(__x86_64__)
    constexpr uint32_t kSseFlags = 0x3F, kSseDefault = 0x1F80, kX87Default = 0x37F;
    uint16_t x87 = 0;
    asm volatile("fnstcw %0" : "=m"(x87));
    return (__builtin_ia32_stmxcsr() & ~kSseFlags) == kSseDefault && x87 == kX87Default;
#elif defined(__aarch64__)
    uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
  }

  const bool was_default_;
  std::fenv_t saved_;
};

}  // namespace upflow
