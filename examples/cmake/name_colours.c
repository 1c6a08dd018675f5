#include <stdio.h>

#include "colours.h"

int main(void) {
  const float rgb[] = {255, 140, 0, 10, 40, 200};
  const int64_t shape[] = {2, 3};
  const ff_tensor input = {FF_FLOAT32, 2, shape, rgb}, *outputs = NULL;
  ff_model *model = NULL;
  ff_call *call = NULL;

  ff_error *error = colours_open(0, &model);
  if (!error) error = ff_call_new(model, NULL, &call);
  if (!error) error = ff_call_run(call, &input, 1, &outputs);
  if (error) fprintf(stderr, "%s\n", ff_error_message(error));
  for (int row = 0; !error && row < 2; ++row) {
    const ff_string name = ((const ff_string *)outputs[0].data)[row];
    printf("%.*s\n", (int)name.size, name.data);
  }

  const int status = ff_error_code(error);
  ff_error_free(error);
  ff_call_free(call);
  ff_model_free(model);
  return status;
}
