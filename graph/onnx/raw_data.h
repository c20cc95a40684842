#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "graph/base/status.h"
#include "graph/onnx/budget.h"
#include "graph/onnx/file.h"
#include "graph/onnx/proto.h"

namespace upflow::onnx {

// Finds the raw data of a model's tensors: in their messages, elsewhere in the model's bytes, or in external files.
// Each result has memory of its own, so a weight is freed as soon as a backend has packed it.
//
// A huge file of external data is mapped. What lies inside the model is always read: protobuf does not align it.
class RawDataSource {
 public:
  // For lone tensors, which must hold their data.
  RawDataSource() = default;
  // An empty `folder` refuses external data.
  RawDataSource(std::span<const std::byte> model, std::string folder);
  RawDataSource(const File& model, std::string model_path, const std::string& folder);
  RawDataSource(std::span<const std::byte> model, const std::map<std::string, std::string_view>& external)
      : bytes_(model), external_in_memory_(&external) {}

  static bool HasRawData(const proto::TensorProto& tensor);
  // Exactly `size` bytes, aligned for elements of `element_size`.
  Result<SharedBytes> Get(const proto::TensorProto& tensor, size_t size, size_t element_size);

  // Of the external files that it has opened.
  const std::set<std::string>& locations() const { return locations_; }
  // It grows with each file that data comes from, and Get() spends it.
  Budget& budget() { return budget_; }

 private:
  Result<SharedBytes> GetEmbedded(const proto::TensorProto& tensor, size_t size);
  Result<SharedBytes> GetExternal(const proto::TensorProto& tensor, const std::string& location, size_t size,
                                  size_t element_size);
  Result<std::string> Resolve(const std::string& location) const;

  const File* file_ = nullptr;
  std::span<const std::byte> bytes_;
  const std::map<std::string, std::string_view>* external_in_memory_ = nullptr;
  std::string model_path_;
  std::string folder_;
  std::set<std::string> locations_;
  Budget budget_;
  // Only the latest stays open: some models have a file for each weight.
  std::string open_location_;
  std::unique_ptr<File> open_file_;
};

}  // namespace upflow::onnx
