// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * A driver named mlx5_core, for the SR-IOV device that testbed.c dresses up as a BlueField. The VFs are the PCI core's
 * own. Each function gets an Ethernet interface that drops what it is sent.
 */
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/pci.h>

static netdev_tx_t drop_packet(struct sk_buff *packet, struct net_device *interface)
{
	dev_kfree_skb(packet);
	return NETDEV_TX_OK;
}

static const struct net_device_ops interface_ops = { .ndo_start_xmit = drop_packet };

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct net_device *interface = devm_alloc_etherdev(&pdev->dev, 0);
	int error = pcim_enable_device(pdev);

	if (!interface || error)
		return error ?: -ENOMEM;
	interface->netdev_ops = &interface_ops;
	interface->max_mtu = 9978;
	eth_hw_addr_random(interface);
	SET_NETDEV_DEV(interface, &pdev->dev);
	return devm_register_netdev(&pdev->dev, interface);
}

/* A VF has its PF's vendor, and the id that QEMU gives an NVMe controller. */
static const struct pci_device_id ids[] = { { PCI_VDEVICE(MELLANOX, 0xa2dc) }, { PCI_VDEVICE(MELLANOX, 0x0010) }, {} };
static struct pci_driver mlx5 = {
	.name = "mlx5_core", .id_table = ids, .probe = probe, .sriov_configure = pci_sriov_configure_simple
};
module_pci_driver(mlx5);

MODULE_DESCRIPTION("defib's test bed: the network functions of a BlueField");
MODULE_LICENSE("GPL");
