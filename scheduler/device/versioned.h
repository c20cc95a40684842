#pragma once

// Reading and writing the structs of the C ABIs, which the other side may know in an older or newer version.

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "graph/base/status.h"

namespace upflow {

// A copy in our version: what the other side does not know is zero, as is everything of a null pointer.
template <class Struct>
Struct Widened(const Struct* theirs) {
  Struct ours{};
  if (theirs != nullptr) std::memcpy(&ours, theirs, std::min(theirs->struct_size, sizeof ours));
  return ours;
}

// Fills as much of `theirs` as it has.
template <class Struct>
Status Narrow(Struct ours, Struct* theirs) {
  if (theirs->struct_size <= sizeof(size_t)) return InvalidArgument("set struct_size to the size of the struct");
  ours.struct_size = theirs->struct_size;
  std::memcpy(theirs, &ours, std::min(theirs->struct_size, sizeof ours));
  return Ok();
}

inline Status RequireFunctions(std::initializer_list<std::pair<const char*, bool>> functions) {
  for (const auto& [name, filled] : functions) {
    if (!filled) return InvalidArgument("the backend's table lacks the slot {}", name);
  }
  return Ok();
}

}  // namespace upflow
