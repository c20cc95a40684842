#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "graph/base/format.h"

namespace upflow {

// The numbers are those of uf_error_code.
enum class ErrorCode : uint8_t {
  kOk = 0,
  kInvalidArgument = 1,  // The caller's input or option is wrong.
  kInvalidModel = 2,     // The model breaks the rules of ONNX.
  kUnsupported = 3,      // Valid, but beyond this runtime or device.
  kNotFound = 4,
  kOutOfRange = 5,
  kOutOfMemory = 6,
  kDeviceFailure = 7,
  kBuildFailure = 8,
  kCancelled = 9,
  kTimedOut = 10,
  kInternal = 11,
};

// Success, or an error that says where, what was found and what would work. Cheap to copy.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(ErrorCode code, std::string message);

  bool ok() const { return error_ == nullptr; }
  ErrorCode code() const { return ok() ? ErrorCode::kOk : error_->code; }
  const std::string& message() const;

  // Prefixes an error with what only the caller knows: "<context>: <message>". Success stays success.
  template <class... Args>
  Status In(fmt::format_string<Args...> context, Args&&... args) const {
    return ok() ? Status() : Prefixed(fmt::format(context, std::forward<Args>(args)...));
  }

 private:
  struct Error {
    ErrorCode code;
    std::string message;
  };
  Status Prefixed(const std::string& context) const;

  std::shared_ptr<const Error> error_;
};

inline Status Ok() { return {}; }
std::string ToString(const Status& status);

// Callable as InvalidModel("axis is {}, but ...", axis).
struct ErrorMaker {
  ErrorCode code;
  template <class... Args>
  Status operator()(fmt::format_string<const Args&...> message, const Args&... args) const {
    return Make(message, fmt::make_format_args(args...));
  }
  Status Make(fmt::string_view message, fmt::format_args args) const;
};

// NOLINTBEGIN(readability-identifier-naming): they are called like functions.
inline constexpr ErrorMaker InvalidArgument{ErrorCode::kInvalidArgument};
inline constexpr ErrorMaker InvalidModel{ErrorCode::kInvalidModel};
inline constexpr ErrorMaker Unsupported{ErrorCode::kUnsupported};
inline constexpr ErrorMaker NotFound{ErrorCode::kNotFound};
inline constexpr ErrorMaker OutOfRange{ErrorCode::kOutOfRange};
inline constexpr ErrorMaker OutOfMemory{ErrorCode::kOutOfMemory};
inline constexpr ErrorMaker DeviceFailure{ErrorCode::kDeviceFailure};
inline constexpr ErrorMaker BuildFailure{ErrorCode::kBuildFailure};
inline constexpr ErrorMaker Cancelled{ErrorCode::kCancelled};
inline constexpr ErrorMaker TimedOut{ErrorCode::kTimedOut};
inline constexpr ErrorMaker Internal{ErrorCode::kInternal};
// NOLINTEND(readability-identifier-naming)

// A value, or the error that prevented it.
template <class T>
class [[nodiscard]] Result {
 public:
  template <class U = T>
    requires(std::is_convertible_v<U &&, T> && !std::is_same_v<std::remove_cvref_t<U>, Status> &&
             !std::is_same_v<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status error) : status_(error.ok() ? Internal("a result has neither value nor error") : std::move(error)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T&& operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

  template <class... Args>
  Result In(fmt::format_string<Args...> context, Args&&... args) && {
    return ok() ? std::move(*this) : Result(status_.In(context, std::forward<Args>(args)...));
  }

 private:
  Status status_;
  std::optional<T> value_;
};

// Call inside a catch block.
Status StatusOfCurrentException() noexcept;

// Runs `body`, which returns a Status or a Result, and turns anything that it throws into an error.
template <class Body>
auto Guarded(const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    return StatusOfCurrentException();
  }
}

}  // namespace upflow

#define UF_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                \
    if (::upflow::Status uf_status = (expression); !uf_status.ok()) return uf_status; \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define UF_PASTE_TOKENS(a, b) a##b
#define UF_PASTE(a, b) UF_PASTE_TOKENS(a, b)
#define UF_ASSIGN_OR_RETURN(target, ...)                                                    \
  auto UF_PASTE(uf_result_, __LINE__) = (__VA_ARGS__);                                      \
  if (!UF_PASTE(uf_result_, __LINE__).ok()) return UF_PASTE(uf_result_, __LINE__).status(); \
  target = *std::move(UF_PASTE(uf_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
