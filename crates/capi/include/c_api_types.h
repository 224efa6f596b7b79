/* What Rust cannot declare for C: enums that may hold any number, and structs that have defaults in C++. */
#ifndef TENSORFLOW_C_C_API_TYPES_H_
#define TENSORFLOW_C_C_API_TYPES_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TF_BY_DEFAULT(value) = value
#else
#define TF_BY_DEFAULT(value)
#endif

typedef unsigned char TF_Bool;
typedef struct TF_Status TF_Status;
typedef struct TFE_Context TFE_Context;
typedef struct TFE_Op TFE_Op;
typedef struct TFE_TensorHandle TFE_TensorHandle;

typedef enum TF_Code {
  TF_OK, TF_CANCELLED, TF_UNKNOWN, TF_INVALID_ARGUMENT, TF_DEADLINE_EXCEEDED, TF_NOT_FOUND, TF_ALREADY_EXISTS,
  TF_PERMISSION_DENIED, TF_RESOURCE_EXHAUSTED, TF_FAILED_PRECONDITION, TF_ABORTED, TF_OUT_OF_RANGE, TF_UNIMPLEMENTED,
  TF_INTERNAL, TF_UNAVAILABLE, TF_DATA_LOSS, TF_UNAUTHENTICATED
} TF_Code;

/* No tensor can have a type after TF_UINT64. */
typedef enum TF_DataType {
  TF_FLOAT = 1, TF_DOUBLE, TF_INT32, TF_UINT8, TF_INT16, TF_INT8, TF_STRING, TF_COMPLEX64, TF_INT64, TF_BOOL, TF_QINT8,
  TF_QUINT8, TF_QINT32, TF_BFLOAT16, TF_QINT16, TF_QUINT16, TF_UINT16, TF_COMPLEX128, TF_HALF, TF_RESOURCE, TF_VARIANT,
  TF_UINT32, TF_UINT64, TF_FLOAT8_E5M2, TF_FLOAT8_E4M3FN, TF_FLOAT8_E4M3FNUZ, TF_FLOAT8_E4M3B11FNUZ,
  TF_FLOAT8_E5M2FNUZ, TF_INT4, TF_UINT4, TF_INT2, TF_UINT2, TF_FLOAT4_E2M1FN, TF_COMPLEX = TF_COMPLEX64
} TF_DataType;

typedef enum TF_AttrType {
  TF_ATTR_STRING, TF_ATTR_INT, TF_ATTR_FLOAT, TF_ATTR_BOOL, TF_ATTR_TYPE, TF_ATTR_SHAPE, TF_ATTR_TENSOR,
  TF_ATTR_PLACEHOLDER, TF_ATTR_FUNC
} TF_AttrType;

typedef enum TFE_ContextDevicePlacementPolicy {
  TFE_DEVICE_PLACEMENT_EXPLICIT, TFE_DEVICE_PLACEMENT_WARN, TFE_DEVICE_PLACEMENT_SILENT,
  TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32
} TFE_ContextDevicePlacementPolicy;

typedef enum TF_TString_Type { TF_TSTR_SMALL, TF_TSTR_LARGE, TF_TSTR_OFFSET, TF_TSTR_VIEW } TF_TString_Type;

/* One element of a string tensor. All zeros are the empty string. */
typedef struct TF_TString {
  size_t words[3];
} TF_TString;

typedef struct TF_Buffer {
  const void *data;
  size_t length;
  void (*data_deallocator)(void *data, size_t length);
} TF_Buffer;

#define TFE_CUSTOM_DEVICE_VERSION 4

typedef struct TFE_CustomDevice {
  int version TF_BY_DEFAULT(TFE_CUSTOM_DEVICE_VERSION);
  TFE_TensorHandle *(*copy_tensor_to_device)(TFE_Context *, TFE_TensorHandle *, TF_Status *, void *device_info);
  TFE_TensorHandle *(*copy_tensor_from_device)(TFE_Context *, TFE_TensorHandle *, const char *target_device_name,
                                               TF_Status *, void *device_info);
  void (*execute)(const TFE_Op *, int *num_outputs, TFE_TensorHandle **outputs, TF_Status *, void *device_info);
  void (*delete_device)(void *device_info);
  /* It is never called. */
  TFE_TensorHandle *(*pack)(TFE_Context *, TFE_TensorHandle **, int, TF_Status *, void *device_info) TF_BY_DEFAULT(NULL);
  bool (*shall_pin_to_this_device)(const TFE_Op *, TF_Status *) TF_BY_DEFAULT(NULL);
} TFE_CustomDevice;

typedef struct TFE_CustomDeviceTensorHandleMethods {
  int version TF_BY_DEFAULT(TFE_CUSTOM_DEVICE_VERSION);
  int (*num_dims)(void *data, TF_Status *);
  int64_t (*dim)(void *data, int dim_index, TF_Status *);
  void (*deallocator)(void *data);
  TF_Buffer *(*summarize)(void *data, TF_Status *) TF_BY_DEFAULT(NULL);
} TFE_CustomDeviceTensorHandle;

#endif
