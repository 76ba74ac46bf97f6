// A block's threads are fibres, which take turns from one barrier to the next.
#include <math.h>
#include <ucontext.h>
#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <vector>
using std::max, std::min;
#define __global__
#define __launch_bounds__(...)
#define __float2half_rn half
typedef _Float16 half;
template <int bytes> struct alignas(bytes) Vector { char data[bytes]; };
typedef Vector<4> half2;
typedef Vector<8> half4, float2;
typedef Vector<16> uint4, float4, double2;

static struct { int x, y; } blockIdx, threadIdx;
static int running;
static ucontext_t home, fibres[1024];
static void __syncthreads() { swapcontext(&fibres[running], &home); }

static const half *lines[1024], *lefts[1024], *rights[1024];

// ldmatrix.x4: lanes 8i to 8i+7 name the rows of matrix i. Lane 4g+t gets (g, 2t) and (g, 2t+1).
static void tunerlab_take(half* fragment, const half* line) {
  if ((long)line % 16) __builtin_trap();
  lines[threadIdx.x] = line;
  __syncthreads();
  int warp = threadIdx.x / 32 * 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int e = 0; e < 8; e++) fragment[e] = lines[warp + e / 2 * 8 + g][2 * t + e % 2];
  __syncthreads();
}

// Two of mma.m16n8k16, whose right operands are registers 0 and 2, and 1 and 3.
static void tunerlab_mma(float* c, const half* left, const half* right) {
  lefts[threadIdx.x] = left, rights[threadIdx.x] = right;
  __syncthreads();
  int warp = threadIdx.x / 32 * 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int e = 0; e < 8; e++)
    for (int k = 0; k < 16; k++) {
      int h = e / 4, lower = e / 2 % 2, column = 2 * t + e % 2, at = k / 8 * 4 + k % 2;
      c[e] += (float)lefts[warp + 4 * g + k % 8 / 2][at + 2 * lower] *
              (float)rights[warp + 4 * column + k % 8 / 2][at + 2 * h];
    }
  __syncthreads();
}

// Asynchronous work is done as late as a GPU may do it: when its thread waits for it. A copy's
// target is spoilt as early as a GPU may write to it.
struct Pending {
  std::deque<std::vector<std::function<void()>>> groups{1};
  void add(std::function<void()> work) { groups.back().push_back(work); }
  void commit() { groups.emplace_back(); }
  void await(size_t left) {
    for (; groups.size() > left + 1; groups.pop_front())
      for (auto& work : groups.front()) work();
  }
};
static Pending copies[1024], products[1024];
static char* launch_memory;
static long launch_bytes;

template <int bytes, int> static void tunerlab_copy(void* target, const void* source, int guard) {
  long end = (char*)target + bytes - launch_memory;
  if ((long)target % bytes || (guard > 0 && (long)source % bytes) || end > launch_bytes)
    __builtin_trap();
  memset(target, 255, bytes);
  copies[threadIdx.x].add([=] { guard > 0 ? memcpy(target, source, bytes) : memset(target, 0, bytes); });
}
static void tunerlab_commit_copies() { copies[threadIdx.x].commit(); }
template <int pending, int> static void tunerlab_await_copies() { copies[threadIdx.x].await(pending); }

// wgmma.m64nNk16 on lines of 64 numbers. The permutation within a line is left out on both sides.
template <int columns> static void tunerlab_group_mma(float* c, const half* left, const half* right) {
  int first_row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (const half* matrix : {left, right})
    if (((char*)matrix - launch_memory) % 1024 >= 128) __builtin_trap();
  products[threadIdx.x].add([=] {
    for (int e = 0; e < columns / 2; e++)
      for (int k = 0; k < 16; k++)
        c[e] += (float)left[(first_row + e / 2 % 2 * 8) * 64 + k] *
                (float)right[(e / 4 * 8 + 2 * t + e % 2) * 64 + k];
  });
}
static void tunerlab_begin_sums() {}
template <int pending, int> static void tunerlab_await_sums(float*) {
  products[threadIdx.x].commit(), products[threadIdx.x].await(pending);
}

typedef void (*Kernel)(long, long, long, long, long, long, long, long);
static Kernel kernel;
static long* a;
static bool ended;
static void begin() { kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]), ended = true; }

extern "C" void launch(Kernel entry, int blocks_x, int blocks_y, int threads_x, int threads_y,
                       int shared_bytes, long* arguments) {
  static char stacks[1024][32768];
  alignas(1024) static char memory[228 << 10];
  kernel = entry, a = arguments, launch_memory = memory, launch_bytes = shared_bytes;
  for (int block = 0; block < blocks_x * blocks_y; block++) {
    blockIdx = {block % blocks_x, block / blocks_x};
    for (int i = 0; i < threads_x * threads_y; i++) {
      copies[i] = products[i] = {};
      getcontext(&fibres[i]);
      fibres[i].uc_stack = {stacks[i], 0, sizeof stacks[i]}, fibres[i].uc_link = &home;
      makecontext(&fibres[i], begin, 0);
    }
    for (ended = false; !ended;)
      for (running = 0; running < threads_x * threads_y; running++) {
        threadIdx = {running % threads_x, running / threads_x};
        swapcontext(&home, &fibres[running]);
      }
  }
}
