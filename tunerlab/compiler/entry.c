/* What the `main` of an exported library is written with. `entry.py` appends that function.

   The types are those of DLPack and of TVM's C ABI, so that building needs no header of TVM's. */

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { INTEGER = 1, BARE_TENSOR = 7, TENSOR_OBJECT = 70, OBJECT_HEADER_BYTES = 24 };
enum { CPU = 1, PINNED_CPU = 3 };
enum { REFLECT, REPLICATE, CIRCULAR };

typedef struct { uint8_t code, bits; uint16_t lanes; } Dtype;
typedef struct {
  char* data;
  int32_t device_type, device_id, ndim;
  Dtype dtype;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;
typedef struct { int32_t kind, padding; union { int64_t integer; char* address; }; } Value;
typedef struct { const char* data; size_t size; } Bytes;
typedef int Kernel(void* self, const Value* args, int count, Value* result);

/* One of `main`'s arguments, or else scratch memory, whose `callers` is null. */
typedef struct {
  Dtype dtype;
  int ndim, is_output;
  const int64_t* shape;
  const Tensor* callers;
  char *data, *workspace;
} Buffer;

#define HIDDEN __attribute__((visibility("hidden")))
HIDDEN extern const char signature[], report[];

void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);
int TVMFFIStringFromByteArray(const Bytes* text, Value* result);

/* TVM's runtime sets these as it loads the library. Its workspaces are aligned, and per thread. */
__attribute__((weak)) void* (*__TVMBackendAllocWorkspace)(int, int, uint64_t, int, int);
__attribute__((weak)) int (*__TVMBackendFreeWorkspace)(int, int, void*);

int __tvm_ffi_report(void* self, const Value* args, int count, Value* result) {
  return TVMFFIStringFromByteArray(&(Bytes){report, strlen(report)}, result);
}

/* Sizes, with Python's rounding. */

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b && (a < 0) != (b < 0)); }
static int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t byte_count(const Buffer* buffer) {
  int64_t bytes = (buffer->dtype.bits * buffer->dtype.lanes + 7) / 8;
  for (int axis = 0; axis < buffer->ndim; axis++) bytes *= buffer->shape[axis];
  return bytes;
}

static char* callers_data(const Buffer* buffer) {
  return buffer->callers->data + buffer->callers->byte_offset;
}

/* Errors. Each check returns 0, or raises an error in TVM and returns -1. */

typedef struct { char text[2048]; } Message;

static void append(Message* message, const char* format, ...) {
  size_t used = strlen(message->text);
  va_list values;
  va_start(values, format);
  vsnprintf(message->text + used, sizeof message->text - used, format, values);
  va_end(values);
}

static int fail(const char* kind, const Message* message) {
  TVMFFIErrorSetRaisedFromCStr(kind, message->text);
  return -1;
}

#define FAIL(kind, ...) \
  ({ Message message = {""}; append(&message, __VA_ARGS__); fail(kind, &message); })

static int fail_for_dtype(int position, Dtype dtype) {
  static const char* names[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return FAIL("TypeError", "argument %d has dtype %s%d; expected %s", position,
              dtype.code < 7 ? names[dtype.code] : "custom", dtype.bits, signature);
}

static int fail_for_shapes(const Tensor** tensors, int count) {
  Message message = {"the arguments have shapes"};
  for (int i = 0; i < count; i++) {
    append(&message, i ? " and (" : " (");
    for (int axis = 0; axis < tensors[i]->ndim; axis++)
      append(&message, axis ? ", %lld" : "%lld", (long long)tensors[i]->shape[axis]);
    append(&message, tensors[i]->ndim == 1 ? ",)" : ")");
  }
  append(&message, "; expected %s", signature);
  return fail("ValueError", &message);
}

static int fail_for_path(void) {
  return FAIL("ValueError", "%s", "on this shape the model takes another path than it traced");
}

/* Find the caller's tensors, and check all that must hold before their shapes can be read. */
static int unpack(const Value* args, int count, const Tensor** tensors, const int* ndims,
                  int expected) {
  if (count != expected)
    return FAIL("TypeError", "got %d arguments; expected %d: %s", count, expected, signature);
  for (int i = 0; i < count; i++) {
    if (args[i].kind != BARE_TENSOR && args[i].kind != TENSOR_OBJECT)
      return FAIL("TypeError", "argument %d is not a tensor; expected %s", i, signature);
    int header = args[i].kind == TENSOR_OBJECT ? OBJECT_HEADER_BYTES : 0;
    tensors[i] = (const Tensor*)(args[i].address + header);
  }
  for (int i = 0; i < count; i++)
    if (tensors[i]->ndim != ndims[i]) return fail_for_shapes(tensors, count);
  return 0;
}

static int is_contiguous(const Tensor* tensor) {
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return 0;
    stride *= tensor->shape[axis];
  }
  return 1;
}

