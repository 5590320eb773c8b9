// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * Dresses QEMU's virtio devices up as Battlemage cards. It is for the test guests, and for no real machine.
 *
 * The PCI core, pciehp, AER and DRM are the kernel's own. This adds only what QEMU cannot emulate:
 *  - ids and serial numbers, by altering config reads;
 *  - a power cycle that does not eject the device, by altering one config write;
 *  - a driver named xe, which says what the real one says when it is wedged.
 *
 * A wedge is kept in the emulated device's status byte, so it survives a rebind and only a real reset ends it.
 */
#include <linux/dmi.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <drm/drm_device.h>
#include <drm/drm_drv.h>
#include <drm/drm_file.h>
#include <drm/drm_ioctl.h>

#include "status.h"

#define SERIAL_CAPABILITY 0xf00

struct disguise {
	u8 bus, devfn;
	u16 vendor, device;
	u32 class;
	/* How many more resets the wedge will outlast. */
	unsigned int stubborn;
	bool survivability;
};

static char *roles[16];
static int role_count;
module_param_array(roles, charp, &role_count, 0);
MODULE_PARM_DESC(roles, "BUS:DEVICE.FUNCTION=ID/CLASS[/VENDOR], in hex");

static struct disguise disguises[ARRAY_SIZE(roles)];
static struct pci_ops *real_ops;

static struct disguise *disguise_at(struct pci_bus *bus, unsigned int devfn)
{
	for (int i = 0; i < role_count; i++)
		if (disguises[i].bus == bus->number && disguises[i].devfn == devfn)
			return &disguises[i];
	return NULL;
}

static int read_config(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 *value)
{
	struct disguise *disguise = disguise_at(bus, devfn);
	bool is_gpu;
	u32 word;

	if (!disguise || real_ops->read(bus, devfn, PCI_VENDOR_ID, 4, &word) || word == ~0u ||
	    real_ops->read(bus, devfn, where & ~3, 4, &word))
		return real_ops->read(bus, devfn, where, size, value);

	is_gpu = disguise->class >> 16 == PCI_BASE_CLASS_DISPLAY;
	switch (where & ~3) {
	case PCI_VENDOR_ID:
		word = disguise->device << 16 | disguise->vendor;
		break;
	case PCI_CLASS_REVISION:
		word = disguise->class << 8 | (word & 0xff);
		break;
	case PCI_CFG_SPACE_SIZE:
		if (is_gpu && PCI_EXT_CAP_ID(word) == PCI_EXT_CAP_ID_ERR && !PCI_EXT_CAP_NEXT(word))
			word |= (u32)SERIAL_CAPABILITY << 20;
		break;
	case SERIAL_CAPABILITY:
		word = is_gpu ? 1 << 16 | PCI_EXT_CAP_ID_DSN : word;
		break;
	case SERIAL_CAPABILITY + 4:
		word = is_gpu ? 0xca4d0000 | bus->number : word;
		break;
	}
	word >>= 8 * (where & 3);
	*value = size == 4 ? word : word & (BIT(8 * size) - 1);
	return 0;
}

/* QEMU ejects a device once both its power and its power indicator are off, so the indicator blinks instead. */
static int write_config(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 value)
{
	struct pci_dev *port;

	list_for_each_entry(port, &bus->devices, bus_list)
		if (port->devfn == devfn && port->is_hotplug_bridge && size == 2 &&
		    where == port->pcie_cap + PCI_EXP_SLTCTL &&
		    (value & PCI_EXP_SLTCTL_PIC) == PCI_EXP_SLTCTL_PWR_IND_OFF)
			value = (value & ~PCI_EXP_SLTCTL_PIC) | PCI_EXP_SLTCTL_PWR_IND_BLINK;
	return real_ops->write(bus, devfn, where, size, value);
}

static struct pci_ops disguising_ops = { .read = read_config, .write = write_config };

static void disguise_buses(struct pci_bus *bus)
{
	struct pci_bus *child;

	pci_bus_set_ops(bus, &disguising_ops);
	list_for_each_entry(child, &bus->children, node)
		disguise_buses(child);
}

static long xe_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct drm_device *drm = ((struct drm_file *)file->private_data)->minor->dev;

	return drm->dev_private ? -ECANCELED : drm_ioctl(file, command, argument);
}

static vm_fault_t xe_fault(struct vm_fault *fault)
{
	return VM_FAULT_SIGBUS;
}

static int xe_mmap(struct file *file, struct vm_area_struct *area)
{
	static const struct vm_operations_struct operations = { .fault = xe_fault };

	area->vm_ops = &operations;
	return 0;
}

static const struct file_operations xe_fops = {
	.owner = THIS_MODULE,
	.open = drm_open,
	.release = drm_release,
	.unlocked_ioctl = xe_ioctl,
	.mmap = xe_mmap,
	.fop_flags = FOP_UNSIGNED_OFFSET,
};

static const struct drm_driver xe_drm = {
	.driver_features = DRIVER_RENDER,
	.fops = &xe_fops,
	.name = "xe",
	.desc = "test bed",
	.major = 1,
	.minor = 1,
};

static void send_wedged(struct drm_device *drm, char *methods)
{
	char *environment[] = { methods, NULL };

	kobject_uevent_env(&drm->primary->kdev->kobj, KOBJ_CHANGE, environment);
}

static void declare_wedged(struct drm_device *drm, bool log, bool uevent)
{
	drm->dev_private = drm;
	if (log)
		dev_err(drm->dev,
			"[drm] *ERROR* CRITICAL: Xe has declared device %s as wedged.\nIOCTLs and executions are blocked.\n",
			dev_name(drm->dev));
	if (uevent)
		send_wedged(drm, "WEDGED=rebind,bus-reset");
}

