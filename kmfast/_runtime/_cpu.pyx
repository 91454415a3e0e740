"""Detects the instruction set extensions that the CPU and the operating system support."""

cdef extern from "simd.h":  # makes an unsupported compiler fail early
    pass

cdef extern from *:
    """
    #if defined(_WIN32) && !defined(__clang__)
    #error "Only Clang keeps vectors aligned on Windows' stack."
    #endif

    /* Not __builtin_cpu_supports, which needs a run-time library that some linkers leave unset. */
    #ifdef __x86_64__
    #include <cpuid.h>
    static unsigned cpuid(int leaf, int i) {
        unsigned r[4]; return __get_cpuid_count(leaf, 0, r, r + 1, r + 2, r + 3) ? r[i] : 0;
    }
    static unsigned xgetbv(void) {
        unsigned low; __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx"); return low;
    }
    #else
    #define cpuid(leaf, i) 0
    #define xgetbv() 0
    #endif

    #if defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define HAS_DOTPROD (getauxval(AT_HWCAP) >> 20 & 1) /* HWCAP_ASIMDDP */
    #elif defined(__ARM_FEATURE_DOTPROD) /* as on every Mac with an ARM CPU */
    #define HAS_DOTPROD 1
    #else
    #define HAS_DOTPROD 0
    #endif
    """
    unsigned cpuid(int leaf, int register)
    unsigned xgetbv()
    const bint HAS_DOTPROD

cdef enum:
    EBX = 1
    ECX = 2
    OSXSAVE = 27  # the bit that allows xgetbv
    # XCR0 masks of the registers that the operating system must save on a context switch.
    YMM = 0x06
    ZMM = 0xe6

cdef unsigned enabled_state = xgetbv() if cpuid(1, ECX) >> OSXSAVE & 1 else 0

FEATURES = {"dotprod"} if HAS_DOTPROD else set()
for name, leaf, register, bit, required_state in [
    ("fma", 1, ECX, 12, YMM),
    ("popcnt", 1, ECX, 23, 0),
    ("f16c", 1, ECX, 29, YMM),
    ("bmi", 7, EBX, 3, 0),
    ("avx2", 7, EBX, 5, YMM),
    ("bmi2", 7, EBX, 8, 0),
    ("avx512f", 7, EBX, 16, ZMM),
    ("avx512dq", 7, EBX, 17, ZMM),
    ("avx512bw", 7, EBX, 30, ZMM),
    ("avx512vl", 7, EBX, 31, ZMM),
    ("avx512vnni", 7, ECX, 11, ZMM),
]:
    if cpuid(leaf, register) >> bit & 1 and enabled_state & required_state == required_state:
        FEATURES.add(name)
