//! Says whether a card's figures are far below its own earlier ones, or its siblings'.

use defib_common::resources::TestFigures;

/// One figure is no reference, since either card may be the odd one.
const LEAST_REFERENCES: usize = 2;

struct Measure {
    name: &'static str,
    of: fn(&TestFigures) -> u32,
    /// A figure below this percentage of the references' median is slow.
    least_percent: u64,
}

const MEASURES: [Measure; 3] = [
    Measure { name: "compute rate", of: |figures| figures.compute_mflops, least_percent: 70 },
    Measure { name: "memory bandwidth", of: |figures| figures.memory_mbps, least_percent: 70 },
    // This one also depends on the host's load, and on which processor the test happens to run on.
    Measure { name: "bandwidth from the host", of: |figures| figures.host_mbps, least_percent: 50 },
];

/// `siblings` are the latest figures of the host's other cards of the same model.
pub fn slowness(figures: &TestFigures, earlier: &[TestFigures], siblings: &[TestFigures]) -> Option<String> {
    for (references, whose) in [(earlier, "its earlier tests'"), (siblings, "its siblings'")] {
        if references.len() < LEAST_REFERENCES {
            continue;
        }
        for measure in MEASURES {
            let mut values: Vec<_> = references.iter().map(measure.of).collect();
            values.sort_unstable();
            let median = u64::from(values[(values.len() - 1) / 2]);
            if u64::from((measure.of)(figures)) * 100 < median * measure.least_percent {
                return Some(format!("its {} is below {}% of {whose}", measure.name, measure.least_percent));
            }
        }
    }
    None
}
