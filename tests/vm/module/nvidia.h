/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* What the stand-in for NVML asks of the stand-in for NVIDIA's driver. */
#define IS_WEDGED _IO('F', 1)
#define RESET _IO('F', 2)
