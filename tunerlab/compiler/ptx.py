"""The CUDA functions that stand for a plan's intrinsics, each a few lines of PTX."""

import re

_TYPES = """
typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned uint, uint32_t;
typedef unsigned long long uint64_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_NAN_F __int_as_float(0x7fffffff)
"""
_HALF = """
struct half {
  unsigned short bits;
  half() = default;
  __device__ half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};
typedef unsigned half2;
typedef uint2 half4;
#define __float2half_rn half
"""
# Each thread passes the address of one line of a 16 x 16 fragment, and receives its share of the
# whole. Both operands are contiguous along the reduction axis, so one kind of load serves both.
_WARP_PRODUCTS = """
__device__ __forceinline__ void tunerlab_take(void* own, const void* line) {
  unsigned* r = (unsigned*)own;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
      : "r"((unsigned)__cvta_generic_to_shared(line)) : "memory");
}
__device__ __forceinline__ void tunerlab_mma(float* c, const void* left, const void* right) {
  const unsigned *a = (const unsigned*)left, *b = (const unsigned*)right;
  #pragma unroll
  for (int h = 0; h < 2; ++h)
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[4 * h]), "+f"(c[4 * h + 1]), "+f"(c[4 * h + 2]), "+f"(c[4 * h + 3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[h]), "r"(b[h + 2]));
}
"""
# A copy whose guard is not positive reads nothing, and writes zeros. For warpgroups, the vectors
# of each line of 128 bytes are permuted by the line's number, as their instruction expects, and
# the copies must be made visible to it.
_COPIES = """
template <int bytes, int for_warpgroups>
__device__ __forceinline__ void tunerlab_copy(void* target, const void* source, int guard) {
  unsigned to = (unsigned)__cvta_generic_to_shared(target), size = guard > 0 ? bytes : 0;
  if (for_warpgroups) to ^= to >> 3 & 0x70;
  if constexpr (bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
        :: "r"(to), "l"(source), "r"(size));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
        :: "r"(to), "l"(source), "n"(bytes), "r"(size));
}
__device__ __forceinline__ void tunerlab_commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int pending, int for_warpgroups>
__device__ __forceinline__ void tunerlab_await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
  if constexpr (for_warpgroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
"""
# A descriptor has a matrix's address, 1,024 bytes from one group of eight lines to the next, and
# the permutation that the copies made.
_WARPGROUP_PRODUCTS = """
__device__ __forceinline__ unsigned long long descriptor(const void* matrix) {
  unsigned address = (unsigned)__cvta_generic_to_shared(matrix);
  return (address & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}
__device__ __forceinline__ void tunerlab_begin_sums() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
template <int pending, int count> __device__ __forceinline__ void tunerlab_await_sums(float* c) {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
  #pragma unroll
  for (int i = 0; i < (pending ? 0 : count); ++i) asm volatile("" : "+f"(c[i]) :: "memory");
}
"""


def _group_mma(columns: int) -> str:
    """The instruction names each of a thread's sums, so it is written for one width."""
    count = columns // 2
    names = ", ".join(f"%{i}" for i in range(count))
    sums = ", ".join(f'"+f"(c[{i}])' for i in range(count))
    return f"""template <int columns>
__device__ __forceinline__ void tunerlab_group_mma(float* c, const void* left, const void* right) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16"
      " {{{names}}}, %{count}, %{count + 1}, 1, 1, 1, 0, 0;"
      : {sums}
      : "l"(descriptor(left)), "l"(descriptor(right)));
}}
"""


def preamble(kernel: str) -> str:
    """Return the definitions that a kernel's source needs. They need none of CUDA's headers."""
    text = _TYPES + (_HALF if re.search(r"\bhalf\b", kernel) else "")
    if "tunerlab_mma" in kernel:
        text += _WARP_PRODUCTS
    if "tunerlab_copy" in kernel:
        text += _COPIES
    if found := re.search(r"tunerlab_group_mma<(\d+)>", kernel):
        text += _WARPGROUP_PRODUCTS + _group_mma(int(found[1]))
    return text
