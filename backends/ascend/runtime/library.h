#pragma once

// CANN, bound at run time. Its libraries are never closed: they own threads and exit handlers.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/ascend/cann/aclnn_base.h"
#include "backends/ascend/cann/aclop_descriptors.h"
#include "backends/ascend/cann/aclop_executor.h"
#include "backends/ascend/cann/runtime.h"
#include "backends/kit/backend.h"
#include "graph/base/status.h"

namespace upflow::ascend {

// The lib64 folder of the CANN that this machine has.
Result<std::string> FindInstalledCann();
// The same for the emulator of a chip; "" is the default one.
Result<std::string> FindEmulatedCann(const std::string& backend_folder, std::string_view chip);

class Libraries {
 public:
  // The runtime and the prebuilt operators, in the layout of CANN 8 or 9.
  static Result<Libraries> Open(kit::Host host, std::string folder);
  // These and the operator compiler, which is too large to load unasked.
  Result<Libraries> WithCompiler() const;
  Status RequireCompiler() const;  // An installation for inference alone may leave it out.

  const std::string& folder() const { return folder_; }
  void* Find(const char* symbol) const;  // Null if no library has it.
  Status Missing(std::string_view symbol) const;
  // Call it on the thread that got `code`, before any other CANN function: that is where CANN keeps its explanation.
  Status Check(std::string_view function, aclError code) const;
  // The same for a call that offers CANN work. It refuses with many codes, which differ by operator and release, so all
  // give Unsupported but those for lack of memory, a broken installation and a fault of the device (507xxx).
  Status CheckOffer(std::string_view function, aclError code) const;
  Status NullResult(std::string_view function) const;
  // For failures during clean-up, which have no caller to return to.
  void Warn(const Status& status) const;
  // For those that the caller works around.
  void Forgive(const Status& status) const;

 private:
  Libraries(kit::Host host, std::string folder) : host_(host), folder_(std::move(folder)) {}
  Status Load(std::string_view name);
  Status LoadIfPresent(std::string_view name);
  std::string Explanation() const;

  kit::Host host_;
  std::string folder_;
  std::vector<void*> handles_;
  bool has_compiler_ = false;
};

template <class T>
using Owned = std::unique_ptr<T, std::function<void(T*)>>;

template <class Signature>
class Function;

// One function of CANN. A call gives a Status, or a Result if it creates an object.
template <class Return, class... Parameters>
class Function<Return(Parameters...)> {
 public:
  using Pointer = Return (*)(Parameters...);

  Function(const Libraries& libraries, const char* name)
      : libraries_(libraries), name_(name), pointer_(reinterpret_cast<Pointer>(libraries.Find(name))) {}

  // For callers to whom some error codes are answers. Null if this release lacks the function.
  Pointer raw() const { return pointer_; }

  std::conditional_t<std::is_pointer_v<Return>, Result<Return>, Status> operator()(Parameters... arguments) const {
    if (pointer_ == nullptr) return libraries_.Missing(name_);
    if constexpr (std::is_void_v<Return>) {
      pointer_(arguments...);
      return Ok();
    } else if constexpr (std::is_pointer_v<Return>) {
      if (const Return created = pointer_(arguments...)) return created;
      return libraries_.NullResult(name_);
    } else {
      return libraries_.Check(name_, pointer_(arguments...));
    }
  }

  // Of a function that destroys objects: makes it the fate of this one.
  template <class T>
  Owned<T> Later(T* object) const {
    return {object, [this](T* doomed) { libraries_.Warn((*this)(doomed)); }};
  }
  template <class T>
  Result<Owned<T>> Later(const Result<T*>& created) const {
    if (!created.ok()) return created.status();
    return Later(*created);
  }

