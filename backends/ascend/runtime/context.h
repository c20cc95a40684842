#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/ascend/runtime/library.h"
#include "backends/ascend/runtime/meter.h"

namespace upflow::ascend {

inline constexpr size_t kAlignment = 64;
// A kernel may write whole 32-byte blocks, and one more.
inline constexpr size_t kTailPadding = 64;

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
// What a tensor takes up in a buffer that it shares.
constexpr size_t PaddedSize(size_t size) { return RoundUp(RoundUp(size, 32) + 32, kAlignment); }

using Buffer = Owned<void>;

inline void* Advance(void* address, size_t bytes) { return static_cast<std::byte*>(address) + bytes; }

// A CANN context of our own, so that nothing we do touches the default one, which others in the process may use.
// For their sake too, ACL is never finalised: one call would end it for everybody.
class Context {
 public:
  // Makes the context current on this thread, and then puts back the one that was.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    ~Scope();
    const Status& status() const { return status_; }

   private:
    const Cann& cann_;
    aclrtContext previous_ = nullptr;
    Status status_;
  };

  static Result<std::unique_ptr<Context>> Open(Libraries libraries, int32_t device_index, const ufb_budget& budget);
  Context(Libraries libraries, const ufb_budget& budget) : cann_(std::move(libraries)), budget_(budget) {}
  ~Context();

  const Cann& cann() const { return cann_; }
  Meter& meter() const { return meter_; }

  // Runs `body`, which returns a Status or a Result, inside a Scope.
  template <class Body>
  auto Inside(const Body& body) const -> decltype(body()) {
    const Scope scope(*this);
    UF_RETURN_IF_ERROR(scope.status());
    return body();
  }

  // `handle` will be destroyed inside this context, whichever thread lets go of it.
  Owned<void> Own(void* handle, const Function<aclError(void*)>& destroy) const;

  // For the runtime, which counts it.
  Result<Buffer> AllocateDevice(size_t size) const;
  // Device memory for the backend's own use, which is charged to the budget.
  Result<Buffer> AllocateScratch(size_t size) const;
  Result<Buffer> AllocatePinned(size_t size) const;

 private:
  void Destroy(void* handle, const Function<aclError(void*)>& destroy) const;

  Cann cann_;
  const ufb_budget& budget_;
  aclrtContext handle_ = nullptr;
  mutable Meter meter_;
};

}  // namespace upflow::ascend
