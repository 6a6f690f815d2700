// Runs the kernels on the host. The threads of a block take turns, each going as far as
// its next barrier, so a missing barrier gives wrong answers every time.

#define _XOPEN_SOURCE 700  // macOS hides ucontext otherwise.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(threads, blocks)
#define __shared__

constexpr int MAX_THREADS = 256, MAX_SHARED_BYTES = 48 << 10;

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim;

static ucontext_t scheduler;
static struct {
    ucontext_t context;
    char stack[64 << 10];
} threads[MAX_THREADS];

static void __syncthreads() { swapcontext(&threads[threadIdx.x].context, &scheduler); }

static void atomicMin(unsigned long long* least, unsigned long long value) {
    if (value < *least) *least = value;
}

template <typename To, typename From>
static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

#define __uint_as_float same_bits<float>
#define __float_as_uint same_bits<unsigned>

#include "kernels.cu"

Node shared_memory[MAX_SHARED_BYTES / sizeof(Node)];

static void (*kernel)(Model, Job);
static const Model* model;
static const Job* job;
static int n_finished;

static void run_thread() {
    kernel(*model, *job);
    n_finished++;
}

static const char* run_block(int n_threads, int shared_bytes) {
    constexpr char UNWRITTEN = 0x5A;
    memset(shared_memory, UNWRITTEN, MAX_SHARED_BYTES);
    for (int i = 0; i < n_threads; i++) {
        ucontext_t* context = &threads[i].context;
        getcontext(context);
        context->uc_stack.ss_sp = threads[i].stack;
        context->uc_stack.ss_size = sizeof threads[i].stack;
        context->uc_link = &scheduler;
        makecontext(context, run_thread, 0);
    }
    for (n_finished = 0; !n_finished;) {
        for (int i = 0; i < n_threads; i++) {
            threadIdx.x = i;
            swapcontext(&scheduler, &threads[i].context);
        }
    }
    if (n_finished < n_threads) return "Some threads left while others met at a barrier.";
    for (int i = shared_bytes; i < MAX_SHARED_BYTES; i++) {
        if (((char*)shared_memory)[i] != UNWRITTEN) return "Shared memory was overrun.";
    }
    return nullptr;
}

// Returns what went wrong, or null.
extern "C" const char* launch(
    void (*function)(Model, Job), int n_blocks, int n_threads, int shared_bytes,
    const Model* its_model, int model_bytes, const Job* its_job, int job_bytes
) {
    if (n_threads > MAX_THREADS || shared_bytes > MAX_SHARED_BYTES) {
        return "The block is too large.";
    }
    if (model_bytes != sizeof(Model) || job_bytes != sizeof(Job)) {
        return "A record has the wrong size.";
    }
    kernel = function, model = its_model, job = its_job;
    blockDim.x = n_threads;
    for (int block = 0; block < n_blocks; block++) {
        blockIdx.x = block;
        if (const char* fault = run_block(n_threads, shared_bytes)) return fault;
    }
    return nullptr;
}
