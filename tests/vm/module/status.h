/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* A virtio device's status byte, which only a real reset clears, and which QEMU can show from outside. */
#define STATUS_BAR 4
#define STATUS_OFFSET 0x14
#define STATUS_ARMED 0x03
#define STATUS_DOES_NOT_START 0x40
#define STATUS_WEDGED 0x80

/* Sets bits in the device's status byte, and returns the byte. */
static u8 status(struct pci_dev *pdev, u8 bits)
{
	void __iomem *registers = pci_iomap(pdev, STATUS_BAR, 0x100);
	u8 value;

	if (!registers)
		return 0xff;
	value = ioread8(registers + STATUS_OFFSET) | bits;
	if (bits)
		iowrite8(value, registers + STATUS_OFFSET);
	pci_iounmap(pdev, registers);
	return value;
}
