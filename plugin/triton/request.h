// One request, from the tensors that it brings to its response.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/triton/configuration.h"
#include "plugin/triton/server.h"

namespace upflow::triton {

// What a request has for one Input.
struct Given {
  uf::Dims dims;
  std::vector<std::string_view> chunks;  // The elements as Upflow stores them. A chunk may end within an element.
  std::string encoded;                   // For strings and scalars, the elements as they were sent, in one piece.
  std::vector<uf_string> strings;
};

// A request's part of an Output.
struct Share {
  const Output* output;
  uf::Dims dims;
  const char* elements;
};

// Of one run, for Triton's statistics.
struct Times {
  uint64_t start = 0, run_start = 0, run_end = 0, end = 0;
};

class Request {
 public:
  Request(handle::Instance* instance, handle::Request* request) : instance_(instance), request_(request) {}
  // A Given points into itself.
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Checks the inputs, and makes the three functions below usable.
  void Read(const Signature& signature);
  int64_t rows() const { return rows_; }
  const std::optional<Given>& input(size_t index) const { return inputs_[index]; }
  bool Needs(const Output& output) const;

  bool IsCancelled() const noexcept;

  // Fills the response, and then moves the sequence's state on.
  void Answer(std::span<const Share> shares);
  // Counts the request, responds, and gives it back to the server. Only the first call does anything.
  void Finish(const Failure& failure, const Times& times = {}) noexcept;

 private:
  void ReadInput(const Signature& signature, handle::Input* sent);

  handle::Instance* instance_;
  handle::Request* request_;
  handle::Response* response_ = nullptr;
  int64_t rows_ = 1;
  std::vector<std::optional<Given>> inputs_;
  std::vector<std::string_view> requested_outputs_;
};

}  // namespace upflow::triton
