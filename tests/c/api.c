/* The C API on the bundle of tests/fixtures/state/shop, whose path it is given. It exits with 1 at a failed check. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferroflow.h"

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)

enum { INVALID_ARGUMENT = 3, NOT_FOUND = 5, DATA_LOSS = 15, CALLERS = 4, CALLS = 25 };

static int fails(ff_error *error, int32_t code, const char *cause) {
  const int is_expected = ff_error_code(error) == code && strstr(ff_error_message(error), cause);
  if (!is_expected) fprintf(stderr, "%d: %s\n", ff_error_code(error), ff_error_message(error));
  ff_error_free(error);
  return is_expected;
}

static int works(ff_error *error) { return fails(error, 0, ""); }

static int64_t increment(const ff_model *model) {
  ff_call *call;
  const ff_tensor *outputs;
  CHECK(works(ff_call_new(model, "increment", &call)) && works(ff_call_run(call, NULL, 0, &outputs)));
  const int64_t count = *(const int64_t *)outputs[0].data;
  ff_call_free(call);
  return count;
}

static void *keep_incrementing(void *model) {
  for (int i = 0; i < CALLS; ++i) increment(model);
  return NULL;
}

static void check_state(ff_model *model) {
  pthread_t callers[CALLERS];
  ff_model *fresh;
  for (int i = 0; i < CALLERS; ++i) CHECK(pthread_create(&callers[i], NULL, keep_incrementing, model) == 0);
  for (int i = 0; i < CALLERS; ++i) pthread_join(callers[i], NULL);
  CHECK(increment(model) == CALLERS * CALLS + 1);
  CHECK(works(ff_model_fresh(model, &fresh)) && increment(fresh) == 1);
  ff_model_free(fresh);
}

/* What a variable keeps of an input must not be the caller's memory. */
static void check_inputs_are_not_kept(const ff_model *model) {
  const int64_t size = 100;
  float *values = malloc(size * sizeof *values);
  ff_call *append, *past;
  const ff_tensor *outputs;
  for (int i = 0; i < size; ++i) values[i] = (float)i;
  CHECK(works(ff_call_new(model, "append", &append)) && works(ff_call_new(model, "past", &past)));
  CHECK(works(ff_call_run(append, &(ff_tensor){FF_FLOAT32, 1, &size, values}, 1, &outputs)));
  free(values);
  CHECK(works(ff_call_run(past, NULL, 0, &outputs)));
  CHECK(outputs[1].rank == 1 && outputs[1].shape[0] == size + 1 && ((const float *)outputs[1].data)[size] == 198);
  ff_call_free(append);
  ff_call_free(past);
}

static void check_calls(ff_call *price) {
  const ff_port *ports;
  const ff_tensor *outputs;
  const ff_string plum = {"plum", 4}, quince = {"quince", 6};
  const int64_t negative = -1, huge[] = {INT64_MAX, INT64_MAX};
  CHECK(ff_call_inputs(price, &ports) == 1 && !strcmp(ports[0].name, "name") && ports[0].dtype == FF_STRING);
  CHECK(ff_call_outputs(price, &ports) == 1 && ports[0].dtype == FF_FLOAT32 && ports[0].rank == 0);
  const struct {
    ff_tensor input;
    const char *cause;
  } refusals[] = {
      {{FF_STRING, 0, NULL, &quince}, "-1 is not in"}, {{FF_INT64, 0, NULL, &negative}, "must be string"},
      {{99, 0, NULL, &plum}, "number of a type"},      {{FF_STRING, 1, &negative, &plum}, "negative"},
      {{FF_STRING, 2, huge, &plum}, "name"},           {{FF_STRING, 1, NULL, &plum}, "NULL"},
      {{FF_STRING, 0, NULL, NULL}, "NULL"},
  };
  for (size_t i = 0; i < sizeof refusals / sizeof *refusals; ++i) {
    CHECK(fails(ff_call_run(price, &refusals[i].input, 1, &outputs), INVALID_ARGUMENT, refusals[i].cause) && !outputs);
  }
  CHECK(fails(ff_call_run(price, NULL, 0, &outputs), INVALID_ARGUMENT, "expected 1"));
  CHECK(fails(ff_call_run(NULL, NULL, 0, NULL), INVALID_ARGUMENT, "NULL"));
  CHECK(works(ff_call_run(price, &(ff_tensor){FF_STRING, 0, NULL, &plum}, 1, &outputs)));
  CHECK(*(const float *)outputs[0].data == 2);
}

int main(int count, char **words) {
  ff_model *model;
  ff_call *price;
  CHECK(count == 2 && strchr(ff_version(), '+'));
  CHECK(fails(ff_model_open("absent.ffb", 0, &model), NOT_FOUND, "absent.ffb") && !model);
  CHECK(fails(ff_model_open(NULL, 0, &model), INVALID_ARGUMENT, "NULL"));
  CHECK(fails(ff_model_open_memory("\x89" "FFB", 4, 0, &model), DATA_LOSS, "truncated"));
  CHECK(works(ff_model_open(words[1], 0, &model)));
  CHECK(fails(ff_call_new(model, NULL, &price), NOT_FOUND, "\"price\""));
  CHECK(fails(ff_model_get_variable(model, "absent", NULL, 0), NOT_FOUND, "absent"));
  check_state(model);
  check_inputs_are_not_kept(model);
  CHECK(works(ff_call_new(model, "price", &price)));
  ff_model_free(model);
  check_calls(price);
  ff_call_free(price);
}
