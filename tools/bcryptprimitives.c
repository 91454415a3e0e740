/* Wine 8 lacks this library of Windows 10, which packages written in Rust, such as polars, load. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL ProcessPrng(BYTE *bytes, SIZE_T size) { return RtlGenRandom(bytes, size); }
