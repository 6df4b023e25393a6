"""Runs a kernel that writes to an address that nothing has mapped. It needs only NVIDIA's driver."""

import ctypes

ILLEGAL_ADDRESS = 700
KERNEL = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry stray() {
    .reg .u64 %address;
    mov.u64 %address, 0x100000000000;
    st.global.u32 [%address], 1;
    ret;
}
"""

cuda = ctypes.CDLL("libcuda.so.1")
context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), KERNEL) == 0
assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"stray") == 0
assert cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
assert cuda.cuCtxSynchronize() == ILLEGAL_ADDRESS
