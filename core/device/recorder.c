#include "device/recorder.h"

static const rk_recorder *recorders[RK_MAX_DEVICES];

void rk_recorder_register(const rk_device *device, const rk_recorder *recorder) {
    recorders[device->number] = recorder;
}

const rk_recorder *rk_recorder_of(const rk_device *device) {
    return recorders[device->number];
}
