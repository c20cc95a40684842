#pragma once

// NumPy's .npz files: ZIP archives of .npy files, compressed or not.

#include <string>
#include <string_view>
#include <vector>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// Only the arrays that are asked for are read, so the others may be of any type and size.
class NpzArchive {
 public:
  explicit NpzArchive(std::string file);

  // As numpy.load lists them.
  const std::vector<std::string>& names() const { return names_; }
  bool Has(std::string_view name) const;
  uf::Tensor Read(std::string_view name) const;

 private:
  std::string file_;
  std::vector<std::string> names_;
};

}  // namespace upflow::cli
