/* Runs Ferroflow's bundles from C. Link with libferroflow_c, from the release that compiled the bundle.
 *
 * A function that can fail returns NULL, or an error that the caller frees. None unwinds or ends the process.
 * Many threads may use one ff_model at once, each with an ff_call of its own.
 */
#ifndef FERROFLOW_H_
#define FERROFLOW_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ff_error ff_error;
typedef struct ff_model ff_model;
typedef struct ff_call ff_call;

/* TensorFlow's numbers for the types of elements. A boolean is one byte, and a string is an ff_string. */
enum {
  FF_FLOAT32 = 1, FF_FLOAT64 = 2, FF_INT32 = 3, FF_UINT8 = 4, FF_INT16 = 5, FF_INT8 = 6, FF_STRING = 7,
  FF_COMPLEX64 = 8, FF_INT64 = 9, FF_BOOL = 10, FF_QINT8 = 11, FF_QUINT8 = 12, FF_QINT32 = 13, FF_BFLOAT16 = 14,
  FF_QINT16 = 15, FF_QUINT16 = 16, FF_UINT16 = 17, FF_COMPLEX128 = 18, FF_FLOAT16 = 19, FF_UINT32 = 22,
  FF_UINT64 = 23
};

/* Any bytes, with no zero at their end. */
typedef struct {
  const char *data;
  size_t size;
} ff_string;

/* Elements in row-major order. `shape` and `data` may be NULL where they hold nothing. */
typedef struct {
  int32_t dtype;
  size_t rank;
  const int64_t *shape;
  const void *data;
} ff_tensor;

/* An input or an output as the model declares it. A rank or a size that it leaves open is -1. */
typedef struct {
  const char *name;
  int32_t dtype;
  int32_t rank;
  const int64_t *shape;
} ff_port;

/* The build, such as "0.1.0+0123456789abcdef". */
const char *ff_version(void);

/* TensorFlow's status code, such as 3 for an invalid argument or 15 for a corrupt bundle. */
int32_t ff_error_code(const ff_error *error);
const char *ff_error_message(const ff_error *error);
void ff_error_free(ff_error *error);

/* Maps a bundle. `threads` is the most that one call uses, and 0 means one for each core. */
ff_error *ff_model_open(const char *path, size_t threads, ff_model **model);
/* Uses a bundle in place. Its bytes must outlive all that comes of it, and should start on a multiple of 64. */
ff_error *ff_model_open_memory(const void *bundle, size_t size, size_t threads, ff_model **model);
/* The same model with the variables and tables that it started with. The weights are shared. */
ff_error *ff_model_fresh(const ff_model *model, ff_model **fresh);
/* Its calls stay valid. */
void ff_model_free(ff_model *model);

/* Copy a variable of numbers, which the bundle's config names or a signature writes. `size` is all its bytes. */
ff_error *ff_model_get_variable(const ff_model *model, const char *name, void *data, size_t size);
ff_error *ff_model_set_variable(const ff_model *model, const char *name, const void *data, size_t size);

/* A way to call one signature, over and over. NULL means "serving_default". */
ff_error *ff_call_new(const ff_model *model, const char *signature, ff_call **call);
void ff_call_free(ff_call *call);

/* Each gives a count, and points `ports`, unless that is NULL, to a list that lasts as long as the call. */
size_t ff_call_inputs(const ff_call *call, const ff_port **ports);
size_t ff_call_outputs(const ff_call *call, const ff_port **ports);

/* Takes the inputs in the order of ff_call_inputs, and reads them in place only until it returns. Points `outputs`
 * to tensors in the order of ff_call_outputs. They last until the call runs again or is freed, so they may be the
 * next run's inputs, and their numbers may be overwritten. After an error there are none. */
ff_error *ff_call_run(ff_call *call, const ff_tensor *inputs, size_t count, const ff_tensor **outputs);

#ifdef __cplusplus
}
#endif

#endif
