#include "plugin/triton/batch.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <numeric>

#include "plugin/triton/request.h"
#include "plugin/triton/stacking.h"

namespace upflow::triton {
namespace {

using Batch = std::span<Request* const>;

uint64_t Now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int64_t RowsOf(Batch batch) {
  int64_t rows = 0;
  for (const Request* request : batch) rows += request->rows();
  return rows;
}

// Triton sees to the shapes of inputs, but not to those of states, nor to scalars.
bool CanJoin(const Signature& signature, const Request& one, const Request& other) {
  if (!signature.is_batched) return false;
  for (size_t index = 0; index < signature.inputs.size(); ++index) {
    const std::optional<Given>& a = one.input(index);
    const std::optional<Given>& b = other.input(index);
    if (a.has_value() != b.has_value()) return false;
    if (!a) continue;
    const Input::Joining joining = signature.inputs[index].joining;
    if (joining == Input::Joining::kScalar && a->encoded != b->encoded) return false;
    if (joining == Input::Joining::kRows &&
        !std::equal(a->dims.begin() + 1, a->dims.end(), b->dims.begin() + 1, b->dims.end())) {
      return false;
    }
  }
  return true;
}

// The tensor may borrow from the requests.
uf::Tensor Join(const Signature& signature, size_t index, Batch batch) {
  if (!batch.front()->input(index)) return {};
  const Input& input = signature.inputs[index];
  uf::Dims dims = batch.front()->input(index)->dims;
  if (input.joining == Input::Joining::kScalar) {
    dims.clear();
    batch = batch.first(1);
  } else if (input.joining == Input::Joining::kRagged) {
    dims = {0};
    for (const Request* request : batch) dims[0] += ElementCount(request->input(index)->dims);
  } else if (signature.is_batched) {
    dims[0] = RowsOf(batch);
  }

  std::vector<std::string_view> chunks;
  for (const Request* request : batch) {
    const std::vector<std::string_view>& own = request->input(index)->chunks;
    chunks.insert(chunks.end(), own.begin(), own.end());
  }
  const int32_t dtype = input.type->dtype;
  if (chunks.size() == 1) return uf::Tensor::Wrap(dtype, dims, const_cast<char*>(chunks[0].data()), chunks[0].size());
  uf::Tensor joined = uf::Tensor::Zeros(dtype, dims);
  auto* next = static_cast<char*>(joined.Describe().host_data);
  for (const std::string_view chunk : chunks) next = std::ranges::copy(chunk, next).out;
  return joined;
}

const uf::Dims& SourceDims(const Signature& signature, size_t source, const Request& request) {
  if (const std::optional<Given>& given = request.input(source)) return given->dims;
  Refuse("the input \"{}\" is needed, as a source_input", signature.inputs[source].name);
}

uf::Tensor MakeBatchInput(const Signature& signature, const BatchInput& input, Batch batch) {
  using enum BatchInput::Kind;
  std::vector<int64_t> values;
  if (input.kind == kZeroAndEnds) values.push_back(0);
  for (const Request* request : batch) {
    const uf::Dims& dims = SourceDims(signature, input.source, *request);
    if (input.kind == kShapes || input.kind == kFlatShapes) {
      const auto row_dims = dims.begin() + (signature.is_batched ? 1 : 0);
      for (int64_t row = 0; row < request->rows(); ++row) values.insert(values.end(), row_dims, dims.end());
    } else {
      values.push_back(ElementCount(dims));
    }
  }
  if (input.kind == kLargestCountAsShape) return uf::Tensor::Zeros(input.dtype, {std::ranges::max(values)});
  if (input.kind == kEnds || input.kind == kZeroAndEnds) std::partial_sum(values.begin(), values.end(), values.begin());
  const int64_t rows = std::max<int64_t>(RowsOf(batch), 1);
  uf::Tensor tensor = uf::Tensor::Zeros(
      input.dtype, input.kind == kShapes ? uf::Dims{rows, std::ssize(values) / rows} : uf::Dims{std::ssize(values)});
  tensor.Upload(values);
  return tensor;
}

uf::Tensors Gather(const ServedModel& served, Batch batch) {
  const Signature& signature = served.signature;
  uf::Tensors tensors(served.model.input_count());
  for (size_t index = 0; index < signature.inputs.size(); ++index) {
    const Input& input = signature.inputs[index];
    const uf::Tensor joined = Join(signature, index, batch);
    tensors[input.port] = joined && input.is_sequence ? Unstack(joined) : joined;
  }
  for (const BatchInput& input : signature.batch_inputs) tensors[input.port] = MakeBatchInput(signature, input, batch);
  return tensors;
}

// The dims of each request's share of a batch_output.
std::vector<uf::Dims> DivideLikeInput(const Signature& signature, const Output& output, const uf::Dims& whole,
                                      Batch batch) {
  std::vector<uf::Dims> shares;
  int64_t count = 0;
  for (const Request* request : batch) {
    const uf::Dims& source = SourceDims(signature, *output.shaped_like, *request);
    uf::Dims& dims = shares.emplace_back(output.dims);
    for (size_t axis = 0; axis < std::min(dims.size(), source.size()); ++axis) {
      if (dims[axis] < 0) dims[axis] = source[axis];
    }
    if (std::ranges::count(dims, -1) != 0) {
      Refuse("the batch_output \"{}\" is {}, but its source_input is only {}", output.name, FormatDims(output.dims),
             FormatDims(source));
    }
    count += ElementCount(dims);
  }
  if (count != ElementCount(whole)) {
    Refuse("the model made the batch_output \"{}\" {}, but by its source_input it has {} elements", output.name,
           FormatDims(whole), count);
  }
  return shares;
}

// The same for any other output.
std::vector<uf::Dims> DivideByRows(const Signature& signature, const Output& output, uf::Dims whole, Batch batch) {
  if (whole.empty()) whole.assign(output.dims.size(), 1);  // Triton has no scalars.
  const auto fits = [](int64_t extent, int64_t configured) { return configured < 0 || extent == configured; };
  if (output.is_reshaped && !std::ranges::equal(whole, output.dims, fits)) {
    Refuse("the model made the output \"{}\" {}, but its reshape is {}", output.name, FormatDims(whole),
           FormatDims(output.dims));
  }
  std::vector<uf::Dims> shares(batch.size(), whole);
  if (!signature.is_batched) return shares;
  if (whole[0] != RowsOf(batch)) {
    Refuse("the model made the output \"{}\" {} for a batch of {}; without a row for each, set max_batch_size to 0",
           output.name, FormatDims(whole), RowsOf(batch));
  }
  for (size_t index = 0; index < batch.size(); ++index) shares[index][0] = batch[index]->rows();
  return shares;
}

// The shares of each request, which borrow from `results`. Sequences among those are stacked.
std::vector<std::vector<Share>> Scatter(const Signature& signature, uf::Tensors& results, Batch batch) {
  std::vector<std::vector<Share>> shares(batch.size());
  for (const Output& output : signature.outputs) {
    uf::Tensor& result = results[output.port];
    const bool is_needed = std::ranges::any_of(batch, [&](const Request* request) { return request->Needs(output); });
    if (!is_needed || !result) continue;  // An optional may have no content.
    // A state may also be an output, and so come here twice.
    if (output.is_sequence && result.Describe().kind == UF_KIND_SEQUENCE) result = Stack(output, result);
    const std::vector<uf::Dims> dims = output.shaped_like ? DivideLikeInput(signature, output, result.dims(), batch)
                                                          : DivideByRows(signature, output, result.dims(), batch);
    const auto* next = static_cast<const char*>(result.Describe().host_data);
    for (size_t index = 0; index < batch.size(); ++index) {
      if (batch[index]->Needs(output)) shares[index].push_back({&output, dims[index], next});
      next += ElementCount(dims[index]) * uf_dtype_size(output.type->dtype);
    }
  }
  return shares;
}

int32_t AreAllCancelled(void* batch) {
  return std::ranges::all_of(*static_cast<const Batch*>(batch), &Request::IsCancelled) ? 1 : 0;
}

void Run(const ServedModel& served, handle::Instance* instance, Batch batch) {
  Times times{.start = Now()};
  uf::Tensors results;
  std::vector<std::vector<Share>> shares;
  const Failure failure = Attempt([&] {
    const uf::Tensors inputs = Gather(served, batch);
    times.run_start = Now();
    results = served.model.Run(
        inputs,
        {.timeout_seconds = served.timeout_seconds, .should_cancel = AreAllCancelled, .cancel_user_data = &batch});
    times.run_end = Now();
    shares = Scatter(served.signature, results, batch);
  });
  if (failure && batch.size() == 1) return batch.front()->Finish(failure);
  if (failure) {
    // Only a run of its own shows which request is at fault.
    results.clear();
    for (size_t index = 0; index < batch.size(); ++index) Run(served, instance, batch.subspan(index, 1));
    return;
  }

  std::vector<Failure> failures(batch.size());
  for (size_t index = 0; index < batch.size(); ++index) {
    failures[index] = Attempt([&] { batch[index]->Answer(shares[index]); });
  }
  times.end = Now();
  LogFailure(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, RowsOf(batch), times.start, times.run_start,
                                                              times.run_end, times.end));
  for (size_t index = 0; index < batch.size(); ++index) batch[index]->Finish(failures[index], times);
}

// Finishes the requests that cannot be read, and returns the others in batches that can be joined.
std::vector<std::vector<Request*>> FormBatches(const Signature& signature, std::deque<Request>& requests) {
  std::vector<std::vector<Request*>> batches;
  for (Request& request : requests) {
    if (const Failure failure = Attempt([&] { request.Read(signature); })) {
      request.Finish(failure);
      continue;
    }
    const auto fitting =
        std::ranges::find_if(batches, [&](const auto& batch) { return CanJoin(signature, *batch.front(), request); });
    (fitting != batches.end() ? *fitting : batches.emplace_back()).push_back(&request);
  }
  return batches;
}

}  // namespace

void Execute(const ServedModel& served, handle::Instance* instance, std::span<handle::Request* const> handles) {
  std::deque<Request> requests;
  for (handle::Request* request : handles) requests.emplace_back(instance, request);
  const Failure failure = Attempt([&] {
    for (const std::vector<Request*>& batch : FormBatches(served.signature, requests)) Run(served, instance, batch);
  });
  if (!failure) return;
  for (Request& request : requests) request.Finish(failure);
}

}  // namespace upflow::triton
