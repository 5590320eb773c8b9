//! Keeps each card's last test under load, and the figures by which it is found slow.

use defib_common::{PciAddress, resources::TestResult};

use super::Devices;
use crate::{load_test::slowness, state::TestState};

const EARLIER_FIGURES_KEPT: usize = 8;

impl Devices {
    pub fn tests_mut(&mut self, address: PciAddress) -> Option<&mut TestState> {
        self.records.get_mut(&address).map(|device| &mut device.tests)
    }

    /// Stores the result, and returns it with its slowness filled in.
    pub fn record_test(&mut self, address: PciAddress, mut result: TestResult) -> TestResult {
        let Some(tests) = self.tests_mut(address) else { return result };
        if let Some(figures) = result.figures {
            // A card that stays slow must not become its own reference.
            let earlier = &mut tests.earlier_figures;
            let previous = tests.latest_figures.replace(figures);
            earlier.extend(previous.filter(|previous| slowness(previous, earlier, &[]).is_none()));
            earlier.drain(..earlier.len().saturating_sub(EARLIER_FIGURES_KEPT));
            result.slow = self.slowness(address);
        }
        self.change(address, |device| device.tests.last = Some(result.clone()));
        result
    }

    /// Which of the card's latest figures is slow, if any is. That can change as its siblings are tested.
    pub fn slowness(&self, address: PciAddress) -> Option<String> {
        let card = self.get(address)?;
        let figures = card.tests.latest_figures?;
        let siblings = self
            .present()
            .filter(|other| other.info.address() != address && other.info.function.ids == card.info.function.ids);
        let siblings: Vec<_> = siblings.filter_map(|sibling| sibling.tests.latest_figures).collect();
        slowness(&figures, &card.tests.earlier_figures, &siblings)
    }

    /// The card's last test, with its slowness as it stands now.
    pub fn last_test(&self, address: PciAddress) -> Option<TestResult> {
        let last = self.get(address)?.tests.last.clone()?;
        Some(TestResult { slow: last.figures.and_then(|_| self.slowness(address)), ..last })
    }
}
