//! The values of `fault` in an `inject` request, which only a simulated host obeys.

/// Each variant's comment is its line in `defib inject --help`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Injection {
    /// The driver declares the GPU wedged; flr, sbr or slot cures it
    Wedged,
    /// Wedged, and even rebind cures it
    WedgedSoft,
    /// Wedged, and only slot cures it
    WedgedHard,
    /// Wedged, and nothing cures it
    Dead,
    /// Wedged, and unbinding its driver never returns
    Stuck,
    /// Wedged, and a reset brings its link back at half width
    BadLanes,
    /// Config space reads all ones, and the kernel says nothing
    AllOnes,
    /// The card drops out of the PCI tree
    Vanished,
    /// A fatal PCIe error that the kernel cannot recover from
    AerFatal,
    /// The firmware is corrupt, and xe enters survivability mode
    Survivability,
    /// An engine hangs and the driver recovers by itself
    Hang,
    /// A process writes a wedge message to /dev/kmsg, which must raise nothing
    Forged,
    /// A process opens the GPU
    Held,
    /// The service xpumd opens the GPU, and reopens it whenever it is started
    HeldByService,
    /// Every process closes the GPU
    Released,
    /// A technician puts a new card in the slot
    Swapped,
    /// The host's next flash or AMC reset does not end, until flash-ends
    FlashHangs,
    /// That flash ends
    FlashEnds,
    /// Someone power-cycles the whole host
    Rebooted,
    /// The link has 150 errors, which it corrects
    Noisy,
    /// The link falls to half its width
    Narrow,
    /// The core passes its critical temperature
    Hot,
    /// The driver says something that no signature knows
    Puzzling,
    /// AMD: the RAS counters show an uncorrected error
    RasError,
    /// NVIDIA: Xid 119, then Xid 154 asks for a reset; flr or sbr cures it
    XidReset,
    /// NVIDIA: Xid 79, then Xid 154 asks for a reboot on every GPU
    XidFallenOff,
    /// NVIDIA: RmInitAdapter fails, so nvidia-smi does not find the GPU; flr or sbr cures it
    InitFails,
    /// NVIDIA: a fatal SXid, on an NVSwitch
    SxidFatal,
    /// AMD: a ring hangs, and amdgpu's own reset succeeds
    AmdgpuRecovers,
    /// AMD: that reset fails; flr, which has amdgpu reset the hive again, cures it
    AmdgpuResetFails,
    /// AMD: that reset never ends; only a reboot cures it
    AmdgpuResetHangs,
    /// The next version of the card's driver is loaded, as by a driver's pod
    DriverReplaced,
    /// The same, and it takes none of its devices
    DriverBroken,
    /// BlueField: every install fails, until install-works
    InstallFails,
    /// BlueField: installs work again
    InstallWorks,
    /// BlueField: the card comes up in flash-recovery mode
    FlashRecovery,
    /// NVIDIA: an uncorrected ECC error, with no Xid; a reset clears it
    EccUncorrected,
    /// NVIDIA and AMD: 150 corrected memory errors
    EccCorrected,
    /// NVIDIA and AMD: a bad row or page waits for a reset
    RemapPending,
    /// NVIDIA and AMD: a bad row or page cannot be retired
    RemapFails,
    /// NVIDIA: the power brake is on
    PowerBrake,
    /// NVIDIA and AMD: an NVLink or the XGMI links go down
    FabricLinkDown,
    /// NVIDIA: nvidia-smi hangs and cannot be killed; only a reboot cures it
    SmiHangs,
    /// NVIDIA: nvidia-smi gives "Unknown Error" for the GPU's handle; a reset cures it
    SmiUnknownError,
    /// The card lowers its clocks because of heat
    Throttled,
    /// The card passes every check at rest, and computes wrongly; only a new card cures it
    WrongAnswers,
    /// The card computes at half its speed
    SlowUnderLoad,
    /// The card stops answering half way through a load test
    HangsUnderLoad,
    /// The card's driver reports a fault half way through a load test
    FaultsUnderLoad,
    /// The host's OpenCL runtime is removed
    NoOpencl,
    /// The network port that is nearest to the card loses its link
    PortDown,
    /// That port goes down and up five times
    PortFlaps,
    /// That port falls to half its rate
    PortSlow,
    /// That port counts 200 symbol errors
    PortNoisy,
    /// That port loses its GID
    PortLosesGid,
    /// The PCIe link of that port's adapter falls to half its width
    AdapterNarrow,
    /// That adapter drops out of the PCI tree
    AdapterLost,
    /// The NVMe disk that is nearest to the card runs out of spare blocks
    DiskWorn,
    /// A DIMM has an uncorrected error
    DimmFails,
    /// A processor has an uncorrected machine check
    MachineCheck,
    /// The BMC reports a fan below its critical speed
    FanSlow,
    /// The BMC reports that the fans have lost their redundancy
    FanRedundancyLost,
    /// The BMC reports a failed power supply
    PsuFails,
    /// The BMC reports that the power supplies have lost their redundancy
    PsuRedundancyLost,
    /// The BMC reports a low battery
    BatteryLow,
    /// The BMC reports a processor's configuration error
    CpuMisconfigured,
    /// A technician mends the host's ports, disks, memory, power and cooling
    HostMended,
}
