#pragma once

// Pictures of a directed graph of text boxes.

#include <string>
#include <vector>

namespace upflow::cli {

struct Box {
  std::vector<std::string> lines;  // The first is its title.
  std::string group;               // Boxes of one group have one colour.
  std::vector<size_t> after;       // Earlier boxes that have an arrow to it.
};

std::string DrawDot(const std::vector<Box>& boxes);
// Has Graphviz's dot lay that out.
std::string DrawSvg(const std::vector<Box>& boxes);

}  // namespace upflow::cli
