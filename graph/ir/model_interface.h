#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace upflow {

// What a model's file tells its host. None of it bears on a run, so no pass changes it.
struct ModelInterface {
  struct Extent {
    int64_t value = -1;  // If it is a number.
    std::string name;
  };
  struct Port {
    std::string name;
    std::optional<std::vector<Extent>> shape;  // As declared, which for an output may be untrue.
    // Of a sequence of maps, which runs as a tensor with a row for each map and a column for each key.
    std::vector<int64_t> integer_keys;
    std::vector<std::string> string_keys;
    bool is_sparse = false;  // It runs as a dense tensor.
  };
  struct Property {
    std::string key, value;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;  // Then the intermediate values that are maps, which a host may ask for too.
  std::string producer_name, domain, description, graph_name, graph_description;
  int64_t version = 0;
  std::vector<Property> properties;
};

}  // namespace upflow