 private:
  const Libraries& libraries_;
  const char* name_;
  Pointer pointer_;
};

// Declares a member that is bound to the CANN function of the same name, in a struct that has `libraries`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define UF_CANN_FUNCTION(name) \
  Function<decltype(::name)> name { libraries, #name }
// NOLINTEND(bugprone-macro-parentheses)

// All that the backend calls, apart from operators and the compiler.
struct Cann {
  explicit Cann(Libraries opened) : libraries(std::move(opened)) {}
  Cann(const Cann&) = delete;

  const Libraries libraries;

  UF_CANN_FUNCTION(aclInit);
  UF_CANN_FUNCTION(aclrtGetVersion);
  UF_CANN_FUNCTION(aclrtGetSocName);
  UF_CANN_FUNCTION(aclGetRecentErrMsg);
  UF_CANN_FUNCTION(aclrtGetDeviceCount);
  UF_CANN_FUNCTION(aclrtCreateContext);
  UF_CANN_FUNCTION(aclrtDestroyContext);
  UF_CANN_FUNCTION(aclrtGetCurrentContext);
  UF_CANN_FUNCTION(aclrtSetCurrentContext);

  UF_CANN_FUNCTION(aclrtCreateStream);
  UF_CANN_FUNCTION(aclrtDestroyStream);
  UF_CANN_FUNCTION(aclrtSynchronizeStream);
  UF_CANN_FUNCTION(aclrtCreateEventExWithFlag);
  UF_CANN_FUNCTION(aclrtDestroyEvent);
  UF_CANN_FUNCTION(aclrtRecordEvent);
  UF_CANN_FUNCTION(aclrtStreamWaitEvent);

  UF_CANN_FUNCTION(aclrtMalloc);
  UF_CANN_FUNCTION(aclrtFree);
  UF_CANN_FUNCTION(aclrtMallocHost);
  UF_CANN_FUNCTION(aclrtFreeHost);
  UF_CANN_FUNCTION(aclrtMemcpy);
  UF_CANN_FUNCTION(aclrtMemcpyAsync);

  UF_CANN_FUNCTION(aclmdlRICaptureBegin);
  UF_CANN_FUNCTION(aclmdlRICaptureEnd);
  UF_CANN_FUNCTION(aclmdlRICaptureTaskGrpBegin);
  UF_CANN_FUNCTION(aclmdlRICaptureTaskGrpEnd);
  UF_CANN_FUNCTION(aclmdlRICaptureTaskUpdateBegin);
  UF_CANN_FUNCTION(aclmdlRICaptureTaskUpdateEnd);
  UF_CANN_FUNCTION(aclmdlRIExecuteAsync);
  UF_CANN_FUNCTION(aclmdlRIDestroy);

  UF_CANN_FUNCTION(aclCreateTensor);
  UF_CANN_FUNCTION(aclDestroyTensor);
  UF_CANN_FUNCTION(aclCreateScalar);
  UF_CANN_FUNCTION(aclDestroyScalar);
  UF_CANN_FUNCTION(aclCreateIntArray);
  UF_CANN_FUNCTION(aclDestroyIntArray);
  UF_CANN_FUNCTION(aclCreateFloatArray);
  UF_CANN_FUNCTION(aclDestroyFloatArray);
  UF_CANN_FUNCTION(aclCreateTensorList);
  UF_CANN_FUNCTION(aclDestroyTensorList);
  UF_CANN_FUNCTION(aclGetViewShape);
  UF_CANN_FUNCTION(aclSetAclOpExecutorRepeatable);
  UF_CANN_FUNCTION(aclDestroyAclOpExecutor);
  UF_CANN_FUNCTION(aclSetInputTensorAddr);
  UF_CANN_FUNCTION(aclSetOutputTensorAddr);

  UF_CANN_FUNCTION(aclCreateTensorDesc);
  UF_CANN_FUNCTION(aclDestroyTensorDesc);
  UF_CANN_FUNCTION(aclSetTensorDescName);
  UF_CANN_FUNCTION(aclSetTensorFormat);
  UF_CANN_FUNCTION(aclSetTensorShape);
  UF_CANN_FUNCTION(aclSetTensorConst);
  UF_CANN_FUNCTION(aclCreateDataBuffer);
  UF_CANN_FUNCTION(aclUpdateDataBuffer);
  UF_CANN_FUNCTION(aclDestroyDataBuffer);
  UF_CANN_FUNCTION(aclopCreateAttr);
  UF_CANN_FUNCTION(aclopDestroyAttr);
  UF_CANN_FUNCTION(aclopSetAttrBool);
  UF_CANN_FUNCTION(aclopSetAttrInt);
  UF_CANN_FUNCTION(aclopSetAttrFloat);
  UF_CANN_FUNCTION(aclopSetAttrString);
  UF_CANN_FUNCTION(aclopSetAttrListInt);
  UF_CANN_FUNCTION(aclopExecuteV2);
};

}  // namespace upflow::ascend