static ssize_t survivability_mode_show(struct device *dev, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "Boot\n");
}
static DEVICE_ATTR_ADMIN_RO(survivability_mode);

static int plain_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int error = pci_enable_device(pdev);

	/* With this, unbinding writes to config space, which shows from outside. */
	if (!error)
		pci_set_master(pdev);
	return error;
}

static void plain_remove(struct pci_dev *pdev)
{
	pci_disable_device(pdev);
}

static int xe_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct disguise *disguise = disguise_at(pdev->bus, pdev->devfn);
	struct drm_device *drm;
	int error = plain_probe(pdev, id);

	if (error)
		return error;
	if (disguise->survivability)
		return device_create_file(&pdev->dev, &dev_attr_survivability_mode);
	drm = drm_dev_alloc(&xe_drm, &pdev->dev);
	if (IS_ERR(drm))
		return PTR_ERR(drm);
	pci_set_drvdata(pdev, drm);
	error = drm_dev_register(drm, 0);
	if (error)
		return error;
	if (disguise->stubborn && !(status(pdev, 0) & STATUS_WEDGED)) {
		disguise->stubborn--;
		status(pdev, STATUS_WEDGED);
	}
	if (status(pdev, 0) & STATUS_WEDGED)
		declare_wedged(drm, true, true);
	return 0;
}

static void xe_remove(struct pci_dev *pdev)
{
	struct drm_device *drm = pci_get_drvdata(pdev);

	if (drm) {
		drm_dev_unplug(drm);
		drm_dev_put(drm);
	} else {
		device_remove_file(&pdev->dev, &dev_attr_survivability_mode);
	}
	plain_remove(pdev);
}

/*
 * Logs as fast as the kernel can. The log's readers are woken only at a timer tick. QEMU raises ticks from another
 * thread, which a busy host holds up while the CPU runs on. A real CPU misses no tick, so an overdue one is waited for.
 */
static void flood(struct pci_dev *pdev, unsigned int count)
{
	static unsigned long tick;
	static u64 tick_seen_at;

	while (count--) {
		while (jiffies == tick && ktime_get_ns() - tick_seen_at > TICK_NSEC)
			cpu_relax();
		if (jiffies != tick) {
			tick = jiffies;
			tick_seen_at = ktime_get_ns();
		}
		dev_info(&pdev->dev, "filler %u, to push older records out of the log buffer\n", count);
	}
}

static const struct pci_device_id xe_ids[] = { { PCI_VDEVICE(INTEL, 0xe20b) }, {} };
static const struct pci_device_id audio_ids[] = { { PCI_VDEVICE(INTEL, 0xe2f7) }, {} };
static struct pci_driver xe = { .name = "xe", .id_table = xe_ids, .probe = xe_probe, .remove = xe_remove };
static struct pci_driver audio = {
	.name = "snd_hda_intel", .id_table = audio_ids, .probe = plain_probe, .remove = plain_remove
};

static int obey(struct pci_dev *pdev, const char *verb, unsigned int count)
{
	struct disguise *disguise = disguise_at(pdev->bus, pdev->devfn);
	struct drm_device *drm = pdev->driver == &xe ? pci_get_drvdata(pdev) : NULL;

	if (!strcmp(verb, "arm")) {
		status(pdev, STATUS_ARMED);
	} else if (!strcmp(verb, "hide-reset-subordinate")) {
		sysfs_remove_file(&pdev->dev.kobj, &(struct attribute){ .name = "reset_subordinate" });
	} else if (!strcmp(verb, "flood")) {
		flood(pdev, count);
	} else if (!strcmp(verb, "survivability") && disguise) {
		disguise->survivability = count;
	} else if (str_has_prefix(verb, "wedge") && drm) {
		disguise->stubborn = count;
		status(pdev, STATUS_WEDGED);
		declare_wedged(drm, strcmp(verb, "wedge-by-uevent"), strcmp(verb, "wedge-by-log"));
	} else {
		return -EINVAL;
	}
	return 0;
}

/* "VERB ADDRESS [COUNT]" */
static int command_set(const char *text, const struct kernel_param *parameter)
{
	unsigned int bus, device, function, count = 0;
	struct pci_dev *pdev;
	char verb[32];
	int error;

	if (sscanf(text, "%31s 0000:%x:%x.%x %u", verb, &bus, &device, &function, &count) < 4)
		return -EINVAL;
	pdev = pci_get_domain_bus_and_slot(0, bus, PCI_DEVFN(device, function));
	if (!pdev)
		return -ENODEV;
	error = obey(pdev, verb, count);
	pci_dev_put(pdev);
	return error;
}
static const struct kernel_param_ops command_ops = { .set = command_set };
module_param_cb(command, &command_ops, NULL, 0200);

static int __init testbed_init(void)
{
	struct pci_bus *root = pci_find_bus(0, 0);

	if (!root || !dmi_match(DMI_PRODUCT_NAME, "defib-testbed"))
		return -ENODEV;
	for (int i = 0; i < role_count; i++) {
		unsigned int bus, device, function, id, class, vendor = PCI_VENDOR_ID_INTEL;

		if (sscanf(roles[i], "%x:%x.%x=%x/%x/%x", &bus, &device, &function, &id, &class, &vendor) < 5)
			return -EINVAL;
		disguises[i] = (struct disguise){ bus, PCI_DEVFN(device, function), vendor, id, class };
	}
	real_ops = root->ops;
	disguise_buses(root);
	return pci_register_driver(&xe) ?: pci_register_driver(&audio);
}
module_init(testbed_init);

MODULE_DESCRIPTION("defib's test bed: virtio devices dressed up as GPUs");
MODULE_LICENSE("GPL");
