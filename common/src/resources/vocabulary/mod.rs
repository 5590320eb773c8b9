//! The enums of the resources.
//!
//! Each enum is a plain string in the schema, and has an `Unknown` variant for any other value: one value from a newer
//! release must not make a whole object invalid. A field that people write lists the allowed values in its own schema.

mod recovery;
mod rollout;

pub use self::{recovery::*, rollout::*};

macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident, $case:literal { $($(#[$variant_meta:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[derive(strum::Display, strum::IntoStaticStr)]
        #[serde(rename_all = $case)]
        #[strum(serialize_all = $case)]
        #[schemars(with = "String", description = "")]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
            #[serde(other)]
            Unknown,
        }

        impl $name {
            /// Every value but `Unknown`.
            pub const KNOWN: &[Self] = &[$(Self::$variant),*];
        }
    };
}
pub(super) use vocabulary;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_from_a_newer_release_is_read_as_unknown_and_is_no_reset() {
        let kind: RecoveryType = serde_json::from_str("\"warp\"").unwrap();
        assert_eq!(kind, RecoveryType::Unknown);
        assert!(!kind.is_reset());
    }
}
