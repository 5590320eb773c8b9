//! Kubernetes' quantities, such as `16Gi` and `500m`.

const SUFFIXES: [(&str, f64); 14] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// The quantity's value. It is exact for the whole numbers that cards and nodes have.
pub fn parse(text: &str) -> Option<f64> {
    let suffixed = SUFFIXES.iter().find_map(|&(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
    let (number, factor) = suffixed.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * factor).filter(|value| value.is_finite())
}

#[cfg(test)]
mod tests {
    #[test]
    fn binary_and_decimal_suffixes_are_read() {
        let values = ["16", "1.5Ki", "500m", "32G", "1e3", "Gi", "inf"].map(super::parse);
        assert_eq!(values, [Some(16.0), Some(1536.0), Some(0.5), Some(32e9), Some(1000.0), None, None]);
    }
}
