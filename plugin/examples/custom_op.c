/* Runs a model that needs an operator of the host's: org.example.Repeat, which writes each element of a float32 vector
 * `times` times. The model takes one such vector and gives one.
 *
 *   upflow-custom_op MODEL DEVICE */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <upflow/upflow.h>

static void Check(uf_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", uf_error_message(error));
  uf_error_free(error);
  exit(1);
}

/* 0 unless the node has that attribute alone, with a sensible value. */
static int64_t TimesOf(const uf_custom_node* node) {
  const uf_attribute* only = node->attribute_count == 1 ? node->attributes : NULL;
  if (only == NULL || strcmp(only->name, "times") != 0 || only->kind != UF_ATTRIBUTE_INT) return 0;
  const int64_t times = *(const int64_t*)only->items;
  return times > 0 && times <= 100 ? times : 0;
}

static uf_error* InferRepeat(void* unused, const uf_custom_node* node, const uf_type* inputs, uf_type* outputs) {
  (void)unused;
  if (node->input_count != 1 || node->output_count != 1 || inputs[0].dtype != UF_FLOAT32 || inputs[0].rank != 1) {
    return uf_error_create(UF_INVALID_MODEL, "it takes one float32 vector, and gives one");
  }
  if (TimesOf(node) == 0) return uf_error_create(UF_INVALID_MODEL, "it takes the attribute times, from 1 to 100");
  const int64_t length = inputs[0].dims[0];
  outputs[0] = (uf_type){UF_FLOAT32, 1, {length < 0 ? UF_UNKNOWN_EXTENT : length * TimesOf(node)}};
  return NULL;
}

static uf_error* ComputeRepeat(void* unused, const uf_custom_node* node, uf_tensor* const* inputs,
                               uf_tensor** outputs) {
  uf_tensor_info x = {.struct_size = sizeof x}, y = {.struct_size = sizeof y};
  uf_error* error = uf_tensor_describe(inputs[0], &x);
  if (error == NULL) error = uf_tensor_describe(outputs[0], &y);
  if (error != NULL) return error;
  const int64_t times = TimesOf(node);
  for (int64_t i = 0; i < y.dims[0]; ++i) ((float*)y.host_data)[i] = ((const float*)x.host_data)[i / times];
  (void)unused;
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL DEVICE\n", argv[0]);
    return 2;
  }
  const uf_custom_op_spec spec = {.struct_size = sizeof spec,
                                  .domain = "org.example",
                                  .name = "Repeat",
                                  .infer = InferRepeat,
                                  .compute = ComputeRepeat};
  uf_custom_op* repeat;
  Check(uf_custom_op_create(&spec, &repeat));

  uf_runtime* runtime;
  uf_device* device;
  uf_model* model;
  const uf_model_options options = {.struct_size = sizeof options, .custom_ops = &repeat, .custom_op_count = 1};
  Check(uf_runtime_create(NULL, &runtime));
  Check(uf_device_open(runtime, argv[2], NULL, 0, &device));
  Check(uf_model_load(device, argv[1], &options, &model));
  uf_custom_op_release(repeat); /* The model keeps it alive. */

  float elements[] = {1, 2, 3};
  const int64_t length = 3;
  uf_tensor *input, *output;
  uf_tensor_info result = {.struct_size = sizeof result};
  Check(uf_tensor_wrap(UF_FLOAT32, &length, 1, elements, sizeof elements, NULL, NULL, &input));
  Check(uf_model_run(model, &input, 1, NULL, &output, 1));
  Check(uf_tensor_describe(output, &result));
  for (size_t i = 0; i < result.size / sizeof(float); ++i) printf("%g\n", ((const float*)result.host_data)[i]);

  uf_tensor_release(output);
  uf_tensor_release(input);
  uf_model_release(model);
  uf_device_release(device);
  uf_runtime_release(runtime);
  return 0;
}
