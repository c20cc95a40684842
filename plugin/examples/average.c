/* One operator with no model: the last step of averaging gradients, on the device that holds their sum.
 *
 *   upflow-average [DEVICE] */

#include <stdio.h>

#include "upflow/upflow.h"

enum { kLength = 6, kReplicas = 4 };

static uf_error* Upload(uf_device* device, const int64_t* dims, size_t rank, const float* data, size_t size,
                        uf_tensor** out_tensor) {
  uf_error* error = uf_tensor_create(device, UF_FLOAT32, UF_LAYOUT_ROW_MAJOR, dims, rank, out_tensor);
  return error ? error : uf_tensor_upload(*out_tensor, UF_FLOAT32, data, size);
}

static uf_error* Average(uf_device* device, const float sum[kLength], float mean[kLength]) {
  const int64_t length = kLength;
  const float scale = 1.0F / kReplicas;
  const uf_op_spec spec = {.struct_size = sizeof spec, .name = "Mul", .flags = UF_MODEL_NO_FALLBACK};
  uf_op* multiply = NULL;
  uf_queue* queue = NULL;
  uf_tensor* operands[2] = {NULL, NULL};
  uf_tensor* product = NULL;

  uf_error* error = uf_op_create(device, &spec, &multiply);
  if (!error) error = uf_queue_create(device, 0, &queue);
  if (!error) error = Upload(device, &length, 1, sum, kLength * sizeof(float), &operands[0]);
  if (!error) error = Upload(device, NULL, 0, &scale, sizeof scale, &operands[1]);
  /* This returns at once. The download waits for the product, and reports any failure in making it. */
  if (!error) error = uf_queue_run_op(queue, multiply, operands, 2, &product, 1, NULL);
  if (!error) error = uf_tensor_download(product, UF_FLOAT32, mean, kLength * sizeof(float));

  uf_tensor_release(product);
  uf_tensor_release(operands[1]);
  uf_tensor_release(operands[0]);
  uf_queue_release(queue);
  uf_op_release(multiply);
  return error;
}

int main(int argc, char** argv) {
  const float sum[kLength] = {4, -8, 2, 0, 1, 100};
  float mean[kLength];
  uf_runtime* runtime = NULL;
  uf_device* device = NULL;

  uf_error* error = uf_runtime_create(NULL, &runtime);
  if (!error) error = uf_device_open(runtime, argc > 1 ? argv[1] : "auto", NULL, 0, &device);
  if (!error) error = Average(device, sum, mean);
  uf_device_release(device);
  uf_runtime_release(runtime);
  if (error != NULL) {
    fprintf(stderr, "upflow-average: %s\n", uf_error_message(error));
    uf_error_free(error);
    return 1;
  }
  printf("The mean over %d replicas:", kReplicas);
  for (int i = 0; i < kLength; ++i) printf(" %g", mean[i]);
  printf("\n");
  return 0;
}