static int overlap(const Buffer* a, const Buffer* b) {
  uintptr_t a_start = (uintptr_t)callers_data(a), b_start = (uintptr_t)callers_data(b);
  return a_start < b_start + byte_count(b) && b_start < a_start + byte_count(a);
}

/* Check the caller's tensors against the first `count` buffers. */
static int check(const Buffer* buffers, const Tensor** tensors, int count) {
  for (int i = 0; i < count; i++) {
    const Tensor* tensor = tensors[i];
    if (tensor->device_type != CPU && tensor->device_type != PINNED_CPU)
      return FAIL("ValueError", "argument %d is on DLPack device type %d; copy it to the CPU", i,
                  tensor->device_type);
    if (memcmp(&tensor->dtype, &buffers[i].dtype, sizeof(Dtype)))
      return fail_for_dtype(i, tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++)
      if (tensor->shape[axis] != buffers[i].shape[axis]) return fail_for_shapes(tensors, count);
    if (!is_contiguous(tensor))
      return FAIL("ValueError", "argument %d is not contiguous; pass a contiguous copy", i);
    for (int j = 0; j < i; j++)
      if ((buffers[i].is_output || buffers[j].is_output) && overlap(buffers + i, buffers + j))
        return FAIL("ValueError", "arguments %d and %d overlap; an output needs memory of its own",
                    j, i);
  }
  return 0;
}

/* Memory. */

/* Give each buffer its data. Scratch, and a copy of a tensor that is not aligned, get workspaces.

   An output is copied too, as a function may write only a part of it. */
static int acquire(Buffer* buffers, int count, int alignment) {
  for (Buffer* buffer = buffers; buffer < buffers + count; buffer++) {
    if (buffer->callers && (uintptr_t)callers_data(buffer) % alignment == 0) {
      buffer->data = callers_data(buffer);
      continue;
    }
    int64_t bytes = byte_count(buffer);
    buffer->data = buffer->workspace = __TVMBackendAllocWorkspace(CPU, 0, bytes, 1, 8);
    if (!buffer->data) return FAIL("MemoryError", "cannot allocate %lld bytes", (long long)bytes);
    if (buffer->callers) memcpy(buffer->data, callers_data(buffer), bytes);
  }
  return 0;
}

/* Free the workspaces, and return `status`. If that is 0, outputs are copied back first. */
static int release(Buffer* buffers, int count, int status) {
  while (count--) {
    Buffer* buffer = buffers + count;
    if (!buffer->workspace) continue;
    if (buffer->is_output && !status)
      memcpy(callers_data(buffer), buffer->data, byte_count(buffer));
    __TVMBackendFreeWorkspace(CPU, 0, buffer->workspace);
  }
  return status;
}

/* Steps. */

#define SIZE(size) {INTEGER, .integer = size}
#define TENSOR(data, dtype, ndim, shape) \
  {BARE_TENSOR, .address = (char*)&(Tensor){(char*)data, CPU, 0, ndim, dtype, shape}}

static int check_indices(const Buffer* buffer, int64_t count) {
  const int64_t* indices = (const int64_t*)buffer->data;
  for (int64_t i = 0; i < byte_count(buffer) / 8; i++)
    if (indices[i] < 0 || indices[i] >= count)
      return FAIL("IndexError", "an index is %lld, and the embedding has %lld rows",
                  (long long)indices[i], (long long)count);
  return 0;
}

/* Return the position on an axis of `length` from which padding takes the element at `at`. */
static inline int64_t padded_from(int mode, int64_t at, int64_t length) {
  if (at >= 0 && at < length) return at;
  if (mode == REPLICATE) return at < 0 ? 0 : length - 1;
  if (mode == CIRCULAR) return at < 0 ? at + length : at - length;
  return at < 0 ? -at : 2 * (length - 1) - at;
}

static int check_padding(int mode, int64_t width, int64_t length) {
  int64_t least = mode == REPLICATE ? 1 : width + (mode == REFLECT);
  if (length >= least) return 0;
  return FAIL("ValueError", "the input has an axis of %lld; its padding needs at least %lld",
              (long long)length, (long long)least);
}

/* Pad the last two axes of some planes, whose elements are of `size` bytes. */
static inline int pad(const char* from, char* to, int size, int mode, int64_t planes,
                      int64_t height, int64_t width, int top, int bottom, int left, int right) {
  if (check_padding(mode, max(top, bottom), height) || check_padding(mode, max(left, right), width))
    return -1;
  for (int64_t plane = 0; plane < planes; plane++)
    for (int64_t y = -top; y < height + bottom; y++) {
      const char* row = from + (plane * height + padded_from(mode, y, height)) * width * size;
      for (int64_t x = -left; x < 0; x++, to += size)
        memcpy(to, row + padded_from(mode, x, width) * size, size);
      memcpy(to, row, width * size);
      to += width * size;
      for (int64_t x = width; x < width + right; x++, to += size)
        memcpy(to, row + padded_from(mode, x, width) * size, size);
    }
  return 0;
}
