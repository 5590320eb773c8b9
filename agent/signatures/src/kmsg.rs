//! One record of `/dev/kmsg`.

use std::time::Duration;

use defib_common::PciAddress;

#[derive(Debug, PartialEq)]
pub struct Record {
    pub sequence: u64,
    /// The time since the boot, by a clock that is good only for comparing records.
    pub time: Option<Duration>,
    /// Whether the kernel wrote the record. User space can write to the log too, but never as facility 0.
    pub from_kernel: bool,
    /// From 0 for an emergency to 7 for debugging.
    pub severity: u8,
    /// The whole message. A message of several lines is one record.
    pub text: Vec<u8>,
    /// The PCI function that the kernel logged the message for.
    pub device: Option<PciAddress>,
}

impl Record {
    /// Parses `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT` and the ` KEY=value` lines that follow it.
    pub fn parse(raw: &[u8]) -> Option<Self> {
        let mut lines = raw.split(|&byte| byte == b'\n');
        let first = lines.next()?;
        let (header, text) = first.split_at(first.iter().position(|&byte| byte == b';')?);
        let mut fields = str::from_utf8(header).ok()?.split(',');
        let priority: u32 = fields.next()?.parse().ok()?;
        let sequence: u64 = fields.next()?.parse().ok()?;
        let time = fields.next().and_then(|micros| micros.parse().ok()).map(Duration::from_micros);
        let device = lines.find_map(|line| str::from_utf8(line.strip_prefix(b" DEVICE=+pci:")?).ok()?.parse().ok());
        let facility = priority >> 3;
        let severity = (priority & 7) as u8;
        Some(Self { sequence, time, from_kernel: facility == 0, severity, text: unescape(&text[1..]), device })
    }
}

/// Decodes the `\xNN` escapes that the kernel writes for unprintable bytes.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let [byte, rest @ ..] = text {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        text = if let [b'\\', b'x', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            bytes.push((high << 4 | low) as u8);
            after
        } else {
            bytes.push(*byte);
            rest
        };
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_record_keeps_its_lines_together_and_names_its_device() {
        let record =
            Record::parse(b"3,812,99,-,caller=T1;one\\x0atwo; three\n SUBSYSTEM=pci\n DEVICE=+pci:0000:03:00.0\n");
        let (time, device) = (Some(Duration::from_micros(99)), "03:00.0".parse().ok());
        assert_eq!(
            record,
            Some(Record {
                sequence: 812,
                time,
                from_kernel: true,
                severity: 3,
                text: b"one\ntwo; three".into(),
                device
            })
        );
        assert!(!Record::parse(b"11,813,99,-;from user space\n").unwrap().from_kernel);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_survives_the_kernels_escaping(text: Vec<u8>, sequence: u64, priority in 0..2048u32) {
            let escape = |&byte: &u8| match byte {
                b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
                _ => format!("\\x{byte:02x}"),
            };
            let raw = format!("{priority},{sequence},1,-;{}\n", text.iter().map(escape).collect::<String>());
            let expected = Record { sequence, time: Some(Duration::from_micros(1)), from_kernel: priority < 8, severity: (priority % 8) as u8, text, device: None };
            prop_assert_eq!(Record::parse(raw.as_bytes()), Some(expected));
        }

        #[test]
        fn garbage_never_grows(raw in "[0-9,]{0,8};?[\\\\x0-9a-g;\n ]{0,30}") {
            prop_assert!(Record::parse(raw.as_bytes()).is_none_or(|record| record.text.len() < raw.len()));
        }
    }
}
