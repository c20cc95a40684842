// The command line's spelling. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <utility>

#include "plugin/cli/commands.h"
#include "plugin/cli/environment.h"
#include "plugin/cli/python.h"
#include "plugin/cli/text.h"
#include "upflow/upflow.hpp"

namespace upflow::cli {
namespace {

// An option that may be repeated and takes one word each time.
CLI::Option* AddRepeated(CLI::App& command, const char* name, std::vector<std::string>& values, const char* form,
                         const char* help) {
  return command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

void AddAssignments(CLI::App& command, const char* name, std::vector<Assignment>& values, const char* form,
                    const char* help) {
  const auto split = [&values, name, form](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) {
        throw CLI::ValidationError(name, std::string("expected ") + form + ", but got \"" + word + '"');
      }
      values.push_back({word.substr(0, equals), word.substr(equals + 1)});
    }
  };
  command.add_option_function<std::vector<std::string>>(name, split, help)->type_name(form)->allow_extra_args(false);
}

CLI::Option* AddSwitch(CLI::App& command, const char* name, uint32_t& switches, uint32_t bit, const char* help) {
  return command.add_flag_callback(name, [&switches, bit] { switches |= bit; }, help);
}

// CLI11's own range messages print the largest double in full.
CLI::Validator NotNegative() {
  const auto check = [](const std::string& word) {
    return word.starts_with('-') || word == "nan" ? "expected zero or more, but got " + word : "";
  };
  return {check, ""};
}

void AddBackendFlags(CLI::App& command, RuntimeFlags& flags) {
  AddRepeated(command, "--backend", flags.backends, "PATH", "Also load this backend plugin");
  // Bound directly, the number would be reset by each command that was not given.
  const auto set_verbosity = [&flags](int64_t count) { flags.verbosity = static_cast<int>(count); };
  command.add_flag_function("-v,--verbose", set_verbosity, "Log what the runtime does; twice for detail");
}

void AddCacheFolder(CLI::App& command, RuntimeFlags& flags) {
  command.add_option("--cache-dir", flags.cache_dir, "Where built kernels are kept; \"\" turns the cache off")
      ->type_name("DIR")
      ->each([&flags](const std::string&) { flags.has_cache_dir = true; });
}

void AddRuntimeFlags(CLI::App& command, RuntimeFlags& flags) {
  command
      .add_option("--threads", flags.threads, "For kernels and their build (default: $UPFLOW_THREADS, or all cores)")
      ->type_name("N")
      ->check(NotNegative());
  AddCacheFolder(command, flags);
  command.add_option("--memory-limit", flags.memory_limit, "Limit on each device's tensors, such as 4096 or 512MiB")
      ->type_name("BYTES")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(NotNegative());
  AddBackendFlags(command, flags);
  const auto add_debugging = [&](const char* name, uint32_t bit, const char* help) {
    return AddSwitch(command, name, flags.switches, bit, help)->group("Debugging");
  };
  add_debugging("--inline-tasks", UF_RUNTIME_INLINE_TASKS, "Run each device task in the call that submits it");
  add_debugging("--serial-graphs", UF_RUNTIME_SERIAL_GRAPHS, "Run kernel graphs one after another");
  add_debugging("--poison-memory", UF_RUNTIME_POISON_MEMORY, "Overwrite recycled memory");
  add_debugging("--serial-stages", UF_RUNTIME_SERIAL_STAGES, "Never overlap infer, resize and launch")
      ->excludes(add_debugging("--pipelined-stages", UF_RUNTIME_PIPELINED_STAGES, "Overlap them on every device"));
}

void AddModelFlags(CLI::App& command, Request& request) {
  ModelFlags& flags = request.loading;
  command
      .add_option("--device", flags.device,
                  "cpu, ascend[:INDEX], ascend-emu[:CHIP] or reference (default: $UPFLOW_DEVICE, or auto)")
      ->type_name("D");
  AddAssignments(command, "--option", flags.device_options, "KEY=VALUE", "An option of that device's backend");
  AddAssignments(command, "--place", flags.placements, "PREFIX=DEVICE", "Send nodes whose names start so elsewhere");
  AddSwitch(command, "--no-fallback", flags.switches, UF_MODEL_NO_FALLBACK,
            "Refuse a model unless every kernel runs on a chosen device");
  AddSwitch(command, "--no-optimize", flags.switches, UF_MODEL_NO_OPTIMIZE, "Turn off graph passes and fusion");
  command.add_option("--timeout", flags.timeout_seconds, "Stop a run that takes longer")
      ->type_name("SECONDS")
      ->check(NotNegative());
  AddRuntimeFlags(command, request.runtime);
}

void AddModel(CLI::App& command, Request& request) {
  command.add_option("MODEL", request.model, "An ONNX file, a precompiled .upflow one, or hf://OWNER/REPO/FILE")
      ->type_name("")
      ->required();
}

CLI::Option* AddInputs(CLI::App& command, Request& request) {
  AddModel(command, request);
  AddAssignments(command, "--input", request.input_files, "NAME=FILE|VALUES",
                 "One input: a .npy, .npz or .pb file, or values such as 16000 or 0.5,1,2");
  return AddRepeated(command, "--inputs", request.input_folders, "DIR", "A folder of input_N.pb files, or a .npz file");
}

void AddJson(CLI::App& command, Request& request) { command.add_flag("--json", request.json, "Print JSON"); }

void AddOneInputSet(CLI::App& command, Request& request) {
  AddInputs(command, request)->expected(1);
  AddAssignments(command, "--dim", request.dims, "NAME=N", "A named extent of the made-up inputs, such as batch=8");
  AddAssignments(command, "--shape", request.shapes, "NAME=DIMS", "The shape of a made-up input, such as x=1,128");
}

void AddTimingFlags(CLI::App& command, Request& request) {
  AddOneInputSet(command, request);
  command.add_option("--seconds", request.seconds, "How long to repeat the run (default: 1)")
      ->type_name("S")
      ->check(NotNegative());
  AddJson(command, request);
}

void DescribeRun(CLI::App& command, Request& request) {
  AddInputs(command, request);
  AddAssignments(command, "--output", request.output_files, "NAME=FILE",
                 "Write one output or intermediate tensor to a .npy or .pb file");
  AddRepeated(command, "--fetch", request.fetched, "NAME", "Treat this intermediate tensor as one more output");
  AddJson(command, request);
  AddRepeated(command, "--outputs", request.output_folders, "DIR", "Write output_N.pb here; one for each --inputs");
  AddModelFlags(command, request);
  command.callback([&request] {
    const size_t runs = std::max<size_t>(request.input_folders.size(), 1);
    if (!request.output_folders.empty() && request.output_folders.size() != runs) {
      throw CLI::ValidationError("--outputs", "give one for each --inputs, or none");
    }
    if (!request.output_files.empty() && runs > 1) {
      throw CLI::ValidationError("--output", "several --inputs would overwrite the file; use --outputs");
    }
  });
}

void DescribeBench(CLI::App& command, Request& request) {
  AddTimingFlags(command, request);
  AddModelFlags(command, request);
}

void DescribeProfile(CLI::App& command, Request& request) {
  AddTimingFlags(command, request);
  command.add_option("--trace", request.trace, "Write a trace that Perfetto opens")->type_name("FILE");
  AddModelFlags(command, request);
}

void DescribeTest(CLI::App& command, Request& request) {
  command.add_option("FOLDER", request.case_folders, "A case, or a folder of cases")->type_name("")->required();
  command.add_flag("--scaled", request.scaled, "Allow 0.1% of an output's largest value, as suits whole models");
  AddJson(command, request);
  AddModelFlags(command, request);
}

void AddTolerance(CLI::App& command, Request& request, const char* help) {
  command.add_option("--tolerance", request.tolerance, help)->type_name("FRACTION")->check(NotNegative());
}

void DescribeCompare(CLI::App& command, Request& request) {
  AddTimingFlags(command, request);
  AddTolerance(command, request, "Exit with 1 if an output differs by more than this fraction of its largest value");
  AddModelFlags(command, request);
}

void DescribeVerify(CLI::App& command, Request& request) {
  AddOneInputSet(command, request);
  AddTolerance(command, request, "The error allowed, as a fraction of a tensor's largest value (default: 0.001)");
  AddJson(command, request);
  AddModelFlags(command, request);
}

void DescribeCompile(CLI::App& command, Request& request) {
  AddModel(command, request);
  command.add_option("-o,--output", request.precompiled, "Where to write it (default: MODEL with the ending .upflow)")
      ->type_name("FILE");
  AddAssignments(command, "--dim", request.dims, "NAME=N", "Fix a named extent of the inputs, such as batch=1");
  AddJson(command, request);
  AddModelFlags(command, request);
}

void DescribeCache(CLI::App& command, Request& request) {
  command.add_flag("--clear", request.clear_cache, "Delete what it holds");
  AddCacheFolder(command, request.runtime);
  AddJson(command, request);
}

void DescribeInspect(CLI::App& command, Request& request) {
  AddOneInputSet(command, request);
  command.add_flag("--tensors", request.list_tensors, "Also list the intermediate tensors");
  command
      .add_option("--picture", request.picture, "Draw the flow graph into a .dot file, or with Graphviz into a .svg")
      ->type_name("FILE");
  AddJson(command, request);
  AddModelFlags(command, request);
}

void DescribeDevices(CLI::App& command, Request& request) {
  AddJson(command, request);
  AddBackendFlags(command, request.runtime);
}

void DescribeSelftest(CLI::App& command, Request& request) {
  command.add_option("--device", request.loading.device, "The device to check (default: $UPFLOW_DEVICE, or auto)")
      ->type_name("D");
  AddAssignments(command, "--option", request.loading.device_options, "KEY=VALUE",
                 "An option of that device's backend");
  AddRepeated(command, "--backend", request.runtime.backends, "PATH", "The plugin that has the device")->expected(1);
  command.add_option("--report", request.report, "Where the report goes (default: upflow-selftest.txt)")
      ->type_name("FILE");
  command
      .add_option("--timeout", request.loading.timeout_seconds, "Stop a check that is silent for longer (default: 600)")
      ->type_name("SECONDS")
      ->check(NotNegative());
  AddJson(command, request);
}

struct Command {
  const char* name;
  const char* purpose;
  const char* examples;
  void (*describe)(CLI::App&, Request&);
  int (*execute)(const Request&);
};

constexpr Command kCommands[] = {
    {"run", "Run a model, and print or write its outputs",
     "  upflow run model.onnx --input image=photo.npy\n"
     "  upflow run model.onnx --input image=photo.npy --output logits=logits.npy --device ascend\n"
     "  upflow run model.onnx --inputs short/ --outputs out0/ --inputs long/ --outputs out1/",
     DescribeRun, Run},
    {"bench", "Measure start-up time, latency and memory",
     "  upflow bench model.onnx --dim sequence_length=128\n"
     "  upflow bench model.onnx --shape sound=1,512 --input rate=16000\n"
     "  upflow bench model.onnx --inputs test_data_set_0 --threads 2 --seconds 5 --json",
     DescribeBench, Bench},
    {"compare", "Run a model beside ONNX Runtime: results, latency, start-up and memory",
     "  upflow compare hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx --dim sequence_length=128\n"
     "  upflow compare model.onnx --inputs inputs.npz --threads 4 --seconds 10 --tolerance 1e-4",
     DescribeCompare, Compare},
    {"profile", "Time each kernel against the machine's peak",
     "  upflow profile model.onnx --inputs test_data_set_0\n"
     "  upflow profile model.onnx --trace trace.json",
     DescribeProfile, Profile},
    {"test", "Check cases in ONNX's test layout against their expected outputs",
     "  upflow test tests/cases --device ascend-emu\n"
     "  upflow test my_model/ --scaled --no-fallback",
     DescribeTest, Test},
    {"inspect", "Show a model's inputs, outputs, kernel graphs, fallbacks and memory",
     "  upflow inspect model.onnx --device ascend-emu\n"
     "  upflow inspect model.onnx --place /vision/=ascend --device cpu --picture flow.svg",
     DescribeInspect, Inspect},
    {"verify", "Run a device beside the reference, and name the first node that drifts",
     "  upflow verify model.onnx --inputs inputs.npz --device ascend\n"
     "  upflow verify model.onnx --shape image=1,3,224,224 --no-optimize --tolerance 1e-5",
     DescribeVerify, Verify},
    {"compile", "Write one file with a model and its kernels, which loads with no compiler",
     "  upflow compile model.onnx\n"
     "  upflow compile model.onnx --device cpu --option target=avx2 -o avx2.upflow",
     DescribeCompile, Compile},
    {"cache", "Show or clear the cache of kernels and plans",
     "  upflow cache\n"
     "  upflow cache --clear",
     DescribeCache, Cache},
    {"devices", "List the devices, and why any cannot be opened",
     "  upflow devices\n"
     "  upflow devices --backend ./libupflow_backend_mine.so",
     DescribeDevices, Devices},
    {"selftest", "Check a device against the reference, and write a report to attach to a bug",
     "  upflow selftest --device ascend\n"
     "  upflow selftest --device ascend:1 --option path=compiled --report compiled.txt\n"
     "  upflow selftest --device mine --backend ./libupflow_backend_mine.so",
     DescribeSelftest, Selftest},
};

// Errors call a model what the user did, and not by its long path in the hub's cache.
int Execute(const Command& command, Request& request) {
  const std::string name = std::exchange(request.model, LocalPathOf(request.model));
  request.is_downloaded = request.model != name;
  try {
    return command.execute(request);
  } catch (const uf::Error& error) {
    std::string message = error.what();
    if (const size_t at = message.find(request.model); at != std::string::npos)
      message.replace(at, request.model.size(), name);
    throw uf::Error(error.code(), message);
  }
}

int Main(int argc, char** argv) {
  CLI::App app("Runs ONNX models on CPUs and Ascend NPUs.", "upflow");
  app.set_version_flag("--version", uf_version(nullptr, nullptr));
  app.require_subcommand(0, 1);
  app.footer("`upflow SUBCOMMAND --help` has examples. Exit status: 0; 1 for a refusal or failure; 2 for wrong usage.");
  Request request;
  for (const Command& command : kCommands) {
    CLI::App* parser = app.add_subcommand(command.name, command.purpose);
    parser->footer(std::string("Examples:\n") + command.examples);
    command.describe(*parser, request);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  for (const Command& command : kCommands) {
    if (!app.got_subcommand(command.name)) continue;
    const CLI::App& parser = *app.get_subcommand(command.name);
    if (parser.get_option_no_throw("--device") != nullptr) TakeDeviceFromEnvironment(request);
    const CLI::Option* threads = parser.get_option_no_throw("--threads");
    if (threads != nullptr && threads->count() == 0) TakeThreadsFromEnvironment(request);
    return Execute(command, request);
  }
  std::fputs(app.help().c_str(), stderr);
  return kWrongUsage;
}

}  // namespace
}  // namespace upflow::cli

int main(int argc, char** argv) {
  try {
    const int status = upflow::cli::Main(argc, argv);
    if (std::fflush(stdout) == 0) return status;
    std::perror("upflow: error: cannot write to standard output");
  } catch (const std::exception& error) {
    upflow::cli::Print(stderr, "upflow: error: {}\n", error.what());
  }
  return upflow::cli::kFailure;
}
