#include "plugin/cli/picture.h"

#include <algorithm>
#include <map>

#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

constexpr int kCharacterWidth = 8, kLineHeight = 18, kPadding = 10, kGap = 36;

using Escapes = std::map<char, std::string_view>;

std::string Escaped(std::string_view line, const Escapes& escapes) {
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

struct Frame {
  size_t row = 0;
  int x = 0, y = 0, width = 0, height = 0;
};

struct Layout {
  std::vector<Frame> frames;
  int width = 0, height = kGap;
};

// Each box is one row below the lowest that it follows, and each row is centred.
Layout LayOut(const std::vector<Box>& boxes) {
  Layout layout;
  std::vector<Frame> rows;
  for (const Box& box : boxes) {
    Frame frame{.height = static_cast<int>(box.lines.size()) * kLineHeight + 2 * kPadding};
    for (const std::string& line : box.lines) {
      frame.width = std::max(frame.width, static_cast<int>(Printable(line).size()) * kCharacterWidth + 2 * kPadding);
    }
    for (const size_t earlier : box.after) frame.row = std::max(frame.row, layout.frames.at(earlier).row + 1);
    rows.resize(std::max(rows.size(), frame.row + 1), {.width = kGap});
    Frame& row = rows[frame.row];
    frame.x = std::exchange(row.width, row.width + frame.width + kGap);
    row.height = std::max(row.height, frame.height);
    layout.width = std::max(layout.width, row.width);
    layout.frames.push_back(frame);
  }
  for (Frame& row : rows) row.y = std::exchange(layout.height, layout.height + row.height + kGap);
  for (Frame& frame : layout.frames) {
    frame.x += (layout.width - rows[frame.row].width) / 2;
    frame.y = rows[frame.row].y;
  }
  return layout;
}

// One that passes a row takes a lane of its own, to the right of all boxes.
std::string ArrowPath(const Frame& from, const Frame& to, const Frame& lowest_in_row, int& lane) {
  const int from_x = from.x + from.width / 2, to_x = to.x + to.width / 2;
  const int below = lowest_in_row.y + lowest_in_row.height;
  const std::string start = fmt::format("M{} {} V{}", from_x, from.y + from.height, below);
  if (to.row == from.row + 1) return fmt::format("{} L{} {}", start, to_x, to.y);
  lane += kPadding;
  return fmt::format("{} L{} {} V{} L{} {}", start, lane, below + kGap, to.y - kGap, to.x + to.width - kPadding, to.y);
}

}  // namespace

std::string DrawDot(const std::vector<Box>& boxes) {
  const Escapes escapes{{'"', "\\\""}, {'\\', "\\\\"}, {'&', "&amp;"}, {'\n', " "}};
  const std::vector<std::string_view> colours = ColoursOf(boxes);
  std::string dot = "digraph flow {\n  node [shape=box, style=\"rounded,filled\", fontname=monospace];\n";
  for (size_t index = 0; index < boxes.size(); ++index) {
    std::string label;
    for (const std::string& line : boxes[index].lines) label += Escaped(line, escapes) + "\\l";
    dot += fmt::format("  n{} [label=\"{}\", fillcolor=\"{}\"];\n", index, label, colours[index]);
    for (const size_t earlier : boxes[index].after) dot += fmt::format("  n{} -> n{};\n", earlier, index);
  }
  return dot + "}\n";
}

std::string DrawSvg(const std::vector<Box>& boxes) {
  const Escapes escapes{{'<', "&lt;"}, {'>', "&gt;"}, {'&', "&amp;"}, {'\n', " "}};
  const std::vector<std::string_view> colours = ColoursOf(boxes);
  const Layout layout = LayOut(boxes);
  std::map<size_t, Frame> lowest;
  for (const Frame& frame : layout.frames) {
    if (frame.height > lowest[frame.row].height) lowest[frame.row] = frame;
  }
  int lane = layout.width - kGap;
  std::string body;
  for (size_t index = 0; index < boxes.size(); ++index) {
    const Frame& frame = layout.frames[index];
    for (const size_t earlier : boxes[index].after) {
      const Frame& from = layout.frames[earlier];
      body += fmt::format("<path d='{}' fill='none' stroke='#555' marker-end='url(#head)'/>\n",
                          ArrowPath(from, frame, lowest[from.row], lane));
    }
    body += fmt::format("<rect x='{}' y='{}' width='{}' height='{}' rx='6' fill='{}' stroke='#555'/>\n", frame.x,
                        frame.y, frame.width, frame.height, colours[index]);
    int baseline = frame.y + kPadding / 2;
    for (const std::string& line : boxes[index].lines) {
      body += fmt::format("<text x='{}' y='{}'{}>{}</text>\n", frame.x + kPadding, baseline += kLineHeight,
                          &line == boxes[index].lines.data() ? " font-weight='bold'" : "", Escaped(line, escapes));
    }
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='monospace' font-size='13' "
      "xml:space='preserve'>\n<rect width='100%' height='100%' fill='white'/>\n"
      "<marker id='head' markerWidth='8' markerHeight='8' refX='8' refY='4' orient='auto'>"
      "<path d='M0 0 L8 4 L0 8 z' fill='#555'/></marker>\n{}</svg>\n",
      lane + kGap, layout.height, body);
}

}  // namespace upflow::cli
