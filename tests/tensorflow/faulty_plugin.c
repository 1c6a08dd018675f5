// A PJRT plugin that hands all calls to a real one, counts its buffers, and fails where the variable FAULT says.

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_c_api.h"

static const PJRT_Api *real;
static PJRT_Api own;
static char failure;
static atomic_long buffers;

long live_buffers(void) { return buffers; }

static bool fails(const char *step) { return getenv("FAULT") && !strcmp(getenv("FAULT"), step); }

static void error_destroy(PJRT_Error_Destroy_Args *args) {
  if ((char *)args->error != &failure) real->PJRT_Error_Destroy(args);
}

static void error_message(PJRT_Error_Message_Args *args) {
  if ((char *)args->error != &failure) return real->PJRT_Error_Message(args);
  args->message = getenv("FAULT");
  args->message_size = strlen(args->message);
}

static PJRT_Error *error_code(PJRT_Error_GetCode_Args *args) {
  if ((char *)args->error != &failure) return real->PJRT_Error_GetCode(args);
  args->code = fails("compile") ? PJRT_Error_Code_INTERNAL : PJRT_Error_Code_RESOURCE_EXHAUSTED;
  return NULL;
}

#define FAULTY(name, step, then)           \
  static PJRT_Error *own_##name(name##_Args *args) { \
    if (fails(step)) return (PJRT_Error *)&failure;  \
    PJRT_Error *error = real->name(args);            \
    if (!error) then;                                \
    return error;                                    \
  }

static long outputs(PJRT_LoadedExecutable_Execute_Args *args) {
  PJRT_LoadedExecutable_GetExecutable_Args get = {sizeof get, NULL, args->executable};
  real->PJRT_LoadedExecutable_GetExecutable(&get);
  PJRT_Executable_NumOutputs_Args count = {sizeof count, NULL, get.executable};
  real->PJRT_Executable_NumOutputs(&count);
  real->PJRT_Executable_Destroy(&(PJRT_Executable_Destroy_Args){sizeof get, NULL, get.executable});
  return count.num_outputs;
}

FAULTY(PJRT_Client_Create, "driver", )
FAULTY(PJRT_Client_Compile, "compile", )
FAULTY(PJRT_Client_BufferFromHostBuffer, "upload", buffers++)
FAULTY(PJRT_LoadedExecutable_Execute, "execute", buffers += outputs(args))
FAULTY(PJRT_Buffer_ToHostBuffer, "download", )
FAULTY(PJRT_Buffer_Destroy, "", buffers--)

const PJRT_Api *GetPjrtApi(void) {
  real = ((const PJRT_Api *(*)(void))dlsym(dlopen(REAL, RTLD_NOW), "GetPjrtApi"))();
  own = *real;
  own.pjrt_api_version.major_version += fails("version");
  own.PJRT_Error_Destroy = error_destroy;
  own.PJRT_Error_Message = error_message;
  own.PJRT_Error_GetCode = error_code;
#define REPLACE(name) own.name = own_##name
  REPLACE(PJRT_Client_Create);
  REPLACE(PJRT_Client_Compile);
  REPLACE(PJRT_Client_BufferFromHostBuffer);
  REPLACE(PJRT_LoadedExecutable_Execute);
  REPLACE(PJRT_Buffer_ToHostBuffer);
  REPLACE(PJRT_Buffer_Destroy);
  return &own;
}
