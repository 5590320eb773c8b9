// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * A driver named nvidia for one GPU that testbed.c has dressed up. It is for the test guests, and for no real machine.
 *
 * As NVIDIA's does, it binds to a dead GPU as readily as to a good one, tries to start it only when it is opened,
 * makes no device node, and does not let go of a GPU that is open.
 */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#include "nvidia.h"
#include "status.h"

#define NVIDIA_MAJOR 195

static struct pci_dev *gpu;
static struct proc_dir_entry *gpus, *folder;
static atomic_t users;
static bool blocks_opens;

static void hang(void)
{
	status(gpu, STATUS_WEDGED);
	pr_err("NVRM: Xid (PCI:%.10s): 119, pid=1, name=test, Timeout after 6s of waiting for RPC response from GPU0 GSP!\n",
	       pci_name(gpu));
}

static int nvidia_open(struct inode *inode, struct file *file)
{
	if (!gpu || iminor(inode))
		return -ENODEV;
	while (READ_ONCE(blocks_opens))
		msleep(500);
	if (status(gpu, 0) & STATUS_DOES_NOT_START) {
		pr_err("NVRM: GPU %s: RmInitAdapter failed! (0x62:0x40:1860)\n", pci_name(gpu));
		pr_err("NVRM: GPU %s: rm_init_adapter failed, device minor number 0\n", pci_name(gpu));
		return -EIO;
	}
	atomic_inc(&users);
	return 0;
}

static int nvidia_release(struct inode *inode, struct file *file)
{
	atomic_dec(&users);
	return 0;
}

static long nvidia_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	if (command == IS_WEDGED)
		return !!(status(gpu, 0) & STATUS_WEDGED);
	if (command != RESET)
		return -ENOTTY;
	return atomic_read(&users) > 1 ? -EBUSY : pci_reset_function(gpu);
}

static const struct file_operations nvidia_fops = {
	.owner = THIS_MODULE, .open = nvidia_open, .release = nvidia_release, .unlocked_ioctl = nvidia_ioctl
};

static int show_information(struct seq_file *file, void *unused)
{
	seq_printf(file, "Model: \t\t NVIDIA H100 80GB HBM3\nBus Location: \t %s\nDevice Minor: \t 0\n", pci_name(gpu));
	return 0;
}

static int nvidia_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int error = pci_enable_device(pdev);

	if (error)
		return error;
	gpu = pdev;
	folder = proc_mkdir(pci_name(pdev), gpus);
	proc_create_single("information", 0444, folder, show_information);
	return 0;
}

static void nvidia_remove(struct pci_dev *pdev)
{
	if (atomic_read(&users))
		pr_err("NVRM: Attempting to remove device %s with non-zero usage count!\n", pci_name(pdev));
	while (atomic_read(&users))
		msleep(500);
	proc_remove(folder);
	gpu = NULL;
	pci_disable_device(pdev);
}

static const struct pci_device_id nvidia_ids[] = { { PCI_VDEVICE(NVIDIA, 0x2330) }, {} };
static struct pci_driver nvidia = {
	.name = "nvidia", .id_table = nvidia_ids, .probe = nvidia_probe, .remove = nvidia_remove
};

/* "hang", or "refuse-to-start". Only a reset ends either. After "block", no open returns or can be killed. */
static int command_set(const char *text, const struct kernel_param *parameter)
{
	if (!gpu)
		return -ENODEV;
	if (sysfs_streq(text, "hang"))
		hang();
	else if (sysfs_streq(text, "refuse-to-start"))
		status(gpu, STATUS_DOES_NOT_START);
	else if (sysfs_streq(text, "block"))
		WRITE_ONCE(blocks_opens, true);
	else
		return -EINVAL;
	return 0;
}
static const struct kernel_param_ops command_ops = { .set = command_set };
module_param_cb(command, &command_ops, NULL, 0200);

static int __init nvidia_init(void)
{
	gpus = proc_mkdir("gpus", proc_mkdir("driver/nvidia", NULL));
	return register_chrdev(NVIDIA_MAJOR, "nvidia", &nvidia_fops) ?: pci_register_driver(&nvidia);
}
module_init(nvidia_init);

MODULE_DESCRIPTION("defib's test bed: a driver that treats one GPU as NVIDIA's does");
MODULE_LICENSE("GPL");
