#include "graph/base/status.h"

#include <new>
#include <stdexcept>

namespace upflow {
namespace {

// Made before it is needed, when there is still memory for it.
const Status kHostOutOfMemory = OutOfMemory("the host is out of memory");

}  // namespace

Status::Status(ErrorCode code, std::string message)
    : error_(std::make_shared<const Error>(Error{.code = code, .message = std::move(message)})) {}

const std::string& Status::message() const {
  static const std::string kNone;
  return ok() ? kNone : error_->message;
}

Status Status::Prefixed(const std::string& context) const { return {code(), context + ": " + message()}; }

std::string ToString(const Status& status) { return status.ok() ? "ok" : status.message(); }

Status ErrorMaker::Make(fmt::string_view message, fmt::format_args args) const {
  return {code, fmt::vformat(message, args)};
}

Status StatusOfCurrentException() noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return kHostOutOfMemory;
    } catch (const std::length_error&) {
      return kHostOutOfMemory;
    } catch (const std::exception& exception) {
      return Internal("unexpected exception: {}", exception.what());
    } catch (...) {
      return Internal("unexpected exception of an unknown type");
    }
  } catch (...) {
    return kHostOutOfMemory;
  }
}

}  // namespace upflow
