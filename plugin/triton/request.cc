#include "plugin/triton/request.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace upflow::triton {
namespace {

// Triton puts this before each string's bytes.
using Length = uint32_t;

// Bytes may be left over, as the server pads a sequence's correlation id.
std::vector<uf_string> DecodeStrings(std::string_view name, std::string_view rest, int64_t count) {
  std::vector<uf_string> strings;
  while (std::ssize(strings) < count && rest.size() >= sizeof(Length)) {
    Length length = 0;
    std::memcpy(&length, rest.data(), sizeof length);
    rest.remove_prefix(sizeof length);
    if (length > rest.size()) break;
    const std::string_view text = rest.substr(0, length);
    strings.push_back({text.data(), text.size()});
    rest.remove_prefix(length);
  }
  if (std::ssize(strings) < count) {
    Refuse("the input \"{}\" ends after {} of its {} strings", name, strings.size(), count);
  }
  return strings;
}

std::string EncodeStrings(std::string_view name, std::span<const uf_string> strings) {
  std::string encoded;
  for (const uf_string& text : strings) {
    if (text.size > std::numeric_limits<Length>::max()) {
      Refuse("the output \"{}\" has a string of {} bytes, but Triton's have less than 4 GiB", name, text.size);
    }
    const auto length = static_cast<Length>(text.size);
    encoded.append(reinterpret_cast<const char*>(&length), sizeof length).append(text.data, text.size);
  }
  return encoded;
}

void RequireHost(std::string_view role, std::string_view name, MemoryType memory) {
  if (memory != MemoryType::kGpu) return;
  throw uf::Error(UF_UNSUPPORTED,
                  fmt::format("the {} \"{}\" is in CUDA memory, but Upflow needs the system's", role, name));
}

// Each row of a request repeats a scalar. Keeps one.
void ReduceToScalar(const Input& input, Given& given) {
  const int64_t count = ElementCount(given.dims);
  const bool is_string = input.type->dtype == UF_STRING;
  const size_t size = uf_dtype_size(input.type->dtype);
  const auto element = [&](int64_t index) {
    return is_string ? std::string_view(given.strings[index].data, given.strings[index].size)
                     : std::string_view(given.encoded).substr(index * size, size);
  };
  if (count == 0) Refuse("the input \"{}\" is empty, but the model takes one value", input.name);
  for (int64_t index = 1; index < count; ++index) {
    if (element(index) == element(0)) continue;
    Refuse("the input \"{}\" differs between rows 0 and {}, but the model takes one value", input.name, index);
  }
  given.encoded.resize(is_string ? sizeof(Length) + element(0).size() : size);
  given.chunks = {{is_string ? reinterpret_cast<const char*>(given.strings.data()) : given.encoded.data(), size}};
}

// `allocate` is the server's function for a buffer of `target`.
template <class Target>
void Write(const Share& share, Target* target,
           handle::Error* (*allocate)(Target*, void**, uint64_t, MemoryType*, int64_t*)) {
  const Output& output = *share.output;
  const size_t count = ElementCount(share.dims);
  std::string_view bytes(share.elements, count * uf_dtype_size(output.type->dtype));
  std::string encoded;
  if (output.type->dtype == UF_STRING) {
    encoded = EncodeStrings(output.name, {reinterpret_cast<const uf_string*>(share.elements), count});
    bytes = encoded;
  }
  void* buffer = nullptr;
  MemoryType memory = MemoryType::kCpu;
  int64_t memory_id = 0;
  Check(allocate(target, &buffer, bytes.size(), &memory, &memory_id));
  if (bytes.empty()) return;
  RequireHost("output", output.name, memory);
  if (buffer == nullptr) throw std::bad_alloc();
  std::memcpy(buffer, bytes.data(), bytes.size());
}

}  // namespace

void Request::Read(const Signature& signature) {
  inputs_.resize(signature.inputs.size());
  const auto input_count = Ask<uint32_t>(TRITONBACKEND_RequestInputCount, request_);
  for (uint32_t index = 0; index < input_count; ++index) {
    ReadInput(signature, Ask<handle::Input*>(TRITONBACKEND_RequestInputByIndex, request_, index));
  }
  const auto output_count = Ask<uint32_t>(TRITONBACKEND_RequestOutputCount, request_);
  for (uint32_t index = 0; index < output_count; ++index) {
    requested_outputs_.emplace_back(Ask<const char*>(TRITONBACKEND_RequestOutputName, request_, index));
  }
}

