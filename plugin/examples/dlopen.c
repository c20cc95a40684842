/* A C99 host that is not linked to Upflow: it opens the library at run time and classifies a digit.
 *
 *   upflow-dlopen build/lib/libupflow.so plugin/examples/digits/model.onnx [DEVICE] */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "upflow/upflow.h"

/* clang-format off */
#define UPFLOW_FUNCTIONS(X)                                                                           \
  X(version) X(error_message) X(error_free) X(runtime_create) X(runtime_release) X(device_open)       \
  X(device_release) X(model_load) X(model_input) X(model_output) X(model_run) X(model_release)        \
  X(tensor_wrap) X(tensor_download) X(tensor_release)
/* clang-format on */

#define DECLARE(name) __typeof__ (&uf_##name)(name);
static struct {
  UPFLOW_FUNCTIONS(DECLARE)
} uf;

static void Fail(const char* message) {
  fprintf(stderr, "upflow-dlopen: %s\n", message);
  exit(1);
}

/* ISO C has no cast from an object pointer to a function pointer, hence the copy. */
static void Bind(void* library, const char* name, void* slot) {
  void* address = dlsym(library, name);
  if (address == NULL) Fail(dlerror());
  memcpy(slot, &address, sizeof address);
}

static void OpenUpflow(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) Fail(dlerror());
#define BIND(name) Bind(library, "uf_" #name, &uf.name);
  UPFLOW_FUNCTIONS(BIND)
  uint32_t major = 0;
  uf.version(&major, NULL);
  if (major != UF_ABI_MAJOR) Fail("the library has another major ABI version than this program");
}

/* Each step runs only if those before it succeeded. Releasing NULL does nothing, so one exit serves them all. */
static uf_error* Classify(const char* model_path, const char* device_name, float image[8][8], float scores[10]) {
  const int64_t dims[] = {1, 1, 8, 8};
  uf_runtime* runtime = NULL;
  uf_device* device = NULL;
  uf_model* model = NULL;
  uf_tensor* input = NULL;
  uf_tensor* output = NULL;
  uf_port_info from = {.struct_size = sizeof from}, to = {.struct_size = sizeof to};

  uf_error* error = uf.runtime_create(NULL, &runtime);
  if (!error) error = uf.device_open(runtime, device_name, NULL, 0, &device);
  if (!error) error = uf.model_load(device, model_path, NULL, &model);
  if (!error) error = uf.model_input(model, 0, &from);
  if (!error) error = uf.model_output(model, 0, &to);
  if (!error) printf("%s -> %s\n", from.name, to.name);
  if (!error) error = uf.tensor_wrap(UF_FLOAT32, dims, 4, image, 64 * sizeof(float), NULL, NULL, &input);
  if (!error) error = uf.model_run(model, &input, 1, NULL, &output, 1);
  if (!error) error = uf.tensor_download(output, UF_FLOAT32, scores, 10 * sizeof(float));

  uf.tensor_release(output);
  uf.tensor_release(input);
  uf.model_release(model);
  uf.device_release(device);
  uf.runtime_release(runtime);
  return error;
}

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    fprintf(stderr, "usage: upflow-dlopen LIBRARY MODEL [DEVICE]\n");
    return 2;
  }
  OpenUpflow(argv[1]);

  const char* const drawing[8] = {
      "  ####  ",  //
      "     #  ",  //
      "     #  ",  //
      "  ##### ",  //
      "    #   ",  //
      "   ##   ",  //
      "   #    ",  //
      "   #    ",
  };
  float image[8][8], scores[10];
  for (int i = 0; i < 64; ++i) image[i / 8][i % 8] = drawing[i / 8][i % 8] == '#';

  uf_error* error = Classify(argv[2], argc == 4 ? argv[3] : "auto", image, scores);
  if (error != NULL) {
    fprintf(stderr, "upflow-dlopen: %s\n", uf.error_message(error));
    uf.error_free(error);
    return 1;
  }
  int best = 0;
  for (int digit = 1; digit < 10; ++digit) best = scores[digit] > scores[best] ? digit : best;
  printf("It is a %d, with probability %.2f.\n", best, scores[best]);
  return 0;
}
