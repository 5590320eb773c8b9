//! Vendors' versions, such as `BMG__21.1137`, `0xcb` and `28.39.1002`. None of them is semver.

use std::cmp::Ordering;

/// Splits a version into its shape, which is its text with `#` for each number, and its numbers.
fn parse(version: &str) -> (String, Vec<u64>) {
    let version = version.trim().to_lowercase();
    if let Some(number) = version.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok()) {
        return ("#".into(), vec![number]);
    }
    // The digits in a product's name, as in DG02_1.3271, are no part of the order.
    let (product, rest) = version.split_at(version.rfind('_').map_or(0, |place| place + 1));
    let mut shape = product.to_owned();
    let mut numbers = Vec::new();
    for run in rest.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy) {
        match run.parse::<u64>() {
            Ok(number) => {
                shape.push('#');
                numbers.push(number);
            }
            Err(_) => shape.push_str(&run),
        }
    }
    (shape, numbers)
}

/// Orders two versions. Returns `None` if their shapes differ, as those of two products do.
pub fn compare(a: &str, b: &str) -> Option<Ordering> {
    let (a_shape, a_numbers) = parse(a);
    let (b_shape, b_numbers) = parse(b);
    (a_shape == b_shape).then(|| a_numbers.cmp(&b_numbers))
}

pub fn is_same(a: &str, b: &str) -> bool {
    compare(a, b) == Some(Ordering::Equal)
}

/// Why going from `current` to `target` is or may be a downgrade. Returns `None` if it is not.
pub fn downgrade_reason(current: &str, target: &str) -> Option<String> {
    match compare(target, current) {
        Some(Ordering::Less) => Some(format!("{target} is older than {current}")),
        None => Some(format!("{target} cannot be compared with {current}, and may be older or for another product")),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn versions_are_ordered_by_their_numbers_and_only_within_one_product() {
        for (older, newer) in
            [("BMG__21.999", "bmg__21.1137"), ("0x9", "0x10"), ("0xcb", "204"), ("6.9.0.0", "6.10.0.0")]
        {
            assert_eq!(compare(older, newer), Some(Ordering::Less), "{older} {newer}");
            assert!(downgrade_reason(older, newer).is_none() && downgrade_reason(newer, older).is_some());
        }
        assert!(is_same("28.39.0002", " 28.39.2"));
        assert_eq!([compare("DG01_1.1", "DG02_1.2"), compare("1.2", "1.2.1"), compare("a", "b")], [None; 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_two_versions_are_each_an_upgrade_of_the_other(a in "(0x|é_)?[0-9a.]{0,3}9{0,22}", b in "(0x|é_)?[0-9a.]{0,3}") {
            prop_assert!(is_same(&a, &a));
            prop_assert_eq!(downgrade_reason(&a, &b).is_none() && downgrade_reason(&b, &a).is_none(), is_same(&a, &b));
        }
    }
}