void Request::ReadInput(const Signature& signature, handle::Input* sent) {
  const char* name = nullptr;
  const int64_t* dims = nullptr;
  uint32_t rank = 0;
  uint32_t buffer_count = 0;
  Check(TRITONBACKEND_InputProperties(sent, &name, nullptr, &dims, &rank, nullptr, &buffer_count));
  const auto input = std::ranges::find(signature.inputs, std::string_view(name), &Input::name);
  if (input == signature.inputs.end()) Refuse("the model has no input \"{}\"", name);
  if (signature.is_batched) {
    if (rank == 0) Refuse("the input \"{}\" has no batch axis", name);
    rows_ = dims[0];
  }

  Given& given = inputs_[input - signature.inputs.begin()].emplace();
  given.dims.assign(dims, dims + rank);
  size_t size = 0;
  for (uint32_t index = 0; index < buffer_count; ++index) {
    const void* data = nullptr;
    uint64_t chunk_size = 0;
    MemoryType memory = MemoryType::kCpu;
    int64_t memory_id = 0;
    Check(TRITONBACKEND_InputBuffer(sent, index, &data, &chunk_size, &memory, &memory_id));
    if (chunk_size == 0) continue;
    RequireHost("input", name, memory);
    given.chunks.emplace_back(static_cast<const char*>(data), chunk_size);
    size += chunk_size;
  }

  const int32_t dtype = input->type->dtype;
  const int64_t count = ElementCount(given.dims);
  const bool is_scalar = input->joining == Input::Joining::kScalar;
  if (dtype == UF_STRING || is_scalar) {
    for (const std::string_view chunk : given.chunks) given.encoded += chunk;
  }
  if (dtype == UF_STRING) {
    given.strings = DecodeStrings(name, given.encoded, count);
    given.chunks = {{reinterpret_cast<const char*>(given.strings.data()), count * sizeof(uf_string)}};
  } else if (size % uf_dtype_size(dtype) != 0 || std::cmp_not_equal(size / uf_dtype_size(dtype), count)) {
    Refuse("the input \"{}\" has {} bytes, which is not {}{}", name, size, uf_dtype_name(dtype),
           FormatDims(given.dims));
  }
  if (is_scalar) ReduceToScalar(*input, given);
}

bool Request::Needs(const Output& output) const {
  return output.is_state || std::ranges::count(requested_outputs_, output.name) != 0;
}

bool Request::IsCancelled() const noexcept {
  bool is_cancelled = false;
  // It fails for a request of the server's own, such as a warm-up.
  const Failure ignored(TRITONBACKEND_RequestIsCancelled(request_, &is_cancelled));
  return is_cancelled;
}

void Request::Answer(std::span<const Share> shares) {
  Check(TRITONBACKEND_ResponseNew(&response_, request_));
  std::vector<handle::State*> states;
  // States come last in a Signature, so a response that cannot be written leaves them alone.
  for (const Share& share : shares) {
    const char* name = share.output->name.c_str();
    const DataType type = share.output->type->served;
    if (share.output->is_state) {
      Check(TRITONBACKEND_StateNew(&states.emplace_back(), request_, name, type, share.dims.data(), share.dims.size()));
      Write(share, states.back(), TRITONBACKEND_StateBuffer);
    } else {
      handle::Output* output = nullptr;
      Check(TRITONBACKEND_ResponseOutput(response_, &output, name, type, share.dims.data(), share.dims.size()));
      Write(share, output, TRITONBACKEND_OutputBuffer);
    }
  }
  for (handle::State* state : states) Check(TRITONBACKEND_StateUpdate(state));
}

void Request::Finish(const Failure& failure, const Times& times) noexcept {
  if (request_ == nullptr) return;
  // Before the response, so that a client that has it is in the statistics.
  LogFailure(TRITONBACKEND_ModelInstanceReportStatistics(instance_, request_, !failure, times.start, times.run_start,
                                                         times.run_end, times.end));
  if (response_ == nullptr) LogFailure(TRITONBACKEND_ResponseNew(&response_, request_));
  if (response_ != nullptr) LogFailure(TRITONBACKEND_ResponseSend(response_, kFinalResponse, failure.get()));
  LogFailure(TRITONBACKEND_RequestRelease(std::exchange(request_, nullptr), kReleaseAll));
}

}  // namespace upflow::triton
