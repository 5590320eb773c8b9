//! Kubernetes' rule for whether a pod tolerates a taint.

use k8s_openapi::api::core::v1::{Taint, Toleration};

/// A toleration with no key, or with no effect, stands for every key, or every effect.
pub fn tolerate(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        let [key, operator, value, effect] =
            [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
                .map(|field| field.as_deref().unwrap_or_default());
        let takes_any_value = operator == "Exists";
        (effect.is_empty() || effect == taint.effect)
            && (key == taint.key || (key.is_empty() && takes_any_value))
            && (takes_any_value || value == taint.value.as_deref().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn key_value_and_effect_must_all_match_unless_left_open() {
        let taint = from_value(json!({ "key": "gpu", "effect": "NoSchedule" })).unwrap();
        for (toleration, expected) in [
            (json!({ "operator": "Exists" }), true),
            (json!({ "key": "gpu" }), true),
            (json!({ "key": "gpu", "operator": "Equal", "value": "", "effect": "NoSchedule" }), true),
            (json!({ "key": "gpu", "value": "present" }), false),
            (json!({ "key": "other", "operator": "Exists" }), false),
            (json!({ "operator": "Exists", "effect": "NoExecute" }), false),
        ] {
            assert_eq!(tolerate(&[from_value(toleration.clone()).unwrap()], &taint), expected, "{toleration}");
        }
    }
}
