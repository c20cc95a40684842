#pragma once

// The devices of one root folder. CANN's API is process-wide by nature, so this is too.

#include <array>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "backends/ascend/emulator/runtime/schedule.h"

namespace upflow::emulator {

inline constexpr int kDeviceCount = 2;
inline constexpr int kPinned = -1;  // In place of a device.

// A device address points into an unreadable mapping, so a host that reads through it crashes as it would on a card.
struct Allocation {
  Allocation(int device, size_t size);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  int device;
  size_t size;
  std::byte* bytes;
  std::byte* address;  // Null if the host is out of memory.
  int captures = 0;
};

struct Context {
  static constexpr char kKind[] = "context";
  int device;
  aclrtStream default_stream = nullptr;
  std::set<aclrtStream> streams;
};

struct Capture {
  static constexpr char kKind[] = "capture";
  aclrtStream origin;
  int device;
  aclmdlRICaptureMode mode;
  std::thread::id thread;
  aclmdlRI handle = nullptr;
  aclmdlRICaptureStatus status = ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE;
  Schedule schedule;        // Finds races; never runs.
  std::vector<Task> tasks;  // In the order of submission, which respects every wait.
  Clock replays;
  std::vector<aclrtTaskGrp> groups;
  std::optional<size_t> open_group;  // Its first task.
  int64_t streams = 1;               // Of the device's, which it holds until it is destroyed.
};

// Captured tasks that can be replaced by as many of the same kinds.
struct TaskGroup {
  static constexpr char kKind[] = "task group";
  std::weak_ptr<Capture> capture;
  size_t begin;
  size_t end;
};

struct Stream {
  static constexpr char kKind[] = "stream";
  aclrtStream handle = nullptr;
  aclrtContext context;
  int device;
  bool is_default = false;
  bool has_failure_mode = false;
  std::thread::id aclop_thread;  // The last to call aclopExecuteV2 on it,
  uint64_t aclop_tasks = 0;      // and how many tasks it had after that call.
  std::shared_ptr<Capture> capture;
  std::shared_ptr<TaskGroup> updated_group;
  std::shared_ptr<std::vector<Task>> updates;  // While it has one, they take the place of its queue.
};

struct Device {
  aclrtContext default_context = nullptr;
  int64_t references = 0;
  int64_t streams = 0;
  int64_t events = 0;
  uint64_t used_bytes = 0;
};

struct MachineState {
  std::mutex mutex;
  std::condition_variable task_finished;
  int64_t init_references = 0;
  bool was_finalized = false;
  std::array<Device, kDeviceCount> devices;
  std::map<const std::byte*, std::shared_ptr<Allocation>> allocations;
  Schedule schedule;
  std::set<std::shared_ptr<Capture>> open_captures;
};

// Access to the state, holding its lock.
class Machine {
 public:
  Machine();
  MachineState* operator->() const { return &state_; }

  static aclrtContext& CurrentContextHandle();
  aclError CurrentContext(std::shared_ptr<Context>& context) const;

  // A stream of the current context; NULL is its default stream.
  aclError UseStream(aclrtStream handle, std::shared_ptr<Stream>& stream) const;
  aclError NewStream(aclrtContext context, aclrtStream& handle);
  void RemoveStream(aclrtStream handle);

  // The allocation that holds `address`, or null.
  std::shared_ptr<Allocation> AllocationAt(const void* address) const;
  // Fills in where `access.size` bytes at `address` are kept. They must be on `device`, which may be kPinned.
  aclError Locate(const char* what, const void* address, int device, Access& access) const;

  aclError Submit(const Stream& stream, Task task);

  // Runs tasks, of any stream and in a seeded order, until `clock` is reached. Reports their fault, if any.
  aclError Complete(const Clock& clock);
  // A query makes some progress too, so that polling ends.
  aclError Poll(const Clock& clock, bool& complete);

 private:
  bool RunOneTask();

  MachineState& state_;
  std::unique_lock<std::mutex> lock_;
};

// Reports an operation that is illegal during `capture`, and spoils the capture as CANN does.
aclError Invalidate(Capture& capture, aclError code, const char* reason);

// Stands for uninitialised memory: NaN in every float type, and out of range as an index.
void FillWithGarbage(std::byte* data, size_t size);

// What a buffer of `size` bytes must span, because kernels write whole blocks.
constexpr size_t PaddedSize(size_t size) { return (size + 31) / 32 * 32 + 32; }

}  // namespace upflow::emulator
