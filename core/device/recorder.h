/* A device may record the kernels of a pass, and later queue them all at once. */
#ifndef RK_DEVICE_RECORDER_H
#define RK_DEVICE_RECORDER_H

#include "device/device.h"

typedef struct rk_recording rk_recording;

typedef struct rk_recorder {
    /* Changes with anything but its operands on which a recording of this thread depends. */
    uint64_t (*stamp)(rk_device *device);

    /* Until `end`, this thread's work on the device is noted and not done. A call that would need
     * the host fails, and memory that is released stays with the recording. */
    rk_status (*begin)(rk_device *device);

    /* With `complete`, it may give a recording. Either way, none of the work has been done. */
    rk_status (*end)(rk_device *device, bool complete, rk_recording **recording);

    /* Queues the work, on the memory that it named, and with the next random numbers. */
    rk_status (*replay)(rk_recording *recording);

    void (*release)(rk_recording *recording);
} rk_recorder;

/* Makes a stamp depend on one more number, by the finaliser of SplitMix64. */
static inline void rk_stamp_mix(uint64_t *stamp, uint64_t number) {
    uint64_t bits = *stamp + number + UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    *stamp = bits ^ bits >> 31;
}

/* For a device that is registered, and not yet in use. */
void rk_recorder_register(const rk_device *device, const rk_recorder *recorder);

/* NULL if the device has none. */
const rk_recorder *rk_recorder_of(const rk_device *device);

#endif
