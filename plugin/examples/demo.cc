// Classifies a handwritten digit on the CPU and on the Ascend emulator, and draws each parallel kernel build.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "upflow/upflow.hpp"

namespace {

constexpr unsigned char kModel[] = {
#include "digits_model.inc"
};
constexpr unsigned char kImage[] = {
#include "digits_image.inc"
};
constexpr unsigned char kExpected[] = {
#include "digits_expected.inc"
};

template <size_t Size>
std::string_view Embedded(const unsigned char (&bytes)[Size]) {
  return {reinterpret_cast<const char*>(bytes), Size};
}

struct Build {
  uint32_t worker;
  double start_ms, end_ms;
  std::string kernel;
};

void Record(void* builds, const uf_build_progress* progress) {
  static_cast<std::vector<Build>*>(builds)->push_back(
      {progress->worker, progress->start_ms, progress->end_ms, progress->kernel});
}

void DrawImage(const uf::Tensor& image) {
  constexpr std::string_view kShades = " .:+#@";
  const int64_t width = image.dims().back();
  int64_t column = 0;
  for (const float ink : image.Download<float>()) {
    const char shade = kShades[std::lround(ink * (kShades.size() - 1))];
    std::printf("%c%c%s", shade, shade, ++column % width == 0 ? "\n" : "");
  }
}

void DrawBuilds(std::vector<Build> builds) {
  constexpr size_t kWidth = 40;
  if (builds.empty()) return;
  std::ranges::sort(builds, {}, &Build::start_ms);
  const double begin = builds.front().start_ms;
  const double wall_ms = std::ranges::max(builds, {}, &Build::end_ms).end_ms - begin;
  const auto column = [&](double ms) { return std::min<size_t>(kWidth * (ms - begin) / (wall_ms + 1e-9), kWidth - 1); };
  double work_ms = 0;
  for (const Build& build : builds) {
    std::string bar(kWidth, ' ');
    std::fill(&bar[column(build.start_ms)], &bar[column(build.end_ms)] + 1, '#');
    std::printf("  worker %-2u |%s| %6.1f ms  %s\n", build.worker, bar.c_str(), build.end_ms - build.start_ms,
                build.kernel.c_str());
    work_ms += build.end_ms - build.start_ms;
  }
  std::printf("  %zu kernels: %.1f ms of building took %.1f ms\n", builds.size(), work_ms, wall_ms);
}

// Returns whether the device agrees with PyTorch, which trained the model.
bool Classify(const uf::Device& device, const uf::Tensor& image) {
  std::vector<Build> builds;
  const uf::Model model = uf::Model::FromMemory(
      device, Embedded(kModel), {.flags = UF_MODEL_NO_FALLBACK, .on_progress = Record, .progress_user_data = &builds});
  DrawBuilds(builds);

  const std::vector<float> got = model.Run({image})[0].Download<float>();
  const std::vector<float> expected = uf::Tensor::ParseOnnx(UF_KIND_TENSOR, Embedded(kExpected)).Download<float>();
  const bool agrees = std::ranges::equal(got, expected, [](float a, float b) { return std::abs(a - b) <= 1e-5F; });
  const auto best = std::ranges::max_element(got);
  std::printf("  It is a %td, with probability %.4f. PyTorch %s.\n", best - got.begin(), *best,
              agrees ? "agrees" : "DISAGREES");
  return agrees;
}

}  // namespace

int main() {
  try {
    // With the cache off, every kernel is built each time.
    const uf::Runtime runtime = uf::Runtime::Create({.cache_dir = ""});
    const uf::Tensor image = uf::Tensor::ParseOnnx(UF_KIND_TENSOR, Embedded(kImage));
    std::printf("A %zu KB convolutional network reads this digit:\n\n", sizeof kModel / 1000);
    DrawImage(image);

    std::printf("\ncpu: kernels generated with LLVM\n");
    const bool on_cpu = Classify(uf::Device::Open(runtime, "cpu"), image);
    std::printf(
        "\nascend-emu: kernels from aclopCompile, on an emulator whose times say nothing about an NPU\n"
        "(it compiles so quickly that one worker may finish before the next has started)\n");
    const bool on_ascend = Classify(uf::Device::Open(runtime, "ascend-emu", {{"path", "compiled"}}), image);
    return on_cpu && on_ascend ? 0 : 1;
  } catch (const uf::Error& error) {
    std::fprintf(stderr, "upflow-demo: %s\n", error.what());
    return 1;
  }
}
