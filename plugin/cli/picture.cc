#include "plugin/cli/picture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>

#include "plugin/cli/files.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/subprocess.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

constexpr double kPatienceSeconds = 600;

std::string Escaped(std::string_view line) {
  const std::map<char, std::string_view> escapes{{'"', "\\\""}, {'\\', "\\\\"}, {'&', "&amp;"}, {'\n', " "}};
  std::string escaped;
  for (const char character : Printable(line)) {
    const auto found = escapes.find(character);
    escaped += found != escapes.end() ? found->second : std::string_view(&character, 1);
  }
  return escaped;
}

// By the order in which the groups first appear.
std::vector<std::string_view> ColoursOf(const std::vector<Box>& boxes) {
  constexpr std::string_view kColours[] = {"#eeeeee", "#d6e8fa", "#fde3c4", "#d9f0d3", "#eadcf4"};
  std::map<std::string, size_t> groups;
  std::vector<std::string_view> colours;
  colours.reserve(boxes.size());
  for (const Box& box : boxes) {
    colours.push_back(kColours[groups.try_emplace(box.group, groups.size()).first->second % std::size(kColours)]);
  }
  return colours;
}

// A file in memory, which a child process can open by its path.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("upflow-picture", 0)) {
    if (descriptor_ < 0) Refuse("cannot make a temporary file: {}", std::strerror(errno));
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

 private:
  int descriptor_;
};

}  // namespace

std::string DrawDot(const std::vector<Box>& boxes) {
  const std::vector<std::string_view> colours = ColoursOf(boxes);
  std::string dot = "digraph flow {\n  node [shape=box, style=\"rounded,filled\", fontname=monospace];\n";
  for (size_t index = 0; index < boxes.size(); ++index) {
    std::string label;
    for (const std::string& line : boxes[index].lines) label += Escaped(line) + "\\l";
    dot += fmt::format("  n{} [label=\"{}\", fillcolor=\"{}\"];\n", index, label, colours[index]);
    for (const size_t earlier : boxes[index].after) dot += fmt::format("  n{} -> n{};\n", earlier, index);
  }
  return dot + "}\n";
}

std::string DrawSvg(const std::vector<Box>& boxes) {
  const MemoryFile dot, svg;
  if (!(std::ofstream(dot.path()) << DrawDot(boxes) << std::flush)) Refuse("cannot write a temporary file");
  const auto [output, fault] = Execute({"dot", "-Tsvg", "-o" + svg.path(), dot.path()}, kPatienceSeconds);
  if (!fault.empty()) {
    Refuse("Graphviz's dot {}; install the package graphviz, or ask for a .dot file\n{}", fault, output);
  }
  return ReadFile(svg.path());
}

}  // namespace upflow::cli
