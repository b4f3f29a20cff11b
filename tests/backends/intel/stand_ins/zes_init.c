// The three functions that a loader from before zesInit lacks. Every other call goes to the real one.
#include "machine.h"

ze_result_t stand_in_zes_init(uint32_t flags);
ze_result_t stand_in_zes_drivers(uint32_t *count, zes_driver_handle_t *handles);
ze_result_t stand_in_zes_devices(zes_driver_handle_t driver, uint32_t *count, zes_device_handle_t *handles);

ze_result_t zesInit(uint32_t flags) {
    ze_result_t result = zeInit(ZE_INIT_FLAG_GPU_ONLY);  // which is when such a loader reads its driver's tables
    return result ? result : stand_in_zes_init(flags);
}

ze_result_t zesDriverGet(uint32_t *count, zes_driver_handle_t *handles) { return stand_in_zes_drivers(count, handles); }

ze_result_t zesDeviceGet(zes_driver_handle_t driver, uint32_t *count, zes_device_handle_t *handles) {
    return stand_in_zes_devices(driver, count, handles);
}
