#include "backends/ascend/target.h"

#include <algorithm>
#include <array>
#include <span>

namespace upflow::ascend {
namespace {

constexpr std::array<std::string_view, 2> kPaths = {"prebuilt", "compiled"};
constexpr std::array<std::string_view, 3> kPrecisions = {"exact", "hf32", "fp16"};
constexpr std::array<std::string_view, 2> kSwitch = {"off", "on"};

// Sets `choice` to the position of the option's value among `names`.
template <class Choice>
Status Choose(const ufb_option& option, std::span<const std::string_view> names, Choice& choice) {
  const auto found = std::find(names.begin(), names.end(), option.value);
  if (found == names.end()) {
    return InvalidArgument("option {} is \"{}\", but must be one of {}", option.key, option.value, Joined(names));
  }
  choice = static_cast<Choice>(found - names.begin());
  return Ok();
}

Status Apply(const ufb_option& option, Options& options) {
  const std::string_view key = option.key;
  if (key == "path") return Choose(option, kPaths, options.path);
  if (key == "precision") return Choose(option, kPrecisions, options.precision);
  if (key == "capture") return Choose(option, kSwitch, options.capture);
  if (key == "parallel_compile") return Choose(option, kSwitch, options.parallel_compile);
  return InvalidArgument("Ascend devices have no option \"{}\"; they have path, precision, capture, parallel_compile",
                         key);
}

}  // namespace

Result<Chip> Chip::Named(std::string_view name) {
  Chip chip{.name = std::string(name)};
  // A bare "Ascend910B" is of the first generation; the A2 has a digit after the B.
  const bool is_a2 = name.starts_with("Ascend910B") && name != "Ascend910B";
  if (is_a2 || name.starts_with("Ascend910_93")) return chip;
  if (name.starts_with("Ascend950")) {
    chip.series = Series::k950;
    chip.has_compiler = false;
    return chip;
  }
  if (name.starts_with("Ascend310P") || name.starts_with("Ascend310B") || name.starts_with("Ascend910")) {
    chip.has_bfloat16 = chip.has_float32_cube = chip.has_infinity = false;
    chip.series = name.starts_with("Ascend310P")   ? Series::k310P
                  : name.starts_with("Ascend310B") ? Series::k310B
                                                   : Series::k910A;
    chip.has_float32_cube = chip.series == Series::k310B;
    chip.has_capture = chip.series == Series::k310P;
    return chip;
  }
  return Unsupported("the chip \"{}\" is unknown; this backend knows the Ascend 910, 950, 310P and 310B series", name);
}

std::string_view ToString(Path path) { return kPaths[static_cast<size_t>(path)]; }
std::string_view ToString(Precision precision) { return kPrecisions[static_cast<size_t>(precision)]; }

Result<Options> Options::Parse(const ufb_device_request& request) {
  Options options;
  for (const ufb_option& option : std::span(request.options, request.option_count)) {
    UF_RETURN_IF_ERROR(Apply(option, options));
  }
  return options;
}

Status Target::Validate() const {
  if (options.precision == Precision::kHf32 && !chip.has_float32_cube) {
    return Unsupported("the {} has no HF32; use precision=exact or precision=fp16", chip.name);
  }
  if (options.path == Path::kCompiled && !chip.has_compiler) {
    return Unsupported("CANN compiles no single operators for the {}; use path=prebuilt", chip.name);
  }
  return Ok();
}

}  // namespace upflow::ascend
