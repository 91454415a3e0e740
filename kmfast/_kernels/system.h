/* One-line calls of the operating system that need no GIL.
 *
 * now() is in nanoseconds, on a clock that never goes back. */
#ifndef KMFAST_SYSTEM_H
#define KMFAST_SYSTEM_H
#include <stdint.h>

#ifdef _WIN32
/* Declared here, since windows.h would define near, far, min and max as macros. */
union _LARGE_INTEGER;
__declspec(dllimport) int QueryPerformanceCounter(union _LARGE_INTEGER *ticks);
__declspec(dllimport) int QueryPerformanceFrequency(union _LARGE_INTEGER *rate);
__declspec(dllimport) int SwitchToThread(void);
static inline int64_t now(void) { int64_t ticks, rate; QueryPerformanceCounter((void *)&ticks); QueryPerformanceFrequency((void *)&rate); return ticks * (1e9 / rate); }
static inline void yield_core(void) { SwitchToThread(); }
static inline void sleep_briefly(void) { SwitchToThread(); }
static inline int get_process_id(void) { return 0; } /* only compared, to detect a fork */
#else
#include <sched.h>
#include <time.h>
#include <unistd.h>
static inline int64_t now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * INT64_C(1000000000) + t.tv_nsec; }
static inline void yield_core(void) { sched_yield(); }
static inline void sleep_briefly(void) { nanosleep(&(struct timespec){0, 10000}, 0); }
static inline int get_process_id(void) { return getpid(); }
#endif

/* Linux counts a thread for some time after its function returns, and even after pthread_join. */
#ifdef __linux__
#include <sys/syscall.h>
static inline long get_thread_id(void) { return syscall(SYS_gettid); }
static inline int is_thread_alive(long id) { return syscall(SYS_tgkill, getpid(), id, 0) == 0; }
#else
static inline long get_thread_id(void) { return 0; }
static inline int is_thread_alive(long id) { return 0; }
#endif
#endif
