//! Gives the reconciler and one agent the same bootstrap token, which neither ever sends or stores.
//!
//! Whoever may read NodeRecoveries sees all that the two say to each other, so they agree on the token by X25519.

use base64::prelude::*;
use ring::{
    agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral},
    digest::{SHA256, digest},
    rand::SystemRandom,
};

/// One side's key pair for a single exchange.
pub struct KeyShare {
    private: EphemeralPrivateKey,
    pub public: String,
}

/// A Kubernetes bootstrap token. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl KeyShare {
    /// Returns `None` if the system gives no random numbers.
    pub fn generate() -> Option<Self> {
        let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).ok()?;
        Some(Self { public: BASE64_STANDARD.encode(private.compute_public_key().ok()?), private })
    }

    /// Derives the token from the other side's public key, in base64. Returns `None` if that is not a valid key.
    pub fn agree(self, peer_key: &str) -> Option<Token> {
        const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
        let peer_key = UnparsedPublicKey::new(&X25519, BASE64_STANDARD.decode(peer_key).ok()?);
        let hash = agree_ephemeral(self.private, &peer_key, |shared| digest(&SHA256, shared)).ok()?;
        let mut letters = hash.as_ref().iter().map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]));
        let id = letters.by_ref().take(6).collect();
        let secret = letters.take(16).collect();
        Some(Token { id, secret })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_get_the_same_token_and_a_third_gets_another() {
        let [agent, gate, third] = [(); 3].map(|()| KeyShare::generate().unwrap());
        let agent_key = agent.public.clone();
        let gate_key = gate.public.clone();
        let token = agent.agree(&gate_key).unwrap();
        assert!(gate.agree(&agent_key).unwrap() == token && third.agree(&gate_key).unwrap() != token);
        assert_eq!((token.id.len(), token.secret.len()), (6, 16));
        for bad in ["", "?", &BASE64_STANDARD.encode([0; 32])] {
            assert!(KeyShare::generate().unwrap().agree(bad).is_none());
        }
    }
}
