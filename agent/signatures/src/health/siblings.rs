//! Finds the card that stays apart from the host's other cards of its model.

use defib_common::{PciAddress, resources::HealthCause};

use super::{CardHealth, Part, Verdict, Workload};

/// With fewer siblings than this there is no telling which card is the odd one.
const FEWEST_SIBLINGS: usize = 3;
/// In an air-cooled server, the back row runs some 10 to 15 degrees above the front.
const DEGREES_APART: i64 = 20;
const LIKE_BUSY_POINTS: u64 = 10;
/// Below this load a card lowers its clock by choice.
const FULL_LOAD_PERCENT: u64 = 90;
const FEWEST_ERRORS_AN_HOUR: u64 = 20;

/// Compares a card with the others of its model.
pub fn compare_with_siblings(address: PciAddress, card: &CardHealth, siblings: &[&CardHealth]) -> Verdict {
    let problem = has_fewer_links(card, siblings)
        .then_some("fewer of its NVLinks are up than of its siblings'")
        .or_else(|| has_more_errors(card, siblings).then_some("it has ten times its siblings' corrected errors"))
        .or_else(|| compare_under_load(card, siblings));
    Part::Card(address).verdict(HealthCause::OddOneOut, problem.map(String::from))
}

/// The median, if there are enough values to go by.
fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.collect();
    values.sort();
    if values.len() < FEWEST_SIBLINGS { None } else { Some(values[values.len() / 2]) }
}

/// A card with no link up is under MIG, or has no bridge.
fn has_fewer_links(card: &CardHealth, siblings: &[&CardHealth]) -> bool {
    let most = siblings.iter().filter_map(|sibling| sibling.fabric_links).max().unwrap_or(0);
    card.fabric_links.is_some_and(|links| links > 0 && links < most)
}

fn has_more_errors(card: &CardHealth, siblings: &[&CardHealth]) -> bool {
    let errors =
        |card: &CardHealth| card.pcie_corrected.in_last_hour().saturating_add(card.memory_corrected.in_last_hour());
    let usual = median(alike(card, siblings).map(errors));
    usual.is_some_and(|usual| errors(card) >= usual.saturating_mul(10).max(FEWEST_ERRORS_AN_HOUR))
}

fn compare_under_load(card: &CardHealth, siblings: &[&CardHealth]) -> Option<&'static str> {
    let workload = card.workload?;
    let usual_degrees = median(alike(card, siblings).filter_map(|sibling| sibling.hottest(false)));
    if card.hottest(false).zip(usual_degrees).is_some_and(|(own, usual)| own >= usual + DEGREES_APART) {
        return Some("it runs much hotter than its siblings under the same load; check its cooling");
    }
    let usual_clock = median(alike(card, siblings).filter_map(|sibling| sibling.workload?.clock_mhz))?;
    let is_slow = workload.busy_percent >= FULL_LOAD_PERCENT && workload.clock_mhz? < usual_clock / 100 * 85;
    is_slow.then_some("its clock is much lower than its siblings' under the same load; check its power and cooling")
}

/// The siblings that work about as hard as the card.
fn alike<'a>(card: &CardHealth, siblings: &[&'a CardHealth]) -> impl Iterator<Item = &'a CardHealth> {
    // Two jobs can both keep a GPU busy, and the one that draws more power makes it hotter and slower.
    let is_alike = |own: Workload, other: Workload| {
        own.busy_percent.abs_diff(other.busy_percent) <= LIKE_BUSY_POINTS
            && own.watts.zip(other.watts).is_none_or(|(own, other)| own <= other.saturating_add(other / 10))
    };
    siblings
        .iter()
        .copied()
        .filter(move |sibling| card.workload.zip(sibling.workload).is_some_and(|(own, other)| is_alike(own, other)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::health::Sensor;

    fn card(busy_percent: u64, degrees: i64, clock_mhz: u64, watts: u64) -> CardHealth {
        let mut card = CardHealth::default();
        card.sensors = vec![Sensor { is_memory: false, degrees, critical: None }];
        card.workload = Some(Workload { busy_percent, clock_mhz: Some(clock_mhz), watts: Some(watts) });
        card
    }

    fn problem(odd: &CardHealth, usual: &CardHealth, siblings: usize) -> String {
        let verdict = compare_with_siblings(PciAddress::new(0, 3, 0, 0), odd, &vec![usual; siblings]);
        verdict.problem.unwrap_or_default()
    }

    #[test]
    fn a_card_is_odd_only_among_enough_siblings_that_work_as_hard() {
        let usual = card(100, 60, 1980, 600);
        assert!(problem(&card(98, 81, 1980, 620), &usual, 7).contains("hotter"));
        assert!(problem(&card(98, 60, 1200, 400), &usual, 7).contains("clock"));
        assert_eq!(problem(&card(98, 75, 1750, 600), &usual, 7), "", "within the usual spread");
        assert_eq!(problem(&card(98, 81, 1200, 600), &usual, 2), "", "too few siblings");
        assert_eq!(problem(&card(100, 81, 1200, 700), &usual, 7), "", "a heavier job");
        assert_eq!(problem(&usual, &card(0, 30, 345, 70), 7), "", "the only card with work");
        assert_eq!(problem(&card(0, 30, 345, 70), &card(0, 30, 1980, 70), 7), "", "idle clocks differ");
    }

    #[test]
    fn errors_and_links_are_compared_too() {
        let (mut odd, mut usual) = (card(100, 60, 1980, 600), card(100, 60, 1980, 600));
        odd.memory_corrected.add(30, Duration::ZERO);
        assert!(problem(&odd, &usual, 7).contains("errors"));
        usual.memory_corrected.add(5, Duration::ZERO);
        usual.fabric_links = Some(18);
        for (links, is_odd) in [(18, false), (17, true), (0, false)] {
            odd.fabric_links = Some(links);
            assert_eq!(!problem(&odd, &usual, 7).is_empty(), is_odd);
        }
    }
}
