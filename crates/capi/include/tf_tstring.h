/* The names under which TensorFlow's headers define the string functions inline. Bindings test for this guard. */
#ifndef TENSORFLOW_C_TF_TSTRING_H_
#define TENSORFLOW_C_TF_TSTRING_H_

#include "tensorflow/c/c_api.h"

static inline void TF_TString_Init(TF_TString *string) { TF_StringInit(string); }
static inline void TF_TString_Dealloc(TF_TString *string) { TF_StringDealloc(string); }
static inline void TF_TString_Copy(TF_TString *to, const char *from, size_t size) { TF_StringCopy(to, from, size); }
static inline void TF_TString_AssignView(TF_TString *to, const char *from, size_t size) {
  TF_StringAssignView(to, from, size);
}
static inline TF_TString_Type TF_TString_GetType(const TF_TString *string) { return TF_StringGetType(string); }
static inline size_t TF_TString_GetSize(const TF_TString *string) { return TF_StringGetSize(string); }
static inline size_t TF_TString_GetCapacity(const TF_TString *string) { return TF_StringGetCapacity(string); }
static inline const char *TF_TString_GetDataPointer(const TF_TString *string) {
  return TF_StringGetDataPointer(string);
}

#endif
